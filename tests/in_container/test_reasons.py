from types import SimpleNamespace

from manyforge.in_container.validation.commands import Outcome
from manyforge.in_container.validation.reasons import load_error
from tests.helpers import make_job


def test_a_name_that_a_requirement_has_dropped_is_cured_by_a_bound():
    output = "ImportError: cannot import name 'xla_client' from 'jax.lib' (/env/jax/lib.py)"
    request = SimpleNamespace(spec=make_job().validation)
    assert load_error(Outcome(1, output), request).endswith('dependencies = ["jax<VERSION"]')
