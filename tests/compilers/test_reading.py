"""Command lines, dependency files and C text, without a compiler."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyforge.compilers.cache.digests import program_digest
from manyforge.compilers.driver.command import NotUnderstood, read_command, read_options, spelled
from manyforge.compilers.driver.depfile import read_depfile, write_depfile
from manyforge.compilers.sharing import ctext


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.c", "b.c", "a.cu", "a.S", "a.h"):
        (tmp_path / name).touch()
    (tmp_path / "loop").write_text("@loop")
    (tmp_path / "escaped").write_text(r"-DX=\"y\"")

    def read_line(line, **env):
        family, *arguments = line.split()
        return read_command(family, read_options(family, arguments, env), probe=False)

    return read_line


@pytest.mark.parametrize(
    "line",
    [
        "gcc a.c",
        "gcc -c a.c b.c",
        "gcc -c missing.c",
        "gcc -c a.S",
        "gcc -c -x c++-header a.h",
        "gcc -c a.c -x c++",
        "gcc -c a.c -o",
        "gcc -c a.c -o /dev/null",
        "gcc -c a.c -o nowhere/a.o",
        "gcc -c a.c @loop",
        "gcc -c a.c @escaped",
        "gcc -c a.c -fprofile-use",
        "gcc -c a.c -gsplit-dwarf",
        "gcc -c a.c -Wp,-MD,deps",
        "gcc -c a.c -Wa,-adhln",
        "nvcc -c a.cu --keep",
        "nvcc -c a.cu -odir out",
        "nvcc -c a.cu --time=times",
        "nvcc -c a.cu --new-option value",
        "nvcc -dlink a.cu",
    ],
)
def test_calls_with_other_inputs_or_outputs_are_not_understood(read, line):
    with pytest.raises(NotUnderstood):
        read(line)


def test_nvccs_spellings_and_variables_give_one_command(read):
    short = read("nvcc -O2 -c a.cu -Iinc -isystem sys -t2 -MD -MF d -o x.o -DLAST")
    long = read(
        "nvcc --compile --include-path=inc --system-include sys --threads 2 a.cu --output-file x.o"
        " --generate-dependencies-with-compile --dependency-output d",
        NVCC_PREPEND_FLAGS="-O2",
        NVCC_APPEND_FLAGS="-DLAST",
    )
    assert short == long
    assert spelled(short.options) == ["-O2", "-c", "-I", "inc", "-isystem", "sys", "-DLAST"]
    assert (short.output, short.depfile, short.threads) == ("x.o", "d", 2)


@given(files=st.lists(st.text("ab/.$# é", min_size=1), min_size=1))
def test_a_dependency_file_reads_back(tmp_path_factory, files):
    source = tmp_path_factory.getbasetemp() / "a.c"
    source.touch()
    options = read_options("gcc", ["-c", str(source), "-MD", "-MF", f"{source}.d"], {})
    write_depfile(read_command("gcc", options, probe=False), files)
    assert read_depfile(f"{source}.d") == files


@pytest.mark.parametrize(
    "text",
    [
        b'"PyA \\" PyB" kept // PyC',
        b"'\"' kept '\"'",
        b"/* PyA\n */ ke\\\npt",
        b'R"x(PyA )" /* )x" kept /* */',
        b'kept"(" /* PyA )" */',
    ],
)
def test_strings_and_comments_hide_their_words_and_no_others(text):
    assert ctext.words(ctext.bare_code(text)) == {"kept"}


def test_only_names_at_namespace_scope_are_declared():
    code = b"""
        extern { typedef void (*callback)(int parameter); struct tag { int member; }; }
        namespace open { enum { constant }; int function(int p) { int local; } }
        namespace shut { int inner; }
    """
    names = ctext.declared_names(code, closed=("shut",))
    assert names >= {"callback", "tag", "constant", "function", "shut"}
    assert names.isdisjoint({"parameter", "member", "local", "inner"})


def test_a_name_can_be_pasted_only_from_all_its_pieces():
    assert ctext.can_be_pasted("IS_3_12_PLUS", {"IS_", "_", "_PLUS"})
    assert not ctext.can_be_pasted("IS_3_12_PLUS", {"IS_", "_PLUS"})


def test_a_remembered_digest_does_not_outlive_an_edit_of_the_same_size_and_time(
    tmp_path, monkeypatch
):
    program, cache = tmp_path / "cicc", str(tmp_path / "cache")
    program.write_text("one")
    times = program.stat()
    monkeypatch.setattr("time.time_ns", lambda: times.st_ctime_ns + 10**10)
    first = program_digest(str(program), cache)
    assert len(list(tmp_path.glob("cache/programs/*"))) == 1
    while program.stat().st_ctime_ns == times.st_ctime_ns:
        program.write_text("two")
        os.utime(program, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert program_digest(str(program), cache) != first


def test_the_included_files_are_those_that_the_preprocessor_entered():
    text = (
        b'# 0 "a.cu"\n# 1 "b \\"c\\".h" 1\n# 1 "/usr/d.h" 1 3 4\n# 7 "named-by-line.h"\n'
        b'# 2 "b \\"c\\".h" 2\n# 1 "/usr/d.h" 1 3\nint x;\n'
    )
    assert ctext.included_files(text) == ['b "c".h', "/usr/d.h"]
