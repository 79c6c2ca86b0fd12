"""Checks of the libraries that a file links or opens, and of those that it must not hold."""

import posixpath
import re
from collections.abc import Iterator, Mapping

from manyforge.accelerators import is_driver, vendor_libraries
from manyforge.accelerators.cuda.libraries import library_name
from manyforge.binaries.elf import Elf
from manyforge.checks import other_systems
from manyforge.checks.imports import unconditional_text
from manyforge.checks.linux import strictest_policy
from manyforge.checks.siblings import sibling_files
from manyforge.checks.subject import Faults, Subject, error, warning
from manyforge.frameworks import FRAMEWORKS, framework_of
from manyforge.model.expected import Expected
from manyforge.model.platform import Platform
from manyforge.model.sonames import soname_stem
from manyforge.wheels.linkage import may_be_excluded
from manyforge.wheels.plugin_hosts import plugin_host
from manyforge.wheels.policy import policy_of
from manyforge.wheels.python_api import is_extension, is_libpython
from manyforge.wheels.wheel import expand, install_path, is_portable, is_test_data

_HAS_NO_VERSION = ("libnvperf_host.so", "libnvperf_target.so", "libpcsamplingutil.so")
_OPENS = re.compile(r"""\b(?:CDLL|PyDLL|LoadLibrary|dlopen)\(\s*["'](lib[\w-]+\.so)["']""")


def needed_libraries(subject: Subject, expected: Expected) -> Faults:
    if not subject.is_listed:
        return
    yield from other_systems.missing_libraries(subject, expected)
    policy = strictest_policy(subject) or policy_of(Platform().tag)
    inside = {posixpath.basename(path) for path in subject.members}
    inside.update(elf.soname for elf in subject.loadable.values() if elf.soname)
    inside.update(map(posixpath.basename, sibling_files(expected)))
    imported = _loaded_by_import(subject.loadable)
    has_requirements = bool(subject.requirements or expected.siblings)
    for path, elf in subject.loadable.items():
        missing = []
        for needed in elf.needed:
            if "/" in needed and not is_portable(needed):
                yield error(path, f"needs {needed} by its path on the build machine")
            elif not (
                posixpath.basename(needed) in inside
                or (policy and policy.allows(needed))
                or _comes_from_outside(needed, elf, expected)
            ):
                missing.append(needed)
        # One that no import loads may be an optional plug-in, and a requirement may bring any.
        may_be_found = has_requirements and not any(map(is_libpython, missing))
        if missing and not (may_be_found and _searches_other_wheels(subject, path, elf)):
            fault = error if path in imported and not may_be_found else warning
            yield fault(path, f"needs {', '.join(missing)}, which the user's machine may not have")


def _comes_from_outside(soname: str, user: Elf, expected: Expected) -> bool:
    if may_be_excluded(soname, expected.outside_libraries):
        return True
    if soname in vendor_libraries(user.needed):
        return expected.cuda_runtime != "bundle"
    is_known = is_driver(soname) or framework_of(soname) or plugin_host(soname)
    return bool(is_known) or soname.startswith("libc.musl-")


def _loaded_by_import(binaries: Mapping[str, Elf]) -> set[str]:
    by_name = {posixpath.basename(path): path for path in binaries}
    waiting = [path for path, elf in binaries.items() if is_extension(path, elf)]
    loaded = set(waiting)
    while waiting:
        needed = {by_name[name] for name in binaries[waiting.pop()].needed if name in by_name}
        waiting += needed - loaded
        loaded |= needed
    return loaded


def _searches_other_wheels(subject: Subject, path: str, elf: Elf) -> bool:
    folders = {expand(entry, install_path(path)) for entry in elf.search_path if is_portable(entry)}
    return any(not folder.startswith("..") for folder in folders - subject.installed_folders)


def _library_names(subject: Subject) -> Iterator[tuple[str, tuple[str, str]]]:
    for path, elf in subject.loadable.items():
        yield path, (posixpath.basename(path), elf.soname or "")


def bundled_driver(subject: Subject, _expected: Expected) -> Faults:
    for path, names in _library_names(subject):
        # A toolkit's stubs are there to link against, and are on no search path.
        if any(map(is_driver, names)) and "stubs" not in path.split("/"):
            yield error(path, "is part of the GPU driver, and must come from the user's machine")


def plugin_hosts(subject: Subject, _expected: Expected) -> Faults:
    """Only a repair renames a library. A wheel with the host's plug-ins is a whole copy of it."""
    for path, (file, _) in _library_names(subject) if subject.kind == "wheel" else ():
        host = plugin_host(file)
        is_renamed = re.search(r"-[0-9a-f]{8}\.so", file)
        if not (host and is_renamed) or host.has_portable_builds:
            continue
        if not any(map(host.is_plugin, subject.members)):
            yield error(
                path,
                f"is a copy from {host.title}, which cannot use the plug-ins of the user's machine;"
                f" leave it to the machine, as with `--exclude 'lib{soname_stem(file)}.so*'`",
            )


def bundled_framework(subject: Subject, _expected: Expected) -> Faults:
    for path, names in _library_names(subject) if subject.kind == "wheel" else ():
        framework = next(filter(None, map(framework_of, names)), None)
        if framework and not install_path(path).startswith(f"{FRAMEWORKS[framework].package}/"):
            yield error(path, f"is part of {framework}, of which a second copy would be loaded")


def opened_libraries(subject: Subject, expected: Expected) -> Faults:
    held = set(map(posixpath.basename, {*subject.members, *sibling_files(expected)}))
    has_packages = any(name.startswith("nvidia-") for name in subject.required_names)
    linked = sorted({soname for elf in subject.loadable.values() for soname in elf.needed})
    runtime = expected.cuda_runtime or ("pip" if has_packages else "system")
    uses_cuda = has_packages or runtime == "torch" or any(map(library_name, linked))
    has_no_toolkit = uses_cuda and runtime != "system"
    for path, name in _unversioned(subject):
        if library_name(name) and name not in held and name not in _HAS_NO_VERSION:
            # A wheel that brings no CUDA may be meant for users with a toolkit, or do without.
            may_work = not has_no_toolkit or _joins_texts(subject.binaries.get(path))
            versioned = next((soname for soname in linked if soname.startswith(f"{name}.")), None)
            cure = f"open {versioned} instead" if versioned else "add the number of its soname"
            yield (warning if may_work else error)(
                path, f"opens {name}, a name that only a toolkit has; {cure}"
            )


def _joins_texts(elf: Elf | None) -> bool:
    """Code that Cython made may add the version at run time."""
    return elf is not None and any(symbol.name == "PyUnicode_Concat" for symbol in elf.imports)


def _unversioned(subject: Subject) -> Iterator[tuple[str, str]]:
    for path, texts in subject.binary_texts.items():
        if not (library_name(posixpath.basename(path)) or is_test_data(path)):
            yield from ((path, name) for name in texts.unversioned)
    for path, text in subject.sources.items():
        if (
            b".so" in text
            and _OPENS.search(text.decode(errors="replace"))
            and not is_test_data(path)
        ):
            names = _OPENS.findall(unconditional_text(text))
            yield from ((path, name) for name in names if f"{name}.".encode() not in text)
