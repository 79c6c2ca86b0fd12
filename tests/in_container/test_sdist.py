import tarfile
import time

from manyforge.in_container.backend import replace_source


def test_an_sdist_from_the_future_is_unpacked_with_times_that_ninja_accepts(tmp_path):
    with tarfile.open(tmp_path / "demo-1.tar.gz", "w:gz") as archive:
        member = tarfile.TarInfo("demo-1/CMakeLists.txt")
        member.mtime = 4_000_000_000
        archive.addfile(member)
    (tmp_path / "project").mkdir()
    folder = replace_source(tmp_path / "project", tmp_path / "demo-1.tar.gz")
    assert (folder / "CMakeLists.txt").stat().st_mtime <= time.time()
