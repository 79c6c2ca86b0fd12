"""After each of many random edits, a build with the cache has the bytes of one without."""

import random

import pytest

pytestmark = pytest.mark.docker

FOLDERS = (".", "sub", "first", "second")
SOURCE = """
    #include "sub/inner.h"
    #include <v.h>
    #if __has_include("maybe.h")
    #include "maybe.h"
    #endif
    #ifndef FLAG
    #define FLAG 0
    #endif
    int values[] = {{V, INNER, FLAG, __LINE__, {own}
    #ifdef MAYBE
        , MAYBE
    #endif
    }};
    #ifdef __CUDACC__
    __global__ void k(float* x) {{ *x = V * x[1] + INNER / x[2] + {own}; }}
    #endif
"""
# `inner.h` finds another `w.h` as files come and go.
INNER = '#include "w.h"\n#define INNER (W + {})\n'
FLAGS = {
    "g++": ["", "-O2", "-g", "-DFLAG=1", "-DFLAG=2", "-fPIC", "@flags", "-iquote first"],
    "nvcc": ["", "-lineinfo", "--use_fast_math", "-DFLAG=1", "-arch=sm_80", "-optf flags"],
}


class Project:
    """Values are single digits and times never change, so no edit shows in a file's status."""

    def __init__(self, compiler, seed):
        self.compiler, self.chance = compiler, random.Random(seed)
        self.source = "a.cu" if compiler == "nvcc" else "a.cpp"
        self.flags, self.search = "", "-Ifirst -Isecond"
        self.files = {
            self.source: SOURCE.format(own=0),
            "sub/inner.h": INNER.format(0),
            "second/v.h": "#define V 0\n",
            "second/w.h": "#define W 0\n",
            "flags": "-DFLAG=0",
        }
        self.earlier = []

    def edit(self):
        choose, value = self.chance.choice, self.chance.randrange(3)
        self.earlier.append((dict(self.files), self.flags, self.search))
        name = choose(["v", "w", "maybe"])
        removable = [one for one in self.files if one.endswith(".h") and one[:3] != "sec"]
        match choose(["source", "inner", "header", "header", "remove", "flags", "order", "undo"]):
            case "source":
                self.files[self.source] = "\n" * choose([0, 1]) + SOURCE.format(own=value)
            case "inner":
                self.files["sub/inner.h"] = INNER.format(value)
            case "header":
                self.files[f"{choose(FOLDERS)}/{name}.h"] = f"#define {name.upper()} {value}\n"
            case "remove":
                self.files.pop(choose(removable))
                self.files.setdefault("sub/inner.h", INNER.format(0))
            case "flags":
                self.flags, self.files["flags"] = choose(FLAGS[self.compiler]), f"-DFLAG={value}"
            case "order":
                self.search = " ".join(reversed(self.search.split()))
            case "undo":
                self.files, self.flags, self.search = choose(self.earlier)
                self.files = dict(self.files)

    @property
    def script(self):
        kept = " ".join(f"! -path './{name.removeprefix('./')}'" for name in self.files)
        return f"""
            find . -name '*.h' {kept} -delete
            {self.compiler} -c {self.source} -o a.o {self.search} {self.flags}
        """


@pytest.mark.parametrize(
    ("compiler", "seed", "edits"),
    [
        ("g++", 1, 12),
        pytest.param("g++", 2, 60, marks=pytest.mark.exhaustive),
        pytest.param("nvcc", 3, 20, marks=pytest.mark.exhaustive),
    ],
)
def test_the_cache_never_changes_the_bytes(lab, compiler, seed, edits):
    project, outcomes = Project(compiler, seed), set()
    for number in range(edits):
        cached = lab.job(project.script, project.files)
        fresh = lab.job(project.script, cache=f"-empty-{number}")
        assert fresh.outcome == "compiled"
        assert cached.objects == fresh.objects, (number, project.script, project.files)
        outcomes.add(cached.outcome)
        project.edit()
    assert outcomes == {"compiled", "cached"}
