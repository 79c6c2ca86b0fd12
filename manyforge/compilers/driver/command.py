"""Read a compiler's command line. Whatever is not understood here is not cached."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from manyforge.compilers.patterns import pattern

SOURCE_SUFFIXES = (".c", ".cc", ".cp", ".cpp", ".cxx", ".c++", ".C", ".CPP", ".cu", ".hip")
ANY_SOURCE_SUFFIXES = (*SOURCE_SUFFIXES, ".s", ".S")
FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
COMPILE_ONLY = frozenset({"-c", "-dc", "-dw"})
FOLDER_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter")
PRE_INCLUDES = ("-include", "-imacros")
PATH_OPTIONS = (*FOLDER_OPTIONS, *PRE_INCLUDES)

_GCC_VALUED = (
    *PATH_OPTIONS,
    *("-o", "-x", "-D", "-U", "-MF", "-MT", "-MQ", "-L", "-B", "-isysroot", "-Xlinker"),
    *("--param", "--sysroot"),
)
_NVCC_NAMES = {
    "--compile": "-c",
    "--device-c": "-dc",
    "--device-w": "-dw",
    "--output-file": "-o",
    "--include-path": "-I",
    "--system-include": "-isystem",
    "--pre-include": "-include",
    "--compiler-bindir": "-ccbin",
    "--compiler-options": "-Xcompiler",
    "--options-file": "-optf",
    "--threads": "-t",
    "--verbose": "-v",
    "--keep": "-keep",
    "--keep-dir": "-keep-dir",
    "--objdir-as-tempdir": "-objtemp",
    "--save-temps": "-keep",
    "-save-temps": "-keep",
    "--clean-targets": "-clean",
    "--output-directory": "-odir",
    "--gpu-architecture": "-arch",
    "--gpu-code": "-code",
    "--generate-code": "-gencode",
    "--dlink-time-opt": "-dlto",
    "--preprocess": "-E",
    "--generate-dependencies": "-M",
    "--generate-nonsystem-dependencies": "-MM",
    **{f"--{name}": f"-{name}" for name in ("x", "ptx", "cubin", "optix-ir", "lib", "link")},
    **{f"--{name}": f"-{name}" for name in ("run", "dryrun")},
    "--generate-dependencies-with-compile": "-MD",
    "--generate-nonsystem-dependencies-with-compile": "-MMD",
    "--generate-dependency-targets": "-MP",
    "--dependency-output": "-MF",
    "--dependency-target-name": "-MT",
}
_NVCC_VALUED = pattern(
    r"-(o|odir|I|isystem|include|ccbin|optf|t|keep-dir|x|MF|MT|D|U|L|O|m|e|X\w+|std|arch|code|gencode"
    r"|rdc|dopt|cudart|cudadevrt|maxrregcount|ftz|prec-div|prec-sqrt|fmad|default-stream|Werror"
    r"|diag-\w+|split-compile(-extended)?|ftemplate-[\w-]+|compress-mode)"
    r"|--(std|\w+-macro|\w+-options|library-path|optimize|machine|entries"
    r"|relocatable-device-code|dopt|cudart|cudadevrt|maxrregcount|ftz|prec-div|prec-sqrt|fmad"
    r"|default-stream|Werror|diag-\w+|split-compile(-extended)?|ftemplate-[\w-]+|compress-mode)"
)
# These do something else than make one object, or read or write files that we would not see.
_GCC_REFUSED = pattern(
    r"-(E|S|M|MM|MG|H|P|C|CC|v|###|I-|time.*|wrapper|remap|traditional.*|aux-info|save-temps.*"
    r"|d[A-Za-z].*|gsplit-dwarf|coverage|Xassembler|Xpreprocessor|print-.*"
    r"|Wp,(?!(-[DU][^,]*,?)+$).*|Wa,(?!(--noexecstack,?|-m[^,]*,?)+$).*"
    r"|f(profile.*|auto-profile.*|test-coverage|branch-probabilities|plugin.*|dump.*|stack-usage"
    r"|callgraph-info.*|opt-info.*|module.*|deps.*|syntax-only|preprocessed|directives-only"
    r"|pch.*|time-report.*|mem-report.*|compare-debug.*|save-optimization-record"
    r"|diagnostics-(format|add-output|set-output).*|sanitize.*list.*))"
    r"|--(?!(param|sysroot|std)(=|$)).*"
)
_CLANG_LONG = pattern(
    r"--(offload-(?!device-only|host-only)|rocm-|hip-|gpu-|gcc-|driver-mode=|target=|cuda-gpu-arch="
    r"|amdgpu-target=|no-offload-|rtlib=|unwindlib=).*"
)
_NVCC_REFUSED = pattern(
    r"--?(E|M|MM|V|h|lib|link|cuda|cubin|fatbin|ptx|optix-ir|run.*"
    r"|dlink|device-link|dryrun|time|version|help"
    r"|odir|clean|fdevice-(syntax-only|time-trace)|pg|profile)"
)
_RESPONSE_WORD = pattern(r'(?:[^\s"]|"[^"]*")+')
_CMAKE_PROBE = pattern(r"CompilerId\.\w+$|/cmTC_\w+\.dir/")


class NotUnderstood(Exception):
    """The call goes to the real compiler as it is."""


class Option(NamedTuple):
    name: str
    value: str | None = None


class Call(NamedTuple):
    """Any call of a compiler."""

    family: str
    real: str
    name: str  # the compiler's argv[0]
    shim: list[str]  # the command that starts this shim again
    arguments: list[str]
    options: list[Option]
    expanded: bool  # `options` hold the response files and variables too
    probe: bool

    def with_options(self, options: list[Option]) -> "Call":
        """Also unsets the variables whose flags are among `options`."""
        if self.expanded and self.family == "nvcc":
            for name in FLAG_VARIABLES:
                os.environ.pop(name, None)
        return self._replace(arguments=spelled(options), options=options)


class Command(NamedTuple):
    """A call that makes one object from one source."""

    family: str  # "gcc", "nvcc" or "clang"
    options: tuple[Option, ...]  # those that can change the object
    source: str
    output: str
    depfile: str | None
    dep_targets: tuple[str, ...]
    phony_targets: bool
    threads: int
    probe: bool  # CMake is asking what the compiler can do


class CompileResult(NamedTuple):
    status: int
    stdout: str
    stderr: str
    content: bytes = b""
    files: Sequence[str] = ()  # those read, the source first
    repeatable: bool = True  # nothing but those files and the recipe went into it
    seconds: float = 0.0  # in the compiler
    # The object of the same "text", some stored "passes", or another interpreter's "kernels"
    shortcut: str = ""
    pruned: bool = False  # compiled without what it cannot reach of torch's headers
    passes: Sequence[str] = ()  # the entries that hold its device passes
    reused: Sequence[str] = ()  # the programs whose work came from those


def is_probe(arguments: Sequence[str]) -> bool:
    return any(_CMAKE_PROBE.search(argument) for argument in arguments)


def _words(text: str) -> list[str]:
    # The compilers differ in how they read escapes, and agree on plain double quotes.
    if "\\" in text or "'" in text or text.count('"') % 2:
        raise NotUnderstood
    return [word.replace('"', "") for word in _RESPONSE_WORD.findall(text)]


def _words_of_file(path: str, depth: int) -> list[str]:
    if depth > 8 or not os.path.isfile(path):
        raise NotUnderstood
    with open(path, encoding="utf-8", errors="surrogateescape") as stream:
        return _words(stream.read())


def gcc_options(arguments: Sequence[str], depth: int = 0) -> Iterator[Option]:
    """Options with their values, and inputs under the name ""."""
    rest = iter(arguments)
    for word in rest:
        if word.startswith("@"):
            yield from gcc_options(_words_of_file(word[1:], depth), depth + 1)
        elif word in _GCC_VALUED:
            yield Option(word, _value(rest))
        elif not word.startswith("-"):
            yield Option("", word)
        elif word != "-I-" and (name := next(filter(word.startswith, _GCC_VALUED[:-2]), None)):
            yield Option(name, word[len(name) :])
        else:
            yield Option(word)


def _nvcc_option(word: str, rest: Iterator[str]) -> Option:
    name, equals, value = word.partition("=")
    name = _NVCC_NAMES.get(name, name)
    if not word.startswith("-"):
        return Option("", word)
    if _NVCC_VALUED.fullmatch(name):
        return Option(name, value if equals else _value(rest))
    if joined := re.fullmatch(r"(-I|-t(?=\d+$))(.+)", word):
        return Option(*joined.groups())
    return Option(word if equals else name)


def _nvcc_options(arguments: Sequence[str], depth: int = 0) -> Iterator[Option]:
    rest = iter(arguments)
    for word in rest:
        option = _nvcc_option(word, rest)
        if option.name == "-optf":
            for path in (option.value or "").split(","):
                yield from _nvcc_options(_words_of_file(path, depth), depth + 1)
        elif word.startswith("@"):
            raise NotUnderstood
        else:
            yield option


def _value(rest: Iterator[str]) -> str:
    if (value := next(rest, None)) is None:
        raise NotUnderstood
    return value


def read_options(family: str, arguments: Sequence[str], env: Mapping[str, str]) -> list[Option]:
    if family != "nvcc":
        return list(gcc_options(arguments))
    before, after = (_words(env.get(name, "")) for name in FLAG_VARIABLES)
    return list(_nvcc_options([*before, *arguments, *after]))


def unexpanded_options(family: str, arguments: Sequence[str]) -> list[Option]:
    """Read a call that `read_options` refuses, leaving its response files unexpanded."""
    rest = iter(arguments)
    if family == "nvcc":
        with suppress(NotUnderstood):
            return [_nvcc_option(word, rest) for word in rest]
    return [Option(word) if word.startswith("-") else Option("", word) for word in arguments]


def sources_in(options: Sequence[Option]) -> list[str]:
    inputs = [value or "" for name, value in options if not name]
    return [path for path in inputs if path.endswith(ANY_SOURCE_SUFFIXES)]


def linked_in(options: Sequence[Option]) -> list[str]:
    return [value for name, value in options if not name and value and value.endswith((".o", ".a"))]


def is_relocatable(options: Sequence[Option]) -> bool:
    """Whether nvcc leaves the device code for a later link."""
    given = dict(options)
    by_value = "true" in (given.get("-rdc"), given.get("--relocatable-device-code"))
    return by_value or bool(given.keys() & {"-dc", "-dlto", "-ewp", "--extensible-whole-program"})


def spelled(options: Sequence[Option]) -> list[str]:
    return [word for name, value in options for word in (name or None, value) if word is not None]


def refuse_unknown_to_gcc(options: Sequence[Option]) -> None:
    if any(_GCC_REFUSED.fullmatch(name) for name, _ in options):
        raise NotUnderstood


def _refuse_other_work(family: str, options: Sequence[Option], probe: bool) -> None:
    names = {name for name, _ in options}
    languages = {value for name, value in options if name == "-x"}
    if family == "gcc":
        refuse_unknown_to_gcc(options)
    elif family == "clang":
        refuse_unknown_to_gcc(
            [option for option in options if not _CLANG_LONG.fullmatch(option.name)]
        )
    elif any(_NVCC_REFUSED.fullmatch(name.partition("=")[0]) for name in names):
        raise NotUnderstood
    if probe and any(re.match(r"-l(?!ineinfo)|--library", name) for name in names):
        raise NotUnderstood  # we do not track libraries
    if not languages <= {"c", "c++", "cu", "hip"}:
        raise NotUnderstood
    if not probe and (names & {"-v", "-keep"} or not names & COMPILE_ONLY):
        raise NotUnderstood


def _output(options: Sequence[Option], source: str) -> str:
    outputs = [value or "" for name, value in options if name == "-o"]
    links = not any(name in COMPILE_ONLY for name, _ in options)
    usual = "a.out" if links else os.path.splitext(os.path.basename(source))[0] + ".o"
    output = outputs[0] if outputs else usual
    irregular = os.path.islink(output) or (os.path.exists(output) and not os.path.isfile(output))
    if len(outputs) > 1 or irregular or output == "-":
        raise NotUnderstood
    if not os.path.isdir(os.path.dirname(output) or "."):
        raise NotUnderstood
    return output


def make_quoted(path: str) -> str:
    return re.sub(r"([ \t#])", r"\\\1", path).replace("$", "$$")


def read_command(family: str, options: Sequence[Option], probe: bool) -> Command:
    _refuse_other_work(family, options, probe)
    inputs = [value or "" for name, value in options if not name]
    last = dict(options)
    if len(inputs) != 1 or not os.path.isfile(source := inputs[0]):
        raise NotUnderstood
    # -x applies only to what follows it in GCC, and we move the source to the end.
    late = any(name == "-x" for name, _ in options[options.index(Option("", source)) :])
    if not (source.endswith(SOURCE_SUFFIXES) or "-x" in last) or (late and family != "nvcc"):
        raise NotUnderstood
    threads = last.get("-t", "1") or ""
    if not threads.isdecimal() or last.get("-MF") == "-":
        raise NotUnderstood
    output = _output(options, source)
    depfile = last.get("-MF") or os.path.splitext(output)[0] + ".d"
    targets = [
        make_quoted(value) if name == "-MQ" else value
        for name, value in options
        if name in ("-MT", "-MQ") and value
    ]
    ours = ("", "-o", "-MD", "-MMD", "-MF", "-MT", "-MQ", "-MP", "-t", "-keep", "-keep-dir")
    return Command(
        family=family,
        options=tuple(
            option for option in options if option.name not in (*ours, "-objtemp", "-pipe")
        ),
        source=source,
        output=output,
        depfile=depfile if "-MD" in last or "-MMD" in last else None,
        dep_targets=tuple(targets) or (make_quoted(output),),
        phony_targets="-MP" in last,
        threads=int(threads) or os.cpu_count() or 1,
        probe=probe,
    )
