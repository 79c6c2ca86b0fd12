import os
import time

from manyforge.in_container.scratch import SCRATCH_FOLDER, scratch_beside


def test_only_what_a_killed_run_left_is_removed(tmp_path):
    with scratch_beside(tmp_path) as in_use:
        left, not_begun = (tmp_path / SCRATCH_FOLDER / name for name in ("left", "not-begun"))
        for folder in (in_use / "env", left / "env", not_begun):
            folder.mkdir(parents=True)
        for folder in (in_use, left, not_begun):
            os.utime(folder, (time.time() - 3600,) * 2)
        with scratch_beside(tmp_path) as new:
            assert set(new.parent.iterdir()) == {in_use, not_begun, new}
    assert list(new.parent.iterdir()) == [not_begun]
