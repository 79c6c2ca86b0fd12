import subprocess
import tarfile

import pytest

from manyforge.errors import ForgeError
from manyforge.in_container.backend import normalise_sdist
from manyforge.in_container.commands import strict_script
from manyforge.in_container.edits import label_version_file


def bash(*entries):
    done = subprocess.run(["bash", "-c", strict_script(entries)], capture_output=True, text=True)
    return done.returncode, done.stdout


@pytest.mark.parametrize("line", ["false", "false | cat", "false && echo no", "(exit 3)", "! true"])
def test_any_failing_line_ends_the_script(line):
    for entries in ([line, "echo reached"], [f"true\n{line}\necho reached"]):
        status, output = bash(*entries)
        assert status and not output


def test_commands_may_span_lines_and_share_their_state():
    script = "x=1\nif false; then\n echo no\nfi\ncat <<EOF\n$x\nEOF\necho a \\\n b |\n cat\n# end"
    assert bash(script, "false || echo $x") == (0, "1\na b\n1\n")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('__version__ = "1.2"\r\nother = "1.2"', '__version__ = "1.2+cu124"\r\nother = "1.2"'),
        ("__version__: str='1.2+git1'", "__version__: str='1.2+git1.cu124'"),
        ('__version__ = version = "1.2+cu124"', '__version__ = version = "1.2+cu124"'),
    ],
)
def test_the_version_file_gets_the_label_once(tmp_path, before, after):
    (file := tmp_path / "version.py").write_bytes(before.encode())
    label_version_file(file, "cu124")
    assert file.read_bytes().decode() == after


@pytest.mark.parametrize("content", [None, "__version__ = compute()"])
def test_a_version_file_without_a_version_is_an_error(tmp_path, content):
    if content:
        (tmp_path / "version.py").write_text(content)
    with pytest.raises(ForgeError) as caught:
        label_version_file(tmp_path / "version.py", "cu124")
    assert "version-file" in caught.value.next_step


def test_an_sdist_has_the_same_bytes_whenever_it_is_built(tmp_path):
    results = set()
    for time in (1000.5, 2000.5):
        (folder := tmp_path / str(time)).mkdir()
        with tarfile.open(tmp_path / "a-1.tar.gz", "w:gz") as archive:
            archive.addfile(tarfile.TarInfo("a-1/a.py").replace(mtime=time))
        results.add(normalise_sdist(tmp_path / "a-1.tar.gz", folder, 5).read_bytes())
    assert len(results) == 1
    with tarfile.open(folder / "a-1.tar.gz") as archive:
        assert [(member.name, member.mtime) for member in archive] == [("a-1/a.py", 5)]
