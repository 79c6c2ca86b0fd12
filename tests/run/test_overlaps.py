from manyforge.model.job import Plan
from manyforge.model.results import Artifact, JobResult
from manyforge.run.overlaps import Overlaps
from tests.helpers import make_job
from tests.wheels.making import make_wheel


def test_stages_that_do_not_need_each_other_are_compared_too(tmp_path):
    jobs = {name: make_job(f"{name}_cp311") for name in ("one", "two", "three")}
    overlaps = Overlaps(Plan(jobs=tuple(jobs.values())), lambda item: tmp_path / item.file)

    def warnings(name, files):
        wheel = Artifact(file=make_wheel(tmp_path, files, name=name).name, sha256="", size=0)
        result = JobResult(job=jobs[name], status="built", artifacts=(wheel,))
        return list(overlaps.warnings(result))

    assert warnings("one", {"shared/a.py": b"1"}) == warnings("two", {"shared/b.py": b"2"}) == []
    (warning,) = warnings("three", {"shared/a.py": b"3", "shared/b.py": b"2"})
    assert warning.startswith("three-1.0") and "and one-1.0" in warning
    assert "differ in shared/a.py," in warning
