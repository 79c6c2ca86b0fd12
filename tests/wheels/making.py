"""Small real binaries and wheels. The wheels are packed without any of the code under test."""

import base64
import hashlib
import subprocess
import sys
import zipfile
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

PLATFORM = "manylinux_2_28_x86_64"
TOOLS = Path(sys.executable).parent
ANSWER = "int answer(void) { return 42; }"
USES_ANSWER = "int answer(void); int twice(void) { return 2 * answer(); }"
EXTENSION = "void *PyModuleDef_Init(void *); void *PyInit_ext(void) { return PyModuleDef_Init(0); }"
FLUSH = "__builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);"


@cache
def compiled(source, *flags, links=()):
    """`source` through gcc, as a shared library. `links` holds pairs of file name and content."""
    with TemporaryDirectory() as folder:
        for name, content in links:
            Path(folder, name).write_bytes(content)
        command = ["gcc", "-xc", "-", "-fPIC", "-o", "result", "-L.", "-Wl,--no-as-needed"]
        command += [*(f"-l:{name}" for name, _ in links), *flags]
        if not {"-pie", "-c"} & set(flags):
            command.append("-shared")
        subprocess.run(command, input=source.encode(), cwd=folder, check=True)
        return Path(folder, "result").read_bytes()


def stub(soname):
    return compiled(ANSWER, f"-Wl,-soname,{soname}")


def needing(*sonames, source=USES_ANSWER, rpath=None, flags=()):
    flags = (*flags, f"-Wl,-rpath,{rpath}") if rpath else flags
    return compiled(source, *flags, links=tuple((soname, stub(soname)) for soname in sonames))


def needing_version(soname, version, *flags):
    """A library that needs `answer` in that version from `soname`."""
    with TemporaryDirectory() as folder:
        script = Path(folder, "versions")
        script.write_text(f"{version} {{ answer; }};")
        library = compiled(ANSWER, f"-Wl,-soname,{soname}", f"-Wl,--version-script={script}")
    return compiled(USES_ANSWER, *flags, links=((soname, library),))


def calling(symbol):
    return f'void used(void) __asm__("{symbol}"); void call(void) {{ used(); }}'


def record_line(path, content):
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    return f'"{path}",sha256={digest},{len(content)}\n'


def make_wheel(
    folder,
    files=None,
    *,
    name="demo",
    version="1.0",
    tag=f"py3-none-{PLATFORM}",
    requires=(),
    fields=(),
):
    info = f"{name}-{version}.dist-info"
    pythons, abi, platforms = tag.split("-")
    tags = (f"{py}-{abi}-{system}" for py in pythons.split(".") for system in platforms.split("."))
    members = {
        f"{name}/__init__.py": b"",
        **(files or {}),
        f"{info}/METADATA": (
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            + "".join(f"Requires-Dist: {line}\n" for line in requires)
            + "".join(f"{line}\n" for line in fields)
            + "\nVersion: a line of the description\n"
        ).encode(),
        f"{info}/WHEEL": (
            f"Wheel-Version: 1.0\nRoot-Is-Purelib: {str(platforms == 'any').lower()}\n"
            + "".join(f"Tag: {line}\n" for line in tags)
        ).encode(),
    }
    lines = [record_line(*member) for member in members.items()]
    members[f"{info}/RECORD"] = "".join([*lines, f"{info}/RECORD,,\n"]).encode()
    return write_zip(Path(folder, f"{name}-{version}-{tag}.whl"), members)


def write_zip(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            entry = zipfile.ZipInfo(member, (2020, 2, 3, 4, 5, 6))
            is_program = "/scripts/" in member or "/bin/" in member
            entry.external_attr = (0o100755 if is_program else 0o100644) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED, 1)
    return path


def members_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {member: archive.read(member) for member in archive.namelist()}


def altered(wheel, changes):
    """Change members and leave RECORD as it is. None removes a member."""
    members = {**members_of(wheel), **changes}
    return write_zip(wheel, {name: data for name, data in members.items() if data is not None})


def renamed(wheel, name):
    return wheel.rename(wheel.with_name(name))


def fast_math(*flags):
    """A library as GCC 12 links it with -ffast-math, whichever GCC this is."""
    start_up = subprocess.check_output(["gcc", "-print-file-name=crtfastmath.o"], text=True)
    return compiled(ANSWER, "-xnone", start_up.strip(), *flags)


def naming(*texts, calls="dlopen"):
    """The source of a library that has these constant strings, and calls that function."""
    constants = ", ".join(f'"{text}"' for text in texts)
    return f"const char *texts[] = {{{constants}}}; {calling(calls)}"


# The strings that each leaves in an extension which uses arrays.
_PYBIND11 = ("_ARRAY_API", "pybind11 numpy support requires numpy >= 1.7.0")
NUMPY_1_API = ("numpy.core._multiarray_umath", "_ARRAY_API not found")
NUMPY_2_API = (*NUMPY_1_API, "numpy._core._multiarray_umath", "C-API version 0x%x (NumPy 1.23)")
OLD_PYBIND11 = (*_PYBIND11, "numpy.core.multiarray")
NEW_PYBIND11 = (*_PYBIND11, "NumpyVersion", "numpy.core", "numpy._core", "multiarray")


def using_numpy(*texts):
    return compiled(naming(*texts, calls="PyImport_ImportModule"))
