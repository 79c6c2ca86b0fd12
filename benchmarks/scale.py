"""Whole runs of one job at the usual size and at ten times that."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.contenders import PYTHONS, Bench
from benchmarks.measuring import MEGABYTE, Measure, say

# A back end that stores its files, so that the time is manyforge's and not a compressor's.
_BACKEND = """
import os, zipfile

def build_wheel(folder, *_):
    name, info = "scale-1.0-py3-none-any.whl", "scale-1.0.dist-info"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        for file in os.listdir("scale"):
            wheel.write(f"scale/{file}")
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: scale\\nVersion: 1.0\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nTag: py3-none-any\\n")
        wheel.writestr(f"{info}/RECORD", "")
    return name
"""
_PYPROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]

[tool.manyforge]
python = "3.12"
cuda = "cpu"
max-size = "10GB"
"""


def _with_wheel(_folder: Path, size: int) -> str:
    return f"head -c {size} /dev/urandom >scale/data"


def _with_log(_folder: Path, size: int) -> str:
    return f"yes {'x' * 99} | head -c {size} || true"


def _with_files(folder: Path, count: int) -> str:
    for number in range(count):
        path = folder / f"sources/{number // 100}/{number}.h"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#define NUMBER {number}\n")
    return "true"


# What grows: its larger size, and what makes a project so and gives its `before-build`.
SIZES: dict[str, tuple[int, Callable[[Path, int], str]]] = {
    "A 2 GB wheel": (2000 * MEGABYTE, _with_wheel),
    "A 1 GB log": (1000 * MEGABYTE, _with_log),
    "100,000 source files": (100_000, _with_files),
}


def run_at(bench: Bench, size: int, enlarge: Callable[[Path, int], str]) -> Measure:
    """With checks and validation. The images are made first."""
    say(f"scale: a run at {size:,}")
    folder = bench.folder / "scale"
    (folder / "scale").mkdir(parents=True)
    (folder / "scale/__init__.py").touch()
    (folder / "backend.py").write_text(_BACKEND)
    (folder / "pyproject.toml").write_text(f"{_PYPROJECT}before-build = '{enlarge(folder, size)}'")
    bench.manyforge("image", "build", folder=folder)
    try:
        return bench.manyforge("run", folder=folder)
    finally:
        shutil.rmtree(folder)


def run_with(bench: Bench, settings: str) -> float:
    """The seconds of a run for four Pythons that builds next to nothing."""
    say(f"environments: {settings}")
    folder = Path(tempfile.mkdtemp(dir=bench.folder))
    (folder / "scale").mkdir()
    (folder / "scale/__init__.py").touch()
    (folder / "backend.py").write_text(_BACKEND)
    (folder / "pyproject.toml").write_text(_PYPROJECT.partition("python =")[0] + settings)
    (folder / "unlike-the-last").write_text(folder.name)
    flags = ("--python", ",".join(PYTHONS))
    bench.manyforge("image", "build", *flags, folder=folder)
    return bench.manyforge("run", "--no-validate", *flags, folder=folder).seconds
