"""Which slice compiles what."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyforge.compilers.slicing.shares import Slice, by_cost
from tests.helpers import write_files


@given(st.lists(st.floats(0.1, 1000), min_size=1, max_size=60), st.integers(1, 9))
def test_recorded_shares_differ_by_no_more_than_one_compile(times, shares):
    costs = {f"{number}.cu": (seconds, 0) for number, seconds in enumerate(times)}
    loads = [0] * shares
    for unit, share in by_cost(costs, shares).items():
        loads[share] += costs[unit][0]
    assert max(loads) - min(loads) <= max(times) + 1e-6
    assert by_cost(dict(reversed(costs.items())), shares) == by_cost(costs, shares)


def test_without_times_each_file_has_one_slice_and_the_counts_are_even(tmp_path):
    write_files(tmp_path, {f"{size}.cu": "x" * size for size in range(32)})
    files = list(map(str, tmp_path.iterdir()))

    def share(text):
        return {file for file in files if Slice.parse(text).has({}, file, file)}

    shares = [share(f"{number}/4") for number in range(1, 5)]
    assert [len(own) for own in shares] == [8] * 4 and set().union(*shares) == set(files)
    assert share("2-3/4") == shares[1] | shares[2]


@pytest.mark.parametrize("cycle", [2, 4, 8])
def test_without_times_a_cycle_of_costs_is_spread_over_the_slices(tmp_path, cycle):
    costs = {str(tmp_path / f"{number:02}.cu"): (2 + number % cycle) ** 2 for number in range(32)}
    write_files(tmp_path, dict.fromkeys(costs, "x"))
    shares = [Slice.parse(f"{number}/4") for number in range(1, 5)]
    loads = [sum(costs[file] for file in costs if own.has({}, file, file)) for own in shares]
    assert max(loads) < 1.1 * sum(loads) / 4
