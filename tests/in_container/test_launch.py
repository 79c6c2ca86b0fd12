"""The bytecode that containers keep for each other."""

import os
import subprocess
import sys

import pytest

from manyforge.engines.container_code import container_files, launch_command

pytestmark = pytest.mark.slow


def test_kept_bytecode_is_used_unless_it_is_damaged(tmp_path):
    def compiles_in(name):
        files = {**container_files(), "manyforge/in_container/idle.py": b"import manyforge.logs"}
        for path, content in files.items():
            (file := tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
            os.utime(file, (1, 1))
        arguments = [str(tmp_path / "bytecode/digest"), "idle"]
        python, *rest = launch_command(sys.executable, [str(tmp_path / name)], "launch", arguments)
        said = subprocess.run([python, "-v", *rest], capture_output=True, text=True, check=True)
        return f"code object from {tmp_path / name}/manyforge/logs.py" in said.stderr

    assert [compiles_in("first"), compiles_in("second")] == [True, False]
    [archive] = tmp_path.glob("bytecode/*")
    archive.write_bytes(archive.read_bytes().replace(b"Masker", b"Basker"))
    assert [compiles_in("third"), compiles_in("fourth")] == [True, False]
