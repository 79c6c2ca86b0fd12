import base64
import json
import shlex
import subprocess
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


def by_bash(script, locale="C"):
    def quoted(text):
        env = {"X": text, "LC_ALL": locale}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run(["/bin/bash", "-c", script], env=env, text=True, **pipes).stdout

    return quoted


QUOTINGS = [
    *(shlex.quote, repr, ascii, json.dumps, lambda text: repr(text.encode())),
    lambda text: repr(text + "'\""),
    lambda text: subprocess.list2cmdline([text]),
    lambda text: text.replace("$", "$$"),
    *map(by_bash, ('printf %q "$X"', 'set -x; : "$X"', "declare -p X")),
    by_bash('echo "${X@Q}"', "C.UTF-8"),
]


@pytest.mark.parametrize(
    "secret", ['HEAD\'up $x "y" \\z!`&TAIL', "HEAD\tö€'😀TAIL", "'HEAD$TAIL\\"]
)
def test_a_secret_is_hidden_however_often_it_was_quoted(secret):
    masker = Masker([secret])
    for inner in QUOTINGS:
        for outer in (str, *QUOTINGS):
            masked = masker.mask(outer(inner(secret)))
            assert "HEAD" not in masked
            assert "TAIL" not in masked


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_secret_in_an_authorization_header_is_hidden(user):
    header = base64.b64encode(f"{user}:made-up-token-0123456789".encode()).decode()
    assert len(Masker(["made-up-token-0123456789"]).mask(header)) < 16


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


TOKEN = "ghp_madeUp4Tq8ZrX1vN6bK3mW9sYc2LdE7fHj5A"


@pytest.mark.parametrize("code", ["\x1b[m\x1b[K", "\x1b[38:5:9m", "\x1b(B", "\x1b]8;;a\x07", "\0"])
def test_a_secret_is_hidden_across_terminal_codes(code):
    assert Masker([TOKEN]).mask(f"<{code.join(TOKEN)}>") == "<***>"
    assert Masker().mask(f"https:{code}//me:pw{code}@a.invalid") == "https://me:***@a.invalid"
    assert Masker([TOKEN]).mask(f"a{code}b") == f"a{code}b"


@given(st.integers(0, len(TOKEN) - 12), st.integers(12, len(TOKEN)), st.text("< ", max_size=7))
def test_what_a_cut_leaves_of_a_secret_is_hidden(start, length, before):
    assert Masker([TOKEN]).mask(f"{before}{TOKEN[start:][:length]}>") == f"{before}***>"


def test_shorter_pieces_are_hidden_where_the_cut_shows():
    masker = Masker([TOKEN])
    assert masker.mask(f"'{TOKEN[:9]}...{TOKEN[-8:]}' {TOKEN[:7]}") == "'***...***' ***"


def test_a_path_that_is_handed_in_does_not_garble_its_neighbours():
    line = "/usr/local/cuda/bin/nvcc"
    assert Masker(["/usr/local/cuda/lib64"]).mask(line) == line
