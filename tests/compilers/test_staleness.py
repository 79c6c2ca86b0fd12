"""Each change here alters the object, so the cache must not answer with the old one."""

from dataclasses import dataclass, field

import pytest

pytestmark = pytest.mark.docker

KERNEL = "__global__ void fill(float* x) { *x = VALUE * x[1] + 3; }\nint host() { return VALUE; }\n"
DEFAULT = "#ifndef VALUE\n#define VALUE 1\n#endif\n"
ONE, TWO = "#define VALUE 1\n", "#define VALUE 2\n"
PLAIN = {"a.cu": DEFAULT + KERNEL}
HOST = "int host() { return VALUE; }\n"
NVCC = "nvcc -c a.cu -o a.o"
GCC = "g++ -c a.cpp -o a.o"
BOTH_ARCHS = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90"
OWN_TOOLKIT = """
    if [ ! -e kit ]; then
        cp -as /usr/local/cuda/ kit; cp --remove-destination /usr/local/cuda/bin/nvcc kit/bin/
    fi
    printf '#!/bin/sh\\nexec /usr/local/cuda/bin/ptxas %s "$@"\\n' $(cat level) >ptxas
    chmod +x ptxas; mv ptxas kit/bin/
    $PWD/kit/bin/nvcc -c a.cu -o a.o
"""


@dataclass
class Case:
    script: str
    files: dict
    edits: dict = field(default_factory=dict)
    then: str | None = None  # the script of the second job, if it is another


def guarded(condition, value):
    return f"#if {condition}\n#define VALUE {value}\n#endif\n" + DEFAULT + KERNEL


def wrapper(value):
    return f'#!/bin/sh\nexec /opt/manyforge/gcc/bin/g++ -DVALUE={value} "$@"\n'


def by_response_file(flags, content="-DVALUE={}"):
    return Case(f"{NVCC} {flags}", {**PLAIN, "x": content.format(1)}, {"x": content.format(2)})


def by_script(before, after):
    return Case(before, PLAIN, then=after)


