"""The tutorial's commands are run in one shell, and must print what the page shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import REPOSITORY

BLOCKS = re.findall(r"(?s)```(sh|text)\n(.*?)```", (REPOSITORY / "docs/tutorial.md").read_text())


@pytest.mark.docker
def test_the_tutorial_leads_to_an_installed_wheel(tmp_path, usual_image):
    commands = (text for kind, text in BLOCKS if kind == "sh")
    script = "".join(commands).replace("  # this fails", " && exit 9 || test $? = 1")
    # The toolkit of the other tests saves making an image.
    variables = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "MANYFORGE_CUDA": "12.4",
    }
    done = subprocess.run(
        ["bash", "-ec", script],
        cwd=tmp_path,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    print(done.stdout)
    assert done.returncode == 0
    shown = [line for kind, text in BLOCKS if kind == "text" for line in text.splitlines()]
    patterns = {line: ".*".join(map(re.escape, line.split("…"))) for line in shown}
    assert [line for line in shown if not re.search(patterns[line], done.stdout)] == []
