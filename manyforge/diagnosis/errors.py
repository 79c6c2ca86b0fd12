"""Which lines of a log are errors, and how sure it is that they ended the build."""

import re
from dataclasses import dataclass
from enum import IntEnum


class Weight(IntEnum):
    CONSEQUENCE = 1  # a tool reporting that another tool failed
    LIKELY = 2  # may have been caught or ignored, so a later one takes its place
    CERTAIN = 3


@dataclass(frozen=True)
class Kind:
    weight: Weight
    before: int  # lines of context
    after: int
    indented: bool = False  # the message goes on for as long as lines are indented or blank
    compiler: bool = False  # of the lines around it, only the compiler's own are kept


_COMPILER = Kind(Weight.CERTAIN, before=4, after=6, compiler=True)
_CMAKE = Kind(Weight.CERTAIN, before=0, after=14, indented=True)
_CMAKE_LIST = Kind(Weight.CERTAIN, before=0, after=5)  # its lines are not indented
_TOOL = Kind(Weight.CERTAIN, before=2, after=4)
_INSTALLER = Kind(Weight.CERTAIN, before=3, after=8)
_SCRIPT = Kind(Weight.LIKELY, before=2, after=6)

OUT_OF_MEMORY = re.compile(
    r"Killed signal terminated program|internal compiler error: Killed|virtual memory exhausted"
    r"|^\s*\S+: out of memory allocating|[Cc]atastrophic error: out of memory"
    r"|died due to signal 9|terminated with signal 9|LLVM ERROR: out of memory"
    r"|^\s*Killed\s*$|: (line )?\d+: +(\d+ )?Killed\b|\] (Killed|Error 137)$|\[code=137\]"
    r"|failed with exit (code|status) (-9|137)\b|died with <Signals\.SIGKILL"
    r"|ptxas fatal +: Memory allocation failure|: memory exhausted$"
    r"|fatal error C10(02|60|76)\b|The paging file is too small"
    r"|^\s*MemoryError\b|\[Errno 12\] Cannot allocate memory"
)
DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded")

_KINDS = (
    (_CMAKE_LIST, r"CMake Error: The following variables are used"),
    (_CMAKE, r"CMake Error\b"),
    (_CMAKE, r"configuration error: "),  # setuptools, before a traceback that says less
    (_COMPILER, r"\S.*?:\d+(:\d+)?: ((fatal |internal compiler )?error|Error): "),
    (_COMPILER, r"\S.*?\(\d+\): (catastrophic |internal )?error( #[\w-]+)?: "),
    (_COMPILER, r"\S.*?: (fatal |Command line )?error (C|D|LNK|MSB)\d{4}( ?:|$)"),
    (_COMPILER, r"(nvcc|ptxas|nvlink|fatbinary)\b[^:]*?\b(fatal|error) +: "),
    (_COMPILER, r"\S*(gcc|[gc]\+\+|cc|cc1|cc1plus|clang|lto1|as)(-\d+)?: (fatal )?error: "),
    (_COMPILER, r"<command-line>: (fatal )?error: "),
    (_COMPILER, r"\S.*: (undefined reference to|multiple definition of) [`'\u2018]"),
    (_COMPILER, r"\S*\b(ld(\.\w+)?|mold): (cannot find|error:|final link failed|unrecognized)"),
    (_COMPILER, r"\S*\bld(\.\w+)?: .*(can not be used when making|file format not recognized)"),
    (_COMPILER, r"\S.*: relocation truncated to fit"),
    (_TOOL, r"\S*meson\.(build|options):\d+:\d+: ERROR: "),
    (_TOOL, r"\S*link: (extra|missing) operand"),
    (_TOOL, r"ninja: (error|fatal): "),
    (_TOOL, r"\S*make(\[\d+\])?: \*\*\* No rule to make target"),
    (
        _INSTALLER,
        r"(\u00d7|error:) (No solution found|Failed to (fetch|download)[: ](?!and build))",
    ),
    (_INSTALLER, r"ERROR: (Could not (find a version|install packages)|Cannot install )"),
    (_SCRIPT, r"\S.*: (command not found|unbound variable|syntax error\b.*)$"),
    (_SCRIPT, r"\S+: (line )?\d+: .*: (not found|No such file or directory|Permission denied)$"),
    (_SCRIPT, r"\S*make(\[\d+\])?: \S+: (No such file or directory|Command not found)$"),
    (_SCRIPT, r"error in \S+ setup command: "),
    (_SCRIPT, r"(curl: \(\d+\)|fatal: unable to access) "),
    (_SCRIPT, r"(\S+: )?(error|ERROR): (?!pip's dependency resolver)"),
)
_ERRORS = tuple((kind, re.compile(pattern)) for kind, pattern in _KINDS)

_ERROR_WORD = re.compile(r"rror\b(?<!-Werror)(?![./_-])")
_QUOTED_SOURCE = re.compile(r"\d* *\| ")
# What only repeats that something further up failed.
_CONSEQUENCE = re.compile(
    r"CalledProcessError|returned (non-zero exit status|\d+ exit status)|Error compiling objects"
    r"|command .* failed|subprocess-exited-with-error|metadata-generation-failed"
    r"|Failed (building|to build)|BuildBackendException|Backend subprocess exited|SystemExit"
    r"|CompileError|LinkError|DistutilsExecError|The build backend returned an error"
)
# Files that build tools compile only to learn whether they can.
_PROBE = re.compile(
    r"CMakeTmp|CMakeScratch|cmTC_|\bconftest\.c|meson-private/tmp|\bflagcheck\.c"
    r"|\btmp\w{8}\.c(pp|xx|c|u)?\b|/tmp\w{8}/\w*(test|check)\w*\.c"
)


def kind_of(line: str, previous: str) -> Kind | None:
    if not _may_matter(line):
        return None
    text = line.strip()
    if ": warning" in text or ": note: " in text or _QUOTED_SOURCE.match(text):
        return None
    if OUT_OF_MEMORY.search(text) or DISK_FULL.search(text):
        return _TOOL
    kind = next((kind for kind, pattern in _ERRORS if pattern.match(text)), None)
    if kind is None or is_consequence(text):
        return None
    if kind is _COMPILER and _is_probe(text, previous):
        return None
    return kind


def is_consequence(line: str) -> bool:
    return _CONSEQUENCE.search(line) is not None


def _may_matter(line: str) -> bool:
    """A test that every error passes and little else does, many times quicker than a pattern."""
    return (
        ("rror" in line and _ERROR_WORD.search(line) is not None)
        or "ERROR" in line
        or "fatal" in line
        or "not found" in line
        or "No s" in line
        or "No rule" in line
        or "Killed" in line
        or "memory" in line
        or "signal 9" in line
        or "code=137" in line
        or "with exit" in line
        or "undefined ref" in line
        or "multiple def" in line
        or "truncated" in line
        or "ld: " in line
        or "Failed to " in line
        or "denied" in line
        or "quota" in line
        or "unbound" in line
        or "curl:" in line
        or " operand" in line
    )


def _is_probe(text: str, previous: str) -> bool:
    """The driver's and the linker's errors name no source; the command before them does."""
    return bool(
        _PROBE.search(text) or (not re.search(r"\d\)?: ", text) and _PROBE.search(previous))
    )
