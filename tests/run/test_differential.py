"""A wheel behaves as the project's own build would have made it.

Seeded projects are built by manyforge and by the plain compilers of the same image. Their
functions must return the same values, and their kernels must have the same instructions.
"""

import json
import random
import tarfile

import pytest

from tests.run.projects import jobs_of, project, run

pytestmark = pytest.mark.docker

PYTHONS = ("3.11", "3.12")
CELL = f'cuda = "12.4"\npython = {json.dumps(PYTHONS)}\ngpu-archs = "9.0"\n'
SETUP = """
    import os, subprocess, sysconfig
    from setuptools import Distribution, setup
    from setuptools.command.build_py import build_py

    class Build(build_py):
        def run(self):
            super().run()
            os.environ["PY"] = "-I" + sysconfig.get_path("include")
            subprocess.check_call(["bash", "-e", "build.sh", self.build_lib + "/demo/libcore.so"])

    class Native(Distribution):
        def has_ext_modules(self):
            return True

    commands = {"build_py": Build}
    setup(name="demo", version="1", packages=["demo"], cmdclass=commands, distclass=Native)
"""
NVCC, GCC = "nvcc -arch=sm_90 -Xcompiler -fPIC $PY", "g++ -fPIC -O1 $PY"
# NAME and VALUE come from the header that the build puts in place for each compile.
SOURCE = """
    #include <Python.h>
    #include "config.h"
    #ifdef __CUDACC__
    namespace { __device__ int factor = VALUE; }
    static __global__ void kernel(int* x) { *x = *x * factor + VALUE; }
    #define LAUNCH kernel<<<1, 1>>>(x)
    #else
    #define LAUNCH
    #endif
    LINKAGE int NAME(int* x) { if (x) { LAUNCH; } return VALUE; }
"""
VALUES = ("{}", "({} + PY_MINOR_VERSION)", "({} + (int)sizeof(PyASCIIObject))", "({} + __LINE__)")
LINKAGES = ('extern "C"', 'extern "C" __attribute__((weak))')  # the second gives nvcc no name
DESCRIBE = r"""
import ctypes, json, re, subprocess, sys, tempfile, zipfile
with zipfile.ZipFile(sys.argv[1]) as wheel:
    path = wheel.extract("demo/libcore.so", tempfile.mkdtemp())
names = re.findall(r"\bvalue_\d+", subprocess.check_output(["nm", "-D", path], text=True))
listing = subprocess.check_output(["cuobjdump", "-sass", path], text=True)
# Where the linker puts a variable depends on names that nvcc draws anew for each build.
kernels = [
    re.sub(r"c\[0x4\]\[\w+\]", "", str(re.findall(r"\*/\s+([^/]+;)", text)))
    for text in listing.split("Function :")[1:]
]
library = ctypes.CDLL(path)
values = {name: getattr(library, name)(None) for name in names}
json.dump({"values": values, "kernels": sorted(kernels)}, open(sys.argv[2], "w"))
"""


class Generator:
    """Each method adds one habit of real builds, with two or more functions."""

    def __init__(self, seed):
        self.chance, self.functions = random.Random(seed), 0
        self.files = {"setup.py": SETUP, "demo/__init__.py": ""}
        self.lines = ["mkdir out"]
        habits = [self.relinked, self.moved, self.rewritten, self.twice, self.together]
        for habit in self.chance.sample(habits, len(habits)):
            habit(habit.__name__)
        self.lines.append(f'{NVCC} -shared out/*.o -o "$1"')
        self.files["build.sh"] = "\n".join(self.lines)

    def header(self, path, linkage=LINKAGES[0]):
        self.functions += 1
        value = self.chance.choice(VALUES).format(self.chance.randrange(10, 1000))
        macros = {"NAME": f"value_{self.functions}", "VALUE": value, "LINKAGE": linkage}
        self.files[path] = "".join(f"#define {name} {text}\n" for name, text in macros.items())

    def one_by_one(self, folder, prepare, clear=":"):
        compiler, suffix = self.chance.choice([(NVCC, "cu"), (GCC, "cpp")])
        for name in (f"{folder}_a", f"{folder}_b"):
            self.files[f"{folder}/{name}.{suffix}"] = SOURCE
            self.header(f"{folder}/{name}/config.h")
            call = f"{compiler} -I{folder}/now -c {folder}/{name}.{suffix} -o out/{name}.o"
            self.lines += [line.format(folder=folder, name=name) for line in (prepare, call, clear)]

    def relinked(self, folder):
        links = ("ln -sf {name}/config.h {folder}/config.h", "ln -sfn {name} {folder}/now")
        self.one_by_one(folder, self.chance.choice(links))

    def moved(self, folder):
        self.one_by_one(folder, "mv {folder}/{name} {folder}/now", "rm -r {folder}/now")

    def rewritten(self, folder):
        self.one_by_one(folder, "cp -p {folder}/{name}/config.h {folder}/config.h")

    def twice(self, folder):
        """One source as relocatable code for each of several folders."""
        self.files[f"{folder}/k.cu"] = SOURCE
        for number, linkage in enumerate(LINKAGES * 2):
            self.header(f"{folder}/{number}/config.h", linkage)
            self.lines += [
                f"cp {folder}/{number}/config.h {folder}; {NVCC} -dc {folder}/k.cu -o k.o",
                f"mv k.o out/{folder}_{number}.o",
            ]

    def together(self, folder):
        """Several sources in one call, which manyforge splits."""
        for name in "cd":
            self.files[f"{folder}/{name}/{name}.cu"] = SOURCE
            self.header(f"{folder}/{name}/config.h")
        self.lines.append(f"{NVCC} -c {folder}/*/*.cu -odir out")


def described(box, image, wheel):
    answer = box.work / "described.json"
    assert box.run([image.tool_python, "-c", DESCRIBE, str(wheel), str(answer)], log=print) == 0
    return json.loads(box.read(answer))


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in (2, 3, 4))]
)
def test_the_wheel_behaves_as_that_of_the_plain_compilers(tmp_path, engine, usual_image, seed):
    made = Generator(seed)
    folder = project(tmp_path / "project", made.files, cell=CELL)
    with tarfile.open(source := tmp_path / "source.tar", "w") as archive:
        archive.add(folder, ".")
    run(folder, "--no-validate")
    used = {name for job in jobs_of(folder).values() for name in job["interventions"]}
    assert used >= {"switches", "fixed-names", "split-calls"}

    results = []
    for python in PYTHONS:
        (ours,) = folder.glob(f"wheelhouse/*-cp{python.replace('.', '')}-*.whl")
        with engine.sandbox(usual_image, name="plain-build", building=True) as box:
            box.unpack(source, box.project)
            box.put(ours, box.work / ours.name)
            script = '"$0" build --wheel --python "$1" -o "$2" "$3"; mv "$2"/*.whl "$2/plain.zip"'
            words = (usual_image.uv, usual_image.pythons[python], box.work / "plain", box.project)
            assert box.run(["sh", "-ec", script, *map(str, words)], log=print) == 0
            plain = described(box, usual_image, box.work / "plain/plain.zip")
            assert described(box, usual_image, box.work / ours.name) == plain
        assert len(plain["values"]) == made.functions
        assert len(plain["kernels"]) >= 6
        results.append(plain)
    assert results[0] != results[1], "the seed must give a project that depends on its Python"
