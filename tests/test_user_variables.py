import pytest

from manyforge.model.user_variables import apply_env

THERE = {"PATH": "/bin", "CUDA_HOME": "/cuda", "CFLAGS": "-O2"}


@pytest.mark.parametrize(
    ("name", "value", "result"),
    [
        ("PATH", "/tools:$PATH", "/tools:/bin"),
        ("PATH", "/tools", "/tools:/bin"),
        ("LD_LIBRARY_PATH", "${CUDA_HOME}/lib:$LD_LIBRARY_PATH", "/cuda/lib"),
        ("LD_RUN_PATH", "$ORIGIN/lib", "$ORIGIN/lib"),
        ("CFLAGS", "$CFLAGS -g", "-O2 -g"),
        ("GREETING", "$CUDA_HOME $(date) `id`", "$CUDA_HOME $(date) `id`"),
    ],
)
def test_a_value_is_text_unless_it_extends_itself_or_is_a_search_path(name, value, result):
    assert apply_env(THERE, {name: value}) == THERE | {name: result}
