"""Checks that ELF files load on every promised Linux, and leave the rest of the process alone."""

import posixpath
import re

from manyforge.binaries.elf import RUNTIME_SYMBOLS, has_library_name
from manyforge.checks import other_systems
from manyforge.checks.subject import Faults, Subject, error, warning
from manyforge.model.expected import Expected
from manyforge.wheels.policy import Policy, policy_of, processor_of
from manyforge.wheels.wheel import is_portable

# No Python 3 that is still in use runs on an older glibc.
_OLDEST_IN_USE = 17
# It is their purpose to define these symbols.
_RUNTIME_ITSELF = re.compile(
    r"lib(stdc\+\+|c\+\+(abi)?|gcc_s|unwind|c|[gi]?omp5?|cudart|python[\d.]+\w?|[atlh]\w*san)[-.]"
    r"|.*(malloc|preload|proxy|inject|intercept)|ld-"
)
_OF_THE_SYSTEM = re.compile(r"lib(c|m|dl|pthread|stdc\+\+|gcc_s)\.so\.\d+")
_CURES = {
    "the C library's allocator": "give its own allocator a prefix, or hide it",
    "Python": "do not link libpython",
}


def strictest_policy(subject: Subject) -> Policy | None:
    policies = filter(None, map(policy_of, subject.platforms))
    return min(policies, key=lambda policy: policy.glibc_minor, default=None)


def platform_tag(subject: Subject, expected: Expected) -> Faults:
    if subject.name is None:
        return
    platforms = subject.name.platforms
    if expected.platform and platforms not in (("any",), (expected.platform,)):
        yield error("", f"is tagged {'.'.join(platforms)}, but was to be {expected.platform}")
    for platform in platforms:
        if platform.startswith("linux_"):
            yield warning("", f"{platform} promises nothing of the system, and PyPI refuses it")
        yield from other_systems.wrong_platform(subject, platform)
        processor = processor_of(platform)
        has_right_one = any(elf.processor == processor for elf in subject.binaries.values())
        for path, elf in subject.binaries.items():
            if elf.processor != processor:
                # Tools for other machines are sometimes shipped on purpose.
                fault = warning if has_right_one and elf.kind != "library" else error
                yield fault(path, f"is for Linux on {elf.processor}, but the tag says {platform}")


def symbol_versions(subject: Subject, _expected: Expected) -> Faults:
    policy = strictest_policy(subject)
    if policy is None:
        return
    processor = processor_of(policy.tag)
    in_practice = policy_of(f"manylinux_2_{max(policy.glibc_minor, _OLDEST_IN_USE)}_{processor}")
    for path, elf in subject.loadable.items():
        if elf.processor == processor and (breaches := list(policy.breaches(elf))):
            fault = error if in_practice and any(in_practice.breaches(elf)) else warning
            yield fault(path, f"needs {'; '.join(breaches)}, which {policy.tag} does not allow")


def elf_structure(subject: Subject, _expected: Expected) -> Faults:
    for path, problem in subject.bad_binaries.items():
        # Under another name, it may be a test's input.
        is_used = has_library_name(path) or "." not in path.rpartition("/")[2]
        yield (error if is_used else warning)(path, f"cannot be loaded: {problem}")


def search_paths(subject: Subject, _expected: Expected) -> Faults:
    for path, elf in subject.loadable.items():
        entries = dict.fromkeys((*elf.rpath, *elf.runpath))
        if leaked := [f'"{entry}"' for entry in entries if not is_portable(entry)]:
            yield warning(path, f"searches for libraries outside $ORIGIN: {', '.join(leaked)}")


def executable_stack(subject: Subject, _expected: Expected) -> Faults:
    for path, elf in subject.loadable.items():
        by_default = elf.stack == "unstated" and elf.processor in ("x86_64", "i686")
        if elf.kind == "library" and (elf.stack == "executable" or by_default):
            cause = "has no stack header, so it asks" if by_default else "asks"
            yield error(
                path,
                f"{cause} for an executable stack, which glibc 2.41 and later refuse;"
                " link it with -Wl,-z,noexecstack",
            )


def arithmetic_mode(subject: Subject, _expected: Expected) -> Faults:
    for path, elf in subject.loadable.items():
        for setter in elf.mode_setters if elf.kind == "library" else ():
            yield warning(path, f"makes the whole process {setter.effect} once it is loaded")


def runtime_symbols(subject: Subject, _expected: Expected) -> Faults:
    for path, elf in subject.loadable.items():
        name = elf.soname or posixpath.basename(path)
        if elf.kind != "library":
            continue
        if _OF_THE_SYSTEM.fullmatch(name):
            yield warning(path, f"takes the place of the system's {name} if it is loaded first")
        elif not _RUNTIME_ITSELF.match(name):
            for runtime, symbol in {
                RUNTIME_SYMBOLS[name]: name for name in elf.runtime_exports
            }.items():
                cure = _CURES.get(runtime, "link that dynamically, or with -Wl,--exclude-libs,ALL")
                yield warning(
                    path,
                    f"exports symbols of {runtime}, such as {symbol}, which can replace the real"
                    f" ones for other libraries; {cure}",
                )
