from hypothesis import given
from hypothesis import strategies as st

from manyforge.logs import LONGEST_LINE, LineSplitter


def split(chunks):
    lines = []
    splitter = LineSplitter(lines.append)
    for chunk in chunks:
        splitter.feed(chunk)
    splitter.finish()
    return lines


@given(st.lists(st.sampled_from([b"a", b"\n", b"\r", b"\xe2", b"\x82", b"\xac", b"\xff"])))
def test_lines_do_not_depend_on_where_the_bytes_are_cut(chunks):
    assert split(chunks) == split([b"".join(chunks)])


def test_split_characters_are_joined_and_invalid_bytes_replaced():
    assert split([b"\xe2\x82", b"\xac\r", b"\n\xff\r50%"]) == ["€", "\ufffd", "50%"]


def test_a_line_without_end_is_passed_on_in_pieces():
    assert max(map(len, split([b"x" * 65536] * 40))) < 2 * LONGEST_LINE
