import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyforge.logs import Masker


def test_a_secret_is_hidden_wherever_it_stands():
    assert Masker(["made-up-token"]).mask("A=made-up-token,xmade-up-tokenx") == "A=***,x***x"


@pytest.mark.parametrize("form", [quote, quote_plus, lambda s: json.dumps(s)[1:-1]])
def test_encoded_forms_are_hidden(form):
    secret = 'made up/"tökén"+1'
    assert Masker([secret]).mask(f"<{form(secret)}>") == "<***>"


def test_each_line_of_a_secret_is_hidden():
    masker = Masker(["first-made-up-line\r\n  second-made-up-line\n}\n"])
    lines = ["KEY=first-made-up-line", "  second-made-up-line", "}"]
    assert [masker.mask(line) for line in lines] == ["KEY=***", "  ***", "}"]


def test_overlapping_secrets_leave_nothing_showing():
    assert Masker(["abcdefgh", "efghijkl", "abcdef"]).mask("<abcdefghijkl>") == "<***>"


def test_trivial_values_are_left():
    line = "1 error, true or False, a%20b%20c"
    assert Masker(["", "1", "true", "False", "a b c", "       "]).mask(line) == line


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("-i https://me:pw@example.invalid/simple", "-i https://me:***@example.invalid/simple"),
        ("'http://me:p@s:s@example.invalid:8/a@b'", "'http://me:***@example.invalid:8/a@b'"),
        ("https://me@corp:pw@example.invalid", "https://me@corp:***@example.invalid"),
        ("redis://:pw@a.invalid x://b:c@d.invalid", "redis://:***@a.invalid x://b:***@d.invalid"),
        ("https://made-up-token-0123456789@example.invalid", "https://***@example.invalid"),
        ("https://made-up-token-0123456789:x@example.invalid", "https://***:***@example.invalid"),
    ],
)
def test_passwords_in_urls_are_hidden_unasked(text, masked):
    assert Masker([]).mask(text) == masked


@pytest.mark.parametrize(
    "text",
    ["ssh://git@example.invalid/a", "git+https://example.invalid:8443/a@v1", "http://a:1 me@b"],
)
def test_urls_without_a_password_are_left(text):
    assert Masker([]).mask(text) == text


@given(st.lists(st.text("ab/ é", min_size=6).map(lambda s: f"a{s}b"), max_size=3), st.text("ab "))
def test_no_secret_survives(secrets, filler):
    masked = Masker(secrets).mask(filler.join(["", *secrets, ""]))
    assert not any(secret in masked for secret in secrets)
