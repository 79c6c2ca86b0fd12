"""A back end's commands in forks of a process that has imported a stand-in for torch."""

import os
import subprocess
import sys
from contextlib import closing

import pytest

from manyforge.in_container.forking import HookRunner, begins_with_torch
from tests.helpers import write_files

TORCH = "print('import', file=open('../log', 'a'), flush=True)\nVERSION = 1\n"
SCRIPT = "import sys, torch\nprint(exec(sys.argv[1]) or torch.VERSION, file=open('../log', 'a'))\n"


@pytest.fixture
def logged(tmp_path):
    """Run setup.py once for each line of code, and return the imports and versions that it saw."""

    def run(*lines, torch=TORCH):
        write_files(tmp_path, {"site/torch.py": torch, "project/setup.py": SCRIPT})
        variables = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
        with closing(HookRunner(variables, forks=True)) as runner:
            for line in lines:
                runner([sys.executable, "setup.py", line], str(tmp_path / "project"))
        return (tmp_path / "log").read_text().split()

    return run


def test_torch_is_imported_once_and_no_command_sees_what_another_did(logged):
    first = "import os; torch.VERSION = 2; os.environ['LEFT'] = '1'"
    second = "import os; assert 'LEFT' not in os.environ and __name__ == '__main__'"
    assert logged(first, second) == ["import", "2", "1"]


def test_a_folder_that_is_no_package_hides_no_module(logged):
    assert logged("import os; os.mkdir('json')", "") == ["import", "1", "1"]


def test_a_command_ends_as_a_process_does(logged):
    line = "import atexit; atexit.register(lambda: print('end', file=open('../log', 'a')))"
    assert logged(line, line) == ["import", "1", "end", "1", "end"]


@pytest.mark.parametrize(
    ("change", "then"),
    [
        ("open('../site/torch.py', 'a').write('VERSION = 22')", ["import", "22"]),
        ("open('../site/numpy.py', 'w')", ["import", "1"]),
        ("open('setup.py', 'a').write('#')", ["import", "1"]),
        ("open('torch.py', 'w').write('VERSION = 3')", ["3"]),
    ],
)
def test_after_a_change_each_command_gets_a_new_process(logged, change, then):
    assert logged(change, "", "") == ["import", "1", *then, *then]


@pytest.mark.parametrize(
    ("line", "torch", "status"),
    [
        ("sys.exit(3)", TORCH, 3),
        ("import os; os.kill(os.getpid(), 9)", TORCH, -9),
        ("", "import os; os.kill(os.getpid(), 9)", -9),
        ("", "raise ImportError('no libcudart')", 1),
    ],
)
def test_a_failure_keeps_its_status(logged, line, torch, status, capfd):
    with pytest.raises(subprocess.CalledProcessError) as failure:
        logged(line, torch=torch)
    assert failure.value.returncode == status
    assert capfd.readouterr().err.count("ImportError: no libcudart") == ("libcudart" in torch)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ('"""Text."""\nimport os, torch\nos.environ["A"] = "1"', True),
        ("\ufefffrom setuptools import setup\r\nfrom torch.utils import cpp_extension", True),
        ("import os\nos.environ['CUDA_VISIBLE_DEVICES'] = ''\nimport torch", False),
        ("import versioneer\nimport torch", False),
        ("import packaging\nimport torch", False),  # the project's own
        ("from . import torch", False),
        ("try:\n  import torch\nexcept ImportError:\n  pass", False),
        ("import setuptools", False),
        ("print 'old'", False),
    ],
)
def test_only_plain_imports_may_come_before_that_of_torch(tmp_path, script, expected):
    write_files(tmp_path, {"setup.py": script, "packaging/__init__.py": ""})
    assert begins_with_torch(tmp_path / "setup.py") is expected
