"""Which modules must compile on a trial's Python."""

import sys

import pytest

from manyforge.in_container.validation.syntax import in_use, modules_of
from tests.validation.making import wheel

BAD = "x = 1\nprint 'old'\n"
GUARDED = "import sys\nif sys.version_info >= (3, 99):\n    from . import new\n"


@pytest.mark.parametrize(
    ("files", "counts"),
    [
        ({"demo/new.py": BAD}, True),
        ({"demo/a/__init__.py": "", "demo/a/new.py": BAD}, True),
        ({"demo/new.py": BAD, "demo/b.py": "def f():\n    import demo.new"}, True),
        ({"demo/new.py": BAD, "demo/b.py": "if fast:\n    import demo.new"}, True),
        ({"demo/new.py": BAD, "demo/b.py": "try: import demo.new\nexcept ImportError: 0"}, True),
        ({"demo/new.py": BAD, "demo/b.py": GUARDED, "demo/c.py": "from .new import x"}, True),
        ({"demo/bare/new.py": BAD, "demo/b.py": "import demo.bare.new"}, True),
        (
            {"demo/x.py": BAD, "demo/b.py": "from . import c, x", "demo/c.py": "from . import b"},
            True,
        ),
        ({"space/part/new.py": BAD}, True),
        ({"demo/new.py": BAD, "demo/__init__.py": GUARDED}, False),
        ({"demo/new.py": BAD, "demo/b.py": "try: import demo.new\nexcept SyntaxError: 0"}, False),
        ({"demo/new.py": BAD, "demo/b.py": "if PY312: import_module('.new', __package__)"}, False),
        ({"demo/new/__init__.py": "", "demo/new/x.py": BAD, "demo/b.py": GUARDED}, False),
        ({"demo/new.py": "from . import x", "demo/x.py": BAD, "demo/b.py": GUARDED}, False),
        ({"demo/_exec_py2.py": BAD}, False),
        ({"demo/data/new.py": BAD}, False),
        ({"demo/templates/__init__.py": "", "demo/templates/new.py": BAD}, False),
        ({"demo/new.py": "class {{ name }}:\n" + BAD}, False),
        ({"demo/tests/__init__.py": "", "demo/tests/new.py": BAD}, False),
        ({"demo/new-script.py": BAD}, False),
    ],
)
def test_a_module_counts_if_users_of_this_python_can_come_upon_it(tmp_path, files, counts):
    made = str(wheel(tmp_path, {"demo/__init__.py": ""} | files))
    failed = [member for member in modules_of(made) if BAD in files.get(member, "")]
    assert bool(in_use(made, failed)) == counts


@pytest.mark.slow
def test_a_trial_names_the_file_and_the_line(locally, tmp_path):
    made = wheel(tmp_path, {"demo/__init__.py": "", "demo/deep.py": BAD})
    [trial] = locally(made)
    assert (
        f"Python 3.{sys.version_info.minor} cannot compile demo/deep.py, line 2: " in trial.reason
    )
    assert locally(made, ignore_checks=("python-syntax",))[0].status == "passed"


@pytest.mark.slow
def test_a_requirements_syntax_error_has_its_place_too(locally, offline, tmp_path):
    offline.add("other", files={"other/__init__.py": BAD})
    [trial] = locally(wheel(tmp_path, {"demo/__init__.py": "import other"}, requires=["other"]))
    assert "cannot import demo: other/__init__.py, line 2: SyntaxError" in trial.reason