CASES = {
    "source of the same size and time": Case(NVCC, {"a.cu": ONE + KERNEL}, {"a.cu": TWO + KERNEL}),
    "header of the same size and time": Case(
        NVCC, {"a.cu": '#include "v.h"\n' + KERNEL, "v.h": ONE}, {"v.h": TWO}
    ),
    "old header, rewritten in place with its size and time": Case(
        f"sleep 2.1; {GCC}",
        {"a.cpp": '#include "v.h"\n' + HOST, "v.h": ONE},
        {"v.h": TWO},
    ),
    "generated header": Case(
        f"mkdir -p out; cp v.in out/v.h; {NVCC} -Iout",
        {"a.cu": "#include <v.h>\n" + KERNEL, "v.in": ONE},
        {"v.in": TWO},
    ),
    "header that only the newer architecture reads": Case(
        f"{NVCC} {BOTH_ARCHS}",
        {
            "a.cu": '#if __CUDA_ARCH__ >= 900\n#include "v.h"\n#endif\n' + DEFAULT + KERNEL,
            "v.h": ONE,
        },
        {"v.h": TWO},
    ),
    "line for the newer architecture": Case(
        f"{NVCC} {BOTH_ARCHS}",
        {"a.cu": guarded("__CUDA_ARCH__ >= 900", 1)},
        {"a.cu": guarded("__CUDA_ARCH__ >= 900", 2)},
    ),
    "line for the host": Case(
        NVCC,
        {"a.cu": guarded("!defined __CUDA_ARCH__", 1)},
        {"a.cu": guarded("!defined __CUDA_ARCH__", 2)},
    ),
    "shadow earlier on the path": Case(
        f"{NVCC} -Ifirst -Isecond",
        {"a.cu": "#include <lib/v.h>\n" + KERNEL, "second/lib/v.h": ONE},
        {"first/lib/v.h": TWO},
    ),
    "shadow beside the includer": Case(
        f"{GCC} -Iinc",
        {"a.cpp": '#include "sub/u.h"\n' + HOST, "sub/u.h": '#include "v"\n', "inc/v": ONE},
        {"sub/v": TWO},
    ),
    "shadow of a name that a macro spells": Case(
        f"{GCC} -Ifirst -Isecond",
        {"a.cpp": "#define S(x) #x\n#include S(v.h)\n" + HOST, "second/v.h": ONE},
        {"first/v.h": TWO},
    ),
    "shadow of a system header": Case(
        f"{GCC} -Iinc", {"a.cpp": "#include <limits.h>\n" + DEFAULT + HOST}, {"inc/limits.h": TWO}
    ),
    "shadow of a pre-included header": Case(
        f"{GCC} -Iinc -include v.h", {"a.cpp": HOST, "inc/v.h": ONE}, {"v.h": TWO}
    ),
    "shadow on CPATH": Case(
        f"CPATH=first:second {GCC}",
        {"a.cpp": "#include <v.h>\n" + HOST, "second/v.h": ONE},
        {"first/v.h": TWO},
    ),
    "header that is only probed": Case(
        f"{NVCC} -Iinc", {"a.cu": guarded("__has_include(<v.h>)", 2)}, {"inc/v.h": ""}
    ),
    "header that a wrapper probes": Case(
        GCC,
        {
            "a.cpp": '#include "sub/has.h"\n#if MY_HAS_INCLUDE("v.h")\n'
            + f"{TWO}#endif\n{DEFAULT}{HOST}",
            "sub/has.h": "#define MY_HAS_INCLUDE(x) __has_include(x)\n",
        },
        {"v.h": ""},
    ),
    "copy that #pragma once had skipped": Case(
        GCC,
        {
            "a.cpp": '#include "x/v.h"\n#include "y/v.h"\n' + DEFAULT + HOST,
            **dict.fromkeys(("x/v.h", "y/v.h"), "#pragma once\n"),
        },
        {"y/v.h": TWO},
    ),
    "precompiled header": Case(
        GCC,
        {"a.cpp": '#include "v.h"\n' + HOST, "v.h": ONE, "other.h": TWO},
        then=f"g++ -x c++-header other.h -o v.h.gch; {GCC}",
    ),
    "system header under -MMD": Case(
        f"{NVCC} -isystem sys -MMD",
        {"a.cu": "#include <v.h>\n" + KERNEL, "sys/v.h": ONE},
        {"sys/v.h": TWO},
    ),
    "header of an installed wheel": Case(
        f"mkdir -p $SITE/needed; cp v.in $SITE/needed/v.h; {GCC} -I$SITE/needed",
        {"a.cpp": "#include <v.h>\n" + HOST, "v.in": ONE},
        {"v.in": TWO},
    ),
    "flag": by_script(NVCC, f"{NVCC} -DVALUE=2"),
    "host flag that changes no macro": by_script(NVCC, f"{NVCC} -Xcompiler -ffunction-sections"),
    "architecture": by_script(f"{NVCC} -arch=sm_80", f"{NVCC} -arch=sm_90"),
    "NVCC_APPEND_FLAGS": by_script(NVCC, f"NVCC_APPEND_FLAGS=-DVALUE=2 {NVCC}"),
    "NVCC_PREPEND_FLAGS": by_script(NVCC, f"NVCC_PREPEND_FLAGS=-DVALUE=2 {NVCC}"),
    "PTXAS_FLAGS": by_script(NVCC, f"PTXAS_FLAGS=-O0 {NVCC}"),
    "--options-file=": by_response_file("--options-file=x"),
    "-optf=": by_response_file("-optf=x"),
    "-Xcompiler @": by_response_file("-Xcompiler @x"),
    "nested response file": Case(
        f"{GCC} @x", {"a.cpp": HOST, "x": "@y", "y": "-DVALUE=1"}, {"y": "-DVALUE=2"}
    ),
    "compiler behind -ccbin=": Case(
        f"{NVCC} -ccbin=$PWD/g++", {**PLAIN, "g++": wrapper(1)}, {"g++": wrapper(2)}
    ),
    "program of the toolkit": Case(OWN_TOOLKIT, {**PLAIN, "level": "-O0"}, {"level": "-O3"}),
    "probe behind a comment that spans lines": Case(
        GCC,
        {"a.cpp": f'#if 0 /* or\n */ || __has_include("v.h")\n{TWO}#endif\n{DEFAULT}{HOST}'},
        {"v.h": ""},
    ),
    "probe in a digraph": Case(
        GCC, {"a.cpp": f'%:if __has_include("v.h")\n{TWO}#endif\n{DEFAULT}{HOST}'}, {"v.h": ""}
    ),
}


