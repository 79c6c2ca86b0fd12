"""A wheel whose requirement has changed is told which releases it imports with."""

import pytest

from manyforge.diagnosis.advice import parts_of
from manyforge.diagnosis.findings import cure_for_trial
from manyforge.wheels.requirements import with_dependencies
from tests.helpers import make_job
from tests.validation.making import wheel

pytestmark = pytest.mark.slow

FILES = {"demo/__init__.py": "from arrays import old\nimport backend.helpers\n"}


@pytest.mark.parametrize("installer", ["uv", "pip"], indirect=True)
def test_each_changed_requirement_is_bounded_and_the_cure_works(locally, offline, tmp_path):
    releases = {"1.0": "old = 1", "1.1.4": "old = 1", "1.2": "raise SystemError", "2.0.1": ""}
    for version, text in releases.items():
        offline.add("fast-arrays", version, {"arrays.py": text})
    offline.add("backend", "0.3", {"backend/__init__.py": "", "backend/helpers.py": ""})
    offline.add("backend", "0.4", {"backend/__init__.py": ""})
    requires = ["fast-arrays>=1", "backend"]
    [trial] = locally(wheel(tmp_path, FILES, requires=requires))
    assert trial.status == "failed"
    assert "cannot import name 'old' from 'arrays'" in trial.reason
    pasted = parts_of(cure_for_trial(trial.reason, make_job().build, ()))[1]["dependencies"]
    assert pasted == ["fast-arrays<1.2,>=1", "backend<0.4"]
    [trial] = locally(wheel(tmp_path, FILES, requires=with_dependencies(requires, pasted)))
    assert trial.status == "passed"


def test_no_bound_is_given_that_was_not_seen_to_work(locally, offline, tmp_path):
    for version in ("1.0", "2.0"):
        offline.add("fast-arrays", version, {"arrays.py": ""})
    [trial] = locally(wheel(tmp_path, FILES, requires=["fast-arrays"]))
    assert "cannot import name 'old' from 'arrays'" in trial.reason
    assert cure_for_trial(trial.reason, make_job().build, ()) is None
