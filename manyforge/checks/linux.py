"""Checks that the binaries load on every Linux that the platform tag promises."""

from manyforge.binaries.elf import has_library_name
from manyforge.checks import other_systems
from manyforge.checks.subject import Faults, Subject, error, warning
from manyforge.model.expected import Expected
from manyforge.wheels.policy import Policy, policy_of, processor_of
from manyforge.wheels.wheel import is_portable

# No Python 3 that is still in use runs on an older glibc.
_OLDEST_IN_USE = 17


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
