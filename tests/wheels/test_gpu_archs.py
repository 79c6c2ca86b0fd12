import pytest

from manyforge.accelerators.cuda.targets import cmake_list, parse_arch, target_of, torch_list


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("80", "8.0"),
        ("sm_90a", "9.0a"),
        (" 9.0+ptx", "9.0+PTX"),
        ("120", "12.0"),
        ("100F", "10.0f"),
    ],
)
def test_every_usual_spelling_is_accepted(text, canonical):
    assert parse_arch(text) == canonical


@pytest.mark.parametrize("text", ["", "8", "10", "8.10", "9.0b", "Hopper", "8.0;9.0", "9.0+"])
def test_anything_else_is_refused_and_quoted(text):
    with pytest.raises(ValueError, match="is not a GPU architecture") as refusal:
        parse_arch(text)
    assert f'"{text}"' in str(refusal.value)


def test_lists_name_each_target_once_and_ask_for_ptx_only_where_wanted():
    archs = ["8.0", "9.0", "9.0+PTX", "9.0a", "10.0f"]
    assert cmake_list(archs) == "80-real;90;90a-real;100f-real"
    assert torch_list(archs) == "8.0;9.0+PTX;9.0a;10.0"


@pytest.mark.parametrize(
    ("code", "gpu", "as_cubin", "as_ptx"),
    [
        ("8.0", "8.6", True, True),
        ("8.6", "8.0", False, False),
        ("8.0", "9.0", False, True),
        ("9.0a", "9.0", True, True),
        ("9.0a", "10.0", False, False),
        ("10.0a", "10.3", False, False),
        ("10.0f", "10.3", True, True),
        ("10.0f", "10.1", False, False),
        ("10.0f", "12.0", False, False),
    ],
)
def test_which_code_runs_on_which_gpu(code, gpu, as_cubin, as_ptx):
    assert target_of(code).runs_on(target_of(gpu)) == as_cubin
    assert target_of(code).runs_on(target_of(gpu), as_ptx=True) == as_ptx