@pytest.mark.parametrize("change", CASES)
def test_a_change_gives_another_object(lab, change):
    case = CASES[change]
    first = lab.job(f"{case.script}\n{case.script}", case.files)
    assert [note["outcome"] for note in first.notes] == ["compiled", "cached"]
    second = lab.job(case.then or case.script, case.edits)
    assert second.stats["cached"] == 0
    assert second.objects["a.o"] != first.objects["a.o"]


UNREPEATABLE = {
    "time": {"a.cpp": "const char* built = __TIME__;\n"},
    "pasted date": {"a.cpp": "#define J(a, b) a##b\nconst char* built = J(__DA, TE__);\n"},
    "time stamp": {"a.cpp": "const char* built = __TIMESTAMP__;\n"},
    "raw include": {"a.cpp": 'asm(R"(.include "data")");\n', "data": ""},
    "include in pieces": {"a.cpp": 'asm(".INC" "LUDE \\"data\\"");\n', "data": ""},
    "probe with a parameter": {"a.cpp": "#define H(n) __has_include(<n.h>)\n#if H(v)\n#endif\n"},
    "renamed probe": {"a.cpp": "#define H __has_include\n"},
    "incbin": {"a.cpp": 'asm(".incbin \\"data\\"");\n', "data": "1"},
    "computed probe": {"a.cpp": "#define S(x) #x\n#if __has_include(S(v.h))\nint x;\n#endif\n"},
}


@pytest.mark.parametrize("kind", UNREPEATABLE)
def test_what_cannot_be_tracked_is_compiled_each_time(lab, kind):
    job = lab.job(f"{GCC}; {GCC}", UNREPEATABLE[kind])
    assert job.stats["passed_through"] == 2


def test_a_header_that_changes_during_the_compile_leaves_no_entry(lab):
    editing = '#!/bin/sh\nas "$@" || exit; [ -e done ] || echo "#define VALUE 2" >v.h; touch done\n'
    files = {"a.cpp": '#include "v.h"\n' + HOST, "v.h": ONE, "tools/as": editing}
    first = lab.job(f"{GCC} -Btools", files)
    second = lab.job(f"{GCC} -Btools")
    assert second.objects != first.objects


@pytest.mark.parametrize(
    "damage",
    [
        "printf X | dd of=$entry bs=1 seek=100 conv=notrunc",
        "truncate -s -1 $entry",
        "truncate -s 0 $entry",
    ],
)
def test_a_damaged_entry_is_noticed_and_rebuilt(lab, damage):
    first = lab.job(GCC, {"a.cpp": ONE + HOST})
    second = lab.job(f"entry=$(echo $CACHE/entries/*/*); {damage}; {GCC}; {GCC}")
    assert second.reason == "the cache entry was damaged"
    assert second.stats["cached"] == 1
    assert second.objects == first.objects


def test_a_file_that_a_flag_names_counts_by_its_content(lab):
    script = f"{GCC} -frandom-seed=seed"
    assert lab.job(script, {"a.cpp": "", "seed": "1"}).outcome == "compiled"
    assert lab.job(script, {"seed": "2"}).outcome == "compiled"
    assert lab.job(script).outcome == "cached"
