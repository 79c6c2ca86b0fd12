"""The checks of what a build did. Each finding comes with its cure."""

import ast
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from manyforge.compilers.driver.command import SOURCE_SUFFIXES
from manyforge.diagnosis.advice import (
    merged,
    or_accept,
    with_dependencies,
    with_env,
    with_settings,
    with_shell_line,
)
from manyforge.diagnosis.cures import cure_for
from manyforge.diagnosis.missing import hidden_module
from manyforge.errors import some_of
from manyforge.model.build_checks import Observed
from manyforge.model.job import BuildSpec, Job
from manyforge.model.results import Failure, Finding
from manyforge.project.layout import is_side
from manyforge.wheels.requirements import required, requirements_on

_EXTENSION_FAILED = re.compile(
    r'building extension "([^"]+)" failed|optional Rust extension (\S+) failed'
)
_IGNORED = re.compile(r"`([\w-]+)` defined outside of `pyproject\.toml` is ignored")
_IGNORED_DEPENDENCIES = re.compile(r"^\s*`dependencies = (\[.*\])`$")
_IGNORED_EXTRAS = re.compile(r"^\s*`optional-dependencies = (\{.*\})`$")
_DEVELOPERS_EXTRA = re.compile(r"(?i)(test|dev|doc|lint|bench|example|typ|check|ci\b|build)")
_OVERWRITTEN = re.compile(r"`(install_requires|extras_require)` overwritten in `pyproject\.toml`")
# A slip of the pen, or the keyword of a plug-in that is not installed.
_UNKNOWN_OPTION = re.compile(
    r"Unknown distribution option: '(install_req\w*|extras?_req\w*|ext_mod\w*|entry_?point\w*"
    r"|cffi_modules|rust_extensions|use_scm_version)'"
)
_MISSING_MODULE = re.compile(r"file (\S+\.py) \(for module \S+\) not found")
_INSTALLED = re.compile(r"^\s*-- Installing: (/(?!tmp/|project/)\S+\.so[\d.]*)$")
_OTHER_COMPILER = re.compile(
    r"\b(clang|gfortran|flang|zig|icpx|icx|gcc|[gc]\+\+)\b.* -c |\bgo build\b|\bbazel\S* build\b"
    r"|\b(Building|Compiling) \S+ object\b"
)
_CAUGHT_IMPORT = re.compile(r"No module named '(\w+)'")
_OF_INTEREST = (
    *(_EXTENSION_FAILED, _IGNORED, _IGNORED_DEPENDENCIES, _OVERWRITTEN, _UNKNOWN_OPTION),
    *(_IGNORED_EXTRAS, _MISSING_MODULE, _INSTALLED, _CAUGHT_IMPORT),
)
_LONGEST_LINE = 4000
_NEEDED_FIELDS = {"dependencies", "optional-dependencies", "scripts", "gui-scripts", "entry-points"}
_PLUG_INS = {
    "cffi_modules": "cffi",
    "rust_extensions": "setuptools-rust",
    "use_scm_version": "setuptools-scm",
}
_NATIVE = "-m(arch|cpu)=native|-xHost"
_WITHOUT_NATIVE = (
    f"grep -rlIZE --exclude-dir=.git -e '{_NATIVE}|target-cpu=native' . | xargs -0 sed -Ei "
    f"'s/{_NATIVE}/-mtune=generic/g; s/target-cpu=native/target-cpu=generic/g'"
)


@dataclass(frozen=True)
class BuildFinding:
    check: str
    path: str
    message: str
    advice: str = ""
    severity: Literal["error", "warning"] = "error"

    @property
    def is_error(self) -> bool:
        return self.severity == "error"

    @property
    def finding(self) -> Finding:
        return Finding(
            check=self.check, severity=self.severity, path=self.path, message=self.message
        )


def lines_to_check(log: Iterable[str]) -> tuple[str, ...]:
    """What the checks need of the back end's output. One sign of a compiler is enough."""
    kept: dict[str, None] = {}
    compiles: list[str] = []
    for line in (line[:_LONGEST_LINE].rstrip() for line in log):
        if any(pattern.search(line) for pattern in _OF_INTEREST):
            kept[line] = None
        elif not compiles and _OTHER_COMPILER.search(line):
            compiles.append(line)
    return (*kept, *compiles)


