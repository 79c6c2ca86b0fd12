import re
import sys

from manyforge.engines.container_code import container_files
from tests.helpers import REPOSITORY

PACKAGE = REPOSITORY / "manyforge"
IMPORT = re.compile(r"^ *(?:from ([\w.]+) import [\w(]|import ([\w.]+)(?: as \w+)?$)", re.M)


def imports_of(text):
    return {first or second for first, second in IMPORT.findall(text)}


def test_folders_import_only_from_those_below_them_in_the_manual():
    page = (REPOSITORY / "docs/architecture.md").read_text()
    order = re.findall(r"^\| `([a-z_]+)` \|", page, re.M)
    assert sorted(order) == sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py"))
    upwards = [
        f"{path.relative_to(PACKAGE)} imports {name}"
        for place, folder in enumerate(order)
        for path in (PACKAGE / folder).rglob("*.py")
        for name in imports_of(path.read_text())
        if name.startswith("manyforge.") and name.split(".")[1] in order[:place]
    ]
    assert upwards == []


def test_the_container_code_imports_only_what_a_container_has():
    files = container_files()
    present = {
        name.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for name in files
    }
    there = {*sys.stdlib_module_names, "packaging", "elftools", "auditwheel", "pyproject_hooks"}
    missing = [
        f"{name} imports {module}"
        for name, content in files.items()
        if name.startswith("manyforge/") and name.endswith(".py") and "/probes/" not in name
        for module in imports_of(content.decode())
        if module not in present and module.split(".")[0] not in there
    ]
    assert missing == []


def test_no_module_needs_at_import_what_windows_lacks():
    posix_only = re.compile(r"^(?:import|from) (fcntl|grp|pty|pwd|resource|termios|tty)\b", re.M)
    needing = [path.name for path in PACKAGE.rglob("*.py") if posix_only.search(path.read_text())]
    assert needing == []
