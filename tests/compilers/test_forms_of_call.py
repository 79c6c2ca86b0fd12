"""Every form of call gives the same bytes each time, and the usual ones are cached."""

import pytest

from tests.compilers.test_replay import TEMPLATES

pytestmark = pytest.mark.docker

FILES = {
    "k.cu": TEMPLATES.format(name="one"),
    "sub/k.cu": TEMPLATES.format(name="two"),
    "j.cu": TEMPLATES.format(name="three"),
    "host.cpp": "int host() { return 4; }\n",
    "c.c": "int plain(void) { return 5; }\n",
    "escaped": r"-DX=\"y\"",
}


def test_calls_with_several_files_or_a_link_are_cached_and_repeatable(lab):
    script = """
        nvcc -shared -Xcompiler -fPIC k.cu sub/k.cu host.cpp -lm -o linked.so
        g++ -c c.c host.cpp; gcc -shared -fPIC c.c host.o -o host.so
        nm -DC linked.so host.so
    """
    first = lab.job(script, FILES)
    again, cached = lab.job(script, namespace="again"), lab.job(script)
    assert [job.stats["compiled"] for job in (first, again, cached)] == [6, 6, 0]
    assert first.objects == again.objects == cached.objects
    for symbol in ("run_one<float>", "run_two<float>", "host()", "plain"):
        assert symbol in cached.output


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("script", "cached"),
    [
        ("nvcc -shared -g -G -rdc=true -Xcompiler -fPIC k.cu j.cu -o k.so", 2),
        ("nvcc -lib k.cu j.cu -o k.a", 2),
        ("nvcc -c k.cu j.cu", 2),
        ("mkdir -p out; nvcc -c k.cu -odir out; mv out/k.o .", 1),
        ("nvcc -x cu -shared -Xcompiler -fPIC host.cpp -o k.so", 1),
        ("nvcc -dc k.cu; nvcc -g -dlink k.o -o linked.o", 1),
        ("nvcc -dc k.cu j.cu; nvcc -lib k.o j.o -o k.a", 2),
        ("nvcc -cubin k.cu; nvcc -fatbin -lineinfo j.cu", 0),
        ("nvcc -c k.cu --keep", 0),
        ("nvcc -c k.cu -optf escaped", 0),
        ("nvcc -shared -Xcompiler -fPIC -MD k.cu host.cpp -o k.so", 0),
        ("echo 'const char* t = __TIMESTAMP__;' >t.cu; nvcc -c t.cu; grep -q 'Sep 13' t.o", 0),
    ],
)
def test_other_forms_are_repeatable(lab, script, cached):
    first, again = lab.job(script, FILES), lab.job(f"touch *.cu; {script}", namespace="again")
    assert first.objects
    assert first.objects == again.objects
    assert lab.job(script).stats["cached"] == cached


def test_one_failing_file_fails_the_call_and_nothing_is_linked(lab):
    job = lab.job("gcc -shared c.c bad.c -o x.so", {**FILES, "bad.c": "nonsense\n"}, expect=1)
    assert "bad.c:1:1: error" in job.output
    assert job.objects == {}


def test_file_times_do_not_reach_line_tables(lab):
    script = "nvcc -c k.cu -lineinfo"
    first = lab.job(script, FILES)
    assert lab.job(f"touch k.cu; {script}").outcome == "cached"
    assert lab.job(f"touch k.cu; {script}", namespace="again").objects == first.objects


def test_nothing_that_may_hold_a_secret_is_stored(lab):
    secret = "made-up'token"
    script = f"""
        export TOKEN="{secret}"
        gcc -c c.c -DKEY="\\"$TOKEN\\"" -o flag.o
        echo "#define KEY \\"$TOKEN\\"" >key.h; gcc -c header.c
        gcc -c c.c
        ! grep -r made-up $CACHE
    """
    job = lab.job(script, {**FILES, "header.c": '#include "key.h"\n'}, secrets=[secret])
    assert [note["outcome"] for note in job.notes] == ["passed through"] * 2 + ["compiled"]


@pytest.mark.exhaustive
def test_an_nvcc_from_pypi_is_cached(lab):
    packages = "'cuda-toolkit[nvcc,cudart,crt,nvvm,cccl]==13.0.*'"
    lab.job(f"{lab.image.uv} pip install --link-mode copy {packages}", python="3.8")
    script = "$SITE/nvidia/cu13/bin/nvcc -c k.cu -lineinfo"
    first = lab.job(script, FILES, python="3.8")
    second = lab.job(f"touch k.cu; {script}", python="3.8")
    assert (first.outcome, second.outcome) == ("compiled", "cached")