def check_build(seen: Observed, job: Job, source_files: Collection[str]) -> list[BuildFinding]:
    build = job.build
    found = (
        *_failed_compiles(seen, build),
        *_left_off(seen),
        *_installed_outside(seen),
        *_dropped_metadata(seen, build),
        *_native_cpu(seen, build),
        *_not_compiled(seen, job, source_files),
        *_unoptimised(seen),
    )
    return [finding for finding in found if finding.check not in job.checks.ignore]


def leak_failure(leaks: Mapping[str, str], ignore: Collection[str]) -> Failure:
    advice = "keep the build from writing it into a file; hand in what is no secret with `--env`"
    found = [BuildFinding("secrets", path, f"holds {what}", advice) for path, what in leaks.items()]
    return Failure(
        cause="the build wrote a secret into its result, which was therefore deleted",
        next_step=cure_for_build(found, ignore),
        excerpt="\n".join(f"{leak.path}: {leak.message} [{leak.check}]" for leak in found),
    )


def cure_for_build(errors: Sequence[BuildFinding], ignore: Collection[str]) -> str:
    """The first error of each check counts, since the others mostly follow from it."""
    advice = {error.check: error.advice for error in reversed(errors)}
    firsts = {check: advice[check] for check in dict.fromkeys(error.check for error in errors)}
    cures = [cure for cure in firsts.values() if "\n" in cure]
    if rest := {check: words for check, words in firsts.items() if words not in cures}:
        cures.append(or_accept("; ".join(rest.values()), ignore, rest))
    return merged(cures)


def not_packed_cure(failed: Collection[str], seen: Observed, ignore: Collection[str]) -> str | None:
    if not seen.not_packed or {"device-code", "empty-wheel", "own-imports"}.isdisjoint(failed):
        return None
    advice = (
        f"the build compiled {some_of(seen.not_packed)}, but did not put that into the wheel: "
        "give it an install() rule with a relative DESTINATION, or list it as package data"
    )
    return or_accept(advice, ignore, failed)


def failed_import_cure(failed: Collection[str], seen: Observed, build: BuildSpec) -> str | None:
    """Many a setup.py leaves its extension out when an import fails, and some say so."""
    said = " ".join(_said(seen, _CAUGHT_IMPORT))
    return hidden_module(said, seen.missing_modules, build) if "device-code" in failed else None


def _said(seen: Observed, pattern: re.Pattern[str]) -> list[str]:
    matches = filter(None, map(pattern.search, seen.log_lines))
    return list(dict.fromkeys(next(filter(None, match.groups())) for match in matches))


def _failed_compiles(seen: Observed, build: BuildSpec) -> Iterator[BuildFinding]:
    for path, error in seen.failed.items():
        advice = cure_for(error.splitlines(), build) or "mend that error"
        message = f"could not be built, and the build went on without it: {error.splitlines()[0]}"
        yield BuildFinding("failed-compile", path, message, advice)
    for extension in () if seen.failed else _said(seen, _EXTENSION_FAILED):
        message = "could not be built, and the build went on without it"
        yield BuildFinding("failed-compile", extension, message, "mend the error in the log")


def _left_off(seen: Observed) -> Iterator[BuildFinding]:
    """Only the check of the wheel's device code knows whether that is an error."""
    if (option := seen.cmake_option) and not any(file.endswith(".cu") for file in seen.sources):
        message = f"the CMake option {option.name} left CUDA off; {option.value} turns it on"
        yield BuildFinding("cuda-off", "", message, severity="warning")


def _installed_outside(seen: Observed) -> Iterator[BuildFinding]:
    advice = (
        "have the build put that into the wheel; in CMake, give install() a relative DESTINATION, "
        "such as the package's name, in place of an absolute one or Python_SITEARCH"
    )
    if seen.in_environment:
        message = (
            f"the build made {some_of(seen.in_environment)}, but installed that outside the "
            "wheel, in the site-packages of its own environment"
        )
        yield BuildFinding("installed-outside", "", message, advice)
    for path in () if seen.in_environment else _said(seen, _INSTALLED):
        if (name := posixpath.basename(path)) in seen.not_packed:
            # A plain library may be meant for a program that only the build runs.
            is_extension = not name.startswith("lib")
            message = f"was compiled, but installed outside the wheel, as {path}"
            severity: Literal["error", "warning"] = "error" if is_extension else "warning"
            yield BuildFinding("installed-outside", name, message, advice, severity)


