"""Following a job's log as it is written, in bounded memory."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from textwrap import dedent

from manyforge.diagnosis import errors
from manyforge.diagnosis.cures import cure_for
from manyforge.diagnosis.errors import Kind, Weight
from manyforge.diagnosis.missing import hidden_module, linkable_boost
from manyforge.model.job import BuildSpec
from manyforge.model.results import Failure

TAIL_LINES = 20
_KEPT_WIDTH = 2000
_SHOWN_WIDTH = 400
_LONGEST_MESSAGE = 200  # lines searched for a cure; CMake quotes whole compiler runs
_SURVIVED_AFTER = 300  # lines: a build that goes on for so long did not end at a likely error
_TRACEBACK_LINES = 8
_TRACEBACK = "Traceback (most recent call last):"
_CHAINED = re.compile(r"During handling of the above|The above exception was the direct cause")
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\]8;[^\x07\x1b]*(\x07|\x1b\\)")
# Context that belongs to a compiler's error, unlike the command line before it.
_LEADS_UP = re.compile(
    r"In file included from|^\s+from |: (In|in|At) |required (from|by)|inlined from|^FAILED: "
)
_BOOST_TOO_NEW = re.compile(r"/packages/lib/libboost_\S+ needs (GLIBCXX|CXXABI)_")  # of the repair
_FOLLOWS_ON = re.compile(r"^\s|^$|: note: |\berror *: |undefined reference|first defined here")


@dataclass
class _Error:
    kind: Kind
    lines: list[str]
    shown: int  # how many of the lines go into the excerpt
    indent: int = 0
    quoted: list[str] = field(default_factory=list)  # an error further down in a long message
    exception: list[str] = field(default_factory=list)  # the first of a chain of tracebacks


class LogReader:
    """Keeps a log's first real error, and its tail in case there is none."""

    def __init__(self, build: BuildSpec) -> None:
        self._build = build
        self._tail: deque[str] = deque(maxlen=TAIL_LINES)
        self._error: _Error | None = None
        self._reading = False  # the error's message has not ended yet
        self._traceback_indent: int | None = None
        self._chained = False
        self._lines_since_error = 0

    def feed(self, line: str) -> None:
        if len(line) > _KEPT_WIDTH:
            line = f"{line[: _KEPT_WIDTH // 2]} ... {line[-_KEPT_WIDTH // 2 :]}"
        if "\x1b" in line:
            line = _COLOUR.sub("", line)
        if self._traceback_indent is not None:
            self._follow_traceback(line)
        elif not (self._reading and self._extend(line)):
            if _TRACEBACK in line:
                self._traceback_indent = _indent(line)
                self._chained = any(map(_CHAINED.search, list(self._tail)[-2:]))
            elif line.startswith("Successfully built "):
                self._error = None  # the build ended well, so its errors were survived
            elif not self._settled:
                self._consider(line)
        self._lines_since_error = 0 if self._reading else self._lines_since_error + 1
        self._tail.append(line)

    @property
    def out_of_memory(self) -> bool:
        """Whether a retry with fewer compilers may help. After a true error it would not."""
        return any(map(errors.OUT_OF_MEMORY.search, self._evidence()[0]))

    def failure(
        self, cause: str, next_step: str = "", missing_modules: Sequence[str] = ()
    ) -> Failure:
        """`missing_modules` are those that the project's scripts could not import."""
        lines, shown = self._evidence()
        excerpt = dedent("\n".join(map(_shortened, shown))).strip("\n")
        cure = cure_for(lines, self._build)
        if _BOOST_TOO_NEW.search(cause):
            cure = linkable_boost(self._build)
        if cure is None and not self._settled:
            cure = hidden_module("\n".join(lines), missing_modules, self._build)
        return Failure(cause=cause, next_step=cure or next_step, excerpt=excerpt)

    @property
    def _settled(self) -> bool:
        return self._error is not None and self._error.kind.weight is Weight.CERTAIN

    def _evidence(self) -> tuple[list[str], list[str]]:
        """The lines that tell what went wrong, and those of them to show."""
        error = self._error
        recent = self._lines_since_error <= _SURVIVED_AFTER
        if error and (self._settled or (recent and error.kind.weight is Weight.LIKELY)):
            return error.lines, error.lines[: error.shown] + error.quoted
        return list(self._tail), list(self._tail)

    def _consider(self, line: str) -> None:
        kind = errors.kind_of(line, self._tail[-1] if self._tail else "")
        if kind is None or not self._gives_way_to(kind.weight):
            return
        before = list(self._tail)[-kind.before :] if kind.before else []
        if kind.compiler:
            before = [earlier for earlier in before if _LEADS_UP.search(earlier)]
        self._error = _Error(kind, [*before, line], len(before) + 1 + kind.after, _indent(line))
        self._reading = True

    def _extend(self, line: str) -> bool:
        """Add a line to the error's message. False if it must also be read in its own right."""
        error = self._error
        assert error
        longest = _LONGEST_MESSAGE if error.kind.indented else error.shown
        ended = error.kind.indented and line.strip() and _indent(line) <= error.indent
        ended = ended or (error.kind.compiler and not _FOLLOWS_ON.search(line))
        if ended or len(error.lines) >= longest or _TRACEBACK in line:
            self._reading = False
            return False
        inner = errors.kind_of(line, "")
        if inner and inner.weight > error.kind.weight:
            self._reading = False
            return False
        if line.strip() or not error.kind.indented:
            if inner and len(error.lines) >= error.shown and not error.quoted:
                error.quoted = ["  ...", line]
            error.lines.append(line)
        return True

    def _follow_traceback(self, line: str) -> None:
        """The first line that is not indented names the exception."""
        assert self._traceback_indent is not None
        if not line.strip() or _indent(line) > self._traceback_indent:
            return
        self._traceback_indent = None
        weight = Weight.CONSEQUENCE if errors.is_consequence(line) else Weight.LIKELY
        if not self._gives_way_to(weight):
            return
        frames = list(self._tail)[-_TRACEBACK_LINES:]
        starts = [i for i, frame in enumerate(frames) if _TRACEBACK in frame]
        starts = starts or [i for i, frame in enumerate(frames) if 'File "' in frame][:1]
        lines = [*frames[starts[-1] if starts else 0 :], line]
        if self._chained and self._error and self._error.exception:
            lines = [*self._error.exception, "", *lines]
        kind = Kind(weight, before=0, after=3)
        exception = (self._error.exception if self._chained and self._error else []) or lines[-3:]
        self._error = _Error(kind, lines, len(lines) + kind.after, exception=exception)
        self._reading = True

    def _gives_way_to(self, weight: Weight) -> bool:
        return self._error is None or (not self._settled and weight >= self._error.kind.weight)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _shortened(line: str) -> str:
    half = _SHOWN_WIDTH // 2
    return line.rstrip() if len(line) <= _SHOWN_WIDTH else f"{line[:half]} ... {line[-half:]}"
