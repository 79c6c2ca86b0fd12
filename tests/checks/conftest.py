import pytest

from manyforge.checks.run import check_file
from manyforge.model.expected import Expected
from tests.wheels.making import make_wheel

_OF_THE_WHEEL = ("name", "version", "tag", "requires", "fields")


@pytest.fixture
def found(tmp_path):
    """Check a file, or a wheel of the given members, and give each finding as one line."""

    def found(file, **settings):
        wheel = {key: settings.pop(key) for key in _OF_THE_WHEEL if key in settings}
        if isinstance(file, dict):
            file = make_wheel(tmp_path, file, **wheel)
        findings = check_file(file, Expected(**settings)).findings
        return [f"{item.severity} {item.check} {item.path}: {item.message}" for item in findings]

    return found