def _dropped_metadata(seen: Observed, build: BuildSpec) -> Iterator[BuildFinding]:
    check = "dropped-metadata"
    for field in filter(_NEEDED_FIELDS.__contains__, _said(seen, _IGNORED)):
        message = f"setuptools ignored the {field} that setup.py or setup.cfg declares"
        advice = f'add "{field}" to `dynamic` under [project] in pyproject.toml'
        if field == "optional-dependencies" and _only_developers_extras(seen):
            yield BuildFinding(check, "", message, severity="warning")
        elif field != "dependencies" or (lost := _lost_dependencies(seen, build)) is None:
            yield BuildFinding(check, "", message, advice)
        elif lost:
            advice = with_dependencies(f"{advice}, or name them here", build, *lost)
            yield BuildFinding(check, "", f"{message}: {', '.join(lost)}", advice)
    for option in _said(seen, _UNKNOWN_OPTION):
        advice = "correct its spelling"
        if option in _PLUG_INS:
            requires = [*build.requires, _PLUG_INS[option]]
            advice = with_settings("install the plug-in that reads it", requires=requires)
        yield BuildFinding(check, "", f"setuptools ignored the unknown option {option}", advice)
    for file in _said(seen, _MISSING_MODULE):
        message = "is declared in py_modules, but setuptools found no such file"
        yield BuildFinding(check, file, message, severity="warning")
    for option in () if _said(seen, _IGNORED) else _said(seen, _OVERWRITTEN):
        message = f"setuptools ignored {option}, and took what pyproject.toml says"
        yield BuildFinding(check, "", message, severity="warning")


def _only_developers_extras(seen: Observed) -> bool:
    names = re.findall(r"'([\w.-]+)': ", " ".join(_said(seen, _IGNORED_EXTRAS)))
    return bool(names) and all(map(_DEVELOPERS_EXTRA.match, names))


def _lost_dependencies(seen: Observed, build: BuildSpec) -> list[str] | None:
    """Those that `dependencies` does not put back; None if the warning does not list them."""
    for listed in _said(seen, _IGNORED_DEPENDENCIES):
        with suppress(SyntaxError, ValueError):
            declared = required(map(str, ast.literal_eval(listed)))
            restored = build.wheel.dependencies
            return [str(need) for need in declared if not requirements_on(need.name, restored)]
    return None


def _native_cpu(seen: Observed, build: BuildSpec) -> Iterator[BuildFinding]:
    if not seen.native:
        return
    flags = ", ".join(sorted(set(seen.native.values())))
    message = (
        f"{some_of(list(seen.native))} got {flags}, so the wheel can crash on any processor but "
        "the one that built it"
    )
    advice = "take that flag out of the settings"
    if "=native" not in str((build.env, build.config_settings)):
        advice = with_shell_line(
            "turn off the project's option for that, or replace the flag in the job's copy",
            build,
            _WITHOUT_NATIVE,
        )
    yield BuildFinding("native-cpu", "", message, advice)


def _not_compiled(
    seen: Observed, job: Job, source_files: Collection[str]
) -> Iterator[BuildFinding]:
    build = job.build
    if not seen.not_compiled or any(map(_OTHER_COMPILER.search, seen.log_lines)):
        return
    folder = "" if build.path == "." else f"{build.path}/"
    own = [file.removeprefix(folder) for file in source_files if file.startswith(folder)]
    sources = [file for file in own if file.endswith(SOURCE_SUFFIXES) and not is_side(file)]
    committed = set(map(posixpath.basename, source_files))
    fetched = [path for path in seen.not_compiled if posixpath.basename(path) not in committed]
    message = f"the wheel holds {some_of(seen.not_compiled)}, but no C, C++ or CUDA compiler ran"
    if sources and fetched:
        message += f" on {some_of(sources, 2)}; the build may have downloaded a released wheel"
        advice = "set the project's variable that forces a build in `env`"
        if unset := seen.unset_switches:
            advice = with_env("by its name, this switch forces a build", build, **unset)
        yield BuildFinding("not-compiled", "", message, advice)
    else:
        yield BuildFinding("not-compiled", "", message, severity="warning")


def _unoptimised(seen: Observed) -> Iterator[BuildFinding]:
    for sources, how in ((seen.unoptimised, "without -O"), (seen.device_debug, "with nvcc's -G")):
        if sources:
            message = f"{some_of(sources)} was compiled {how}, and may be many times slower"
            yield BuildFinding("unoptimised", "", message, severity="warning")
