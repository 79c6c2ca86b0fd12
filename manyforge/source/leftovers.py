"""Telling what builds and tools left in a folder from its source. Never asked of tracked files."""

import json
import os
import re
from pathlib import Path

_TOOL_FOLDERS = frozenset(
    {".git", ".hg", ".svn", ".eggs", ".nox", ".tox", "__pycache__", "_skbuild", ".hypothesis"}
    | {".mypy_cache", ".pytest_cache", ".ruff_cache", "CMakeFiles"}
)
_MARKS_OF_TOOLS = frozenset({"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "meson-private"})
_BUILD_FILES = ("pyproject.toml", "setup.py", "CMakeLists.txt", "meson.build")
# Extension modules are among these; `libname.so` is not, as it may be a vendor's library.
_OUTPUT_FILE = re.compile(
    r"\.git|CMakeCache\.txt|\.DS_Store|.*\.(py[cod]|o)|(?!lib).*\.so|.*\.(cpython-[^.]+|abi3)\.so",
    re.DOTALL,
)
_WHEELHOUSE_FILE = re.compile(
    r"manifest\.json|report\.md|(logs|rejected)/.*|[^/]*\.(whl|tar\.gz)|\.manyforge.*"
)


def is_leftover_file(name: str) -> bool:
    return _OUTPUT_FILE.fullmatch(name) is not None


def is_leftover_folder(folder: Path, project: Path) -> bool:
    if folder.name in _TOOL_FOLDERS:
        return True
    if folder.name.endswith(".egg-info"):
        return not (project / "PKG-INFO").exists()  # an unpacked sdist lists its data files there
    try:
        names = set(os.listdir(folder))  # noqa: PTH208 (only the names are wanted)
    except OSError:
        return False
    if names & _MARKS_OF_TOOLS or ("CMakeCache.txt" in names and "CMakeLists.txt" not in names):
        return True
    if folder.name in ("build", "dist", "wheelhouse") and "__init__.py" not in names:
        beside = folder.parent
        if beside == project or any((beside / name).exists() for name in _BUILD_FILES):
            return True
    return "manifest.json" in names and is_wheelhouse(folder)


def is_wheelhouse(folder: Path) -> bool:
    try:
        manifest = json.loads((folder / "manifest.json").read_bytes())
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(manifest, dict) and {"format", "jobs"} <= manifest.keys()


def is_wheelhouse_file(path: str) -> bool:
    """For a project that is its own output folder."""
    return _WHEELHOUSE_FILE.fullmatch(path) is not None
