"""Small wheels with real libraries in them."""

import base64
import hashlib
import subprocess
import sysconfig
import tempfile
import zipfile
from pathlib import Path

PYTHON = sysconfig.get_python_version()
TAG = "py3-none-manylinux_2_28_x86_64"
# The layout of PyModuleDef is part of the stable ABI, so no Python headers are needed.
_EXTENSION = """
struct {{ long refs; void *head[4]; const char *name, *doc; long size; void *rest[5]; }}
    definition = {{1, {{0}}, "{name}"}};
void *PyModuleDef_Init(void *);
void *PyInit_{name}(void) {{ return PyModuleDef_Init(&definition); }}
"""


def library(soname="libown.so", *, links=(), search=None, code="int answer(void) { return 42; }"):
    """Linked against stand-ins that exist only while it is built, as in a build image."""
    with tempfile.TemporaryDirectory() as folder:
        for name in links:
            Path(folder, name).write_bytes(library(name))
        flags = [f"-Wl,-soname,{soname}", *([f"-Wl,-rpath,{search}"] if search else [])]
        linked = ["-L.", "-Wl,--no-as-needed", *(f"-l:{name}" for name in links)]
        command = ["gcc", "-shared", "-fPIC", "-o", "made", "-xc", "-", *flags, *linked]
        subprocess.run(command, cwd=folder, input=code, text=True, check=True)
        return Path(folder, "made").read_bytes()


def extension(name, **options):
    return library(f"{name}.abi3.so", code=_EXTENSION.format(name=name), **options)


def wheel(folder, files=None, *, name="demo", version="1.0", tag=TAG, requires=(), headers=()):
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *headers]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    members = {
        **({f"{name.replace('-', '_')}/__init__.py": ""} if files is None else files),
        f"{info}/METADATA": "\n".join(metadata) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{info.removesuffix('.dist-info')}-{tag}.whl"
    record = []
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            data = content if isinstance(content, bytes) else content.encode()
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            record.append(f"{member},sha256={digest},{len(data)}\n")
            archive.writestr(member, data)
        archive.writestr(f"{info}/RECORD", "".join(record) + f"{info}/RECORD,,\n")
    return path


def linking(folder, *sonames, search=None, **options):
    """A package that does not load its library on import."""
    files = {"demo/__init__.py": "", "demo/libown.so": library(links=sonames, search=search)}
    return wheel(folder, files, **options)
