import json
import re

import pytest
import typer

from manyforge.checks.run import CHECK_NAMES
from manyforge.cli.check import command
from manyforge.errors import UsageError
from manyforge.model.build_checks import BUILD_CHECKS
from tests.helpers import REPOSITORY, manyforge
from tests.wheels.making import ANSWER, altered, compiled, make_wheel, needing


def test_the_manual_has_an_entry_for_each_check_and_no_other():
    manual = (REPOSITORY / "docs/checks.md").read_text()
    entries = dict(
        re.findall(r"^### `([a-z-]+)`\n(.*?)(?=^#|\Z)", manual, re.MULTILINE | re.DOTALL)
    )
    assert sorted(entries) == sorted(set(CHECK_NAMES) - set(BUILD_CHECKS))
    assert all("Mend:" in text for text in entries.values())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"ignore": ["records"]}, 'no check named "records"'),
        ({"gpu_archs": ["8.0,hopper"]}, '"hopper" is not'),
        ({"max_size": "large"}, "large"),
    ],
)
def test_wrong_flags_are_refused(tmp_path, flags, message):
    with pytest.raises(UsageError, match=message):
        command([make_wheel(tmp_path)], **flags)


def test_what_is_no_file_is_refused(tmp_path):
    for path in (tmp_path, tmp_path / "absent.whl"):
        with pytest.raises(UsageError, match=path.name):
            command([path])


def test_a_flood_of_one_finding_is_cut_short(tmp_path, capsys):
    wheel = altered(make_wheel(tmp_path), {f"demo/{number}": b"" for number in range(25)})
    with pytest.raises(typer.Exit):
        command([wheel])
    lines = capsys.readouterr().out.splitlines()
    assert (lines[0], len(lines)) == (f"{wheel.name}: 25 errors", 22)
    assert "and 5 more" in lines[-1]


def test_asking_for_an_architecture_asks_for_device_code(tmp_path, capsys):
    with pytest.raises(typer.Exit):
        command([make_wheel(tmp_path)], gpu_archs=["9.0"])
    assert "error [device-code]" in capsys.readouterr().out


@pytest.mark.slow
def test_errors_fail_the_command_and_warnings_do_not(tmp_path):
    leaky = make_wheel(tmp_path, {"a/liba.so": needing(rpath="/build")}, name="a")
    broken = make_wheel(tmp_path, {"b/libb.so": compiled(ANSWER, "-Wl,-z,execstack")}, name="b")
    document = json.loads(manyforge("check", leaky, broken, "--format", "json", expect=1).stdout)
    assert document["format"] == 1
    assert list(document["files"][0]) == [
        "file",
        "gpu_archs",
        "ptx_archs",
        "findings",
        "largest",
        "gpu_members",
        "not_checked",
    ]
    assert list(document["files"][1]["findings"][0]) == ["check", "severity", "path", "message"]
    text = manyforge("check", leaky, broken, "--ignore", "executable-stack").stdout
    assert f"{leaky.name}: 1 warning\n  warning [search-paths] a/liba.so: " in text
    assert text.endswith(f"{broken.name}: ok\n")
