"""A CMake project's commands, each with the conditions that it stands under."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from manyforge.project.fact import Fact, TextFile, read_text
from manyforge.project.gaps import note_gap

MOST_FILES = 300
_LONGEST_CHAIN = 50
Words = tuple[str, ...]

_TOKEN = re.compile(
    r'#\[\[.*?\]\]|#[^\n]*|\[\[.*?\]\]|"(?:\\.|[^"\\])*"|[()]|[^\s()"#]+', re.DOTALL
)
_TRUE = ("ON", "TRUE", "YES", "Y", "1")
_FALSE = ("OFF", "FALSE", "NO", "N", "0", "")
_USUAL_SWITCH = re.compile(r"(?!CMAKE_|HAVE_|HAS_)(\w+_)?(USE|WITH|ENABLE|BUILD)_(CUDA|GPU)", re.I)


@dataclass(frozen=True)
class CMakeCall:
    name: str
    words: Words
    conditions: tuple[Words, ...]
    place: Fact[None]
    paths: Words  # of its words that could be paths from the project's root


@dataclass(frozen=True)
class Define:
    """`-DNAME=VALUE`."""

    name: str
    value: str


def is_true(word: str) -> bool:
    return word.upper() in _TRUE


def read_commands(tree: Path, folder: str) -> list[CMakeCall]:
    """Read the folder's CMakeLists.txt, and the files that it includes by a literal path."""
    walk = _Walk(tree, folder)
    walk.read(posixpath.normpath(f"{folder}/CMakeLists.txt"), folder, ())
    return walk.commands


class _Walk:
    def __init__(self, tree: Path, top: str) -> None:
        self.commands: list[CMakeCall] = []
        self._tree = tree
        self._read: set[str] = set()
        # Paths from the tree begin with "/" here, to tell them from relative ones.
        self._variables = {"CMAKE_SOURCE_DIR": f"/{top}", "PROJECT_SOURCE_DIR": f"/{top}"}

    def read(self, name: str, folder: str, outer: tuple[Words, ...]) -> None:
        if name in self._read or len(self._read) > MOST_FILES:
            return
        if not (file := read_text(self._tree, name)).text:
            return
        self._read.add(name)
        if len(self._read) > MOST_FILES:
            note_gap(name, f"is past the first {MOST_FILES} files of CMake")
            return
        own = {
            "CMAKE_CURRENT_SOURCE_DIR": f"/{folder}",
            "CMAKE_CURRENT_LIST_DIR": f"/{posixpath.dirname(name) or '.'}",
        }
        inner: list[Words] = []
        for command, words, place in _parse(file):
            if command in ("elseif", "else", "endif"):
                del inner[-1:]
            if command in ("if", "elseif", "else"):
                inner.append(() if command == "else" else words)
            expanded = [self._expanded(word, own) for word in words]
            paths = tuple(_from_root(word, folder) for word in expanded)
            conditions = (*outer, *inner)
            self.commands.append(CMakeCall(command, words, conditions, place, paths))
            if command == "set" and len(words) > 1:
                self._variables[words[0]] = expanded[1]
            elif command == "project":
                self._variables["PROJECT_SOURCE_DIR"] = f"/{folder}"
            elif command == "add_subdirectory" and paths:
                self.read(posixpath.normpath(f"{paths[0]}/CMakeLists.txt"), paths[0], conditions)
            elif command == "include" and paths:
                module = posixpath.normpath(f"{folder}/cmake/{words[0]}.cmake")
                self.read(paths[0] if paths[0].endswith(".cmake") else module, folder, conditions)

    def _expanded(self, word: str, own: Mapping[str, str]) -> str:
        def value(found: re.Match[str]) -> str:
            return own.get(found[1]) or self._variables.get(found[1], found[0])

        return re.sub(r"\$\{(\w+)\}", value, word)[:1000]


def _from_root(word: str, folder: str) -> str:
    return posixpath.normpath(word.lstrip("/") if word.startswith("/") else f"{folder}/{word}")


def _parse(file: TextFile) -> Iterator[tuple[str, Words, Fact[None]]]:
    name, start, depth = "", 0, 0
    line, counted = 1, 0
    words: list[str] = []
    for token in _TOKEN.finditer(file.text):
        text = token[0]
        depth += (text == "(") - (text == ")" and depth > 0)
        if text == ")" and not depth:
            line, counted = line + file.text.count("\n", counted, start), start
            yield name, tuple(words), Fact(None, file.name, line)
            words = []
        elif text in "()" or text.startswith("#"):
            continue
        elif depth:
            words.append(text.strip('"'))
        else:
            name, start = text.lower(), token.start()


class CMakeOptions:
    """Tells which commands a default leaves out."""

    def __init__(self, commands: list[CMakeCall], defined: Mapping[str, str | None]) -> None:
        """`defined` has what the build passes to CMake; None is a value that is not known."""
        self._defined = defined
        self.defaults: dict[str, Fact[str]] = {}
        self._settings: dict[str, list[CMakeCall]] = {}  # that may turn a variable on
        for command in filter(lambda call: call.words, commands):
            name, *rest = command.words
            is_cached = command.name == "set" and "CACHE" in rest and "FORCE" not in rest
            if command.name.endswith("option"):
                value = next(filter(is_true, rest), [*rest, "", ""][1])
            elif command.name == "set" and rest:
                value = rest[0]
            else:
                continue
            if name not in self.defaults and (is_cached or command.name != "set"):
                self.defaults[name] = command.place.showing(value)
            elif value.upper() not in _FALSE:
                self._settings.setdefault(name, []).append(command)
        self._known: dict[str, Fact[Define] | None] = {}
        self._depth = 0

    def leaving_out(self, command: CMakeCall) -> Fact[Define] | None:
        """What must be defined for CMake to reach `command`, if anything is known to be."""
        for condition in command.conditions:
            either = [self._for_all(terms, command) for terms in " ".join(condition).split(" OR ")]
            if all(either):
                return either[0]
        return None

    def _for_all(self, terms: str, command: CMakeCall) -> Fact[Define] | None:
        for term in re.sub(r"\$\{(\w+)\}", r"\1", terms).split(" AND "):
            match term.split():
                case [name] if found := self.to_turn_on(name, command.place):
                    return found
                case [name, "STREQUAL" | "MATCHES", value] if found := self._choice(name, value):
                    return found
        return None

    def _choice(self, name: str, value: str) -> Fact[Define] | None:
        default = self.defaults.get(name)
        if default is None or name in self._settings or value.lower() not in ("cuda", "gpu"):
            return None
        actual = self._defined.get(name, default.value)
        if actual is None or "$" in actual or actual.lower() in (value.lower(), "auto", ""):
            return None
        return default.showing(Define(name, value))

    def to_turn_on(self, name: str, used: Fact[object]) -> Fact[Define] | None:
        """The definition that would turn the variable on; None unless it is known to be off."""
        if name not in self._known and self._depth >= _LONGEST_CHAIN:
            note_gap(used.file, f"has a chain of over {_LONGEST_CHAIN} options")
            return None
        if name not in self._known:
            self._known[name] = None  # for variables that depend on each other
            self._depth += 1
            self._known[name] = self._cause(name, used)
            self._depth -= 1
        return self._known[name]

    def _cause(self, name: str, used: Fact[object]) -> Fact[Define] | None:
        default = self.defaults.get(name)
        actual = self._defined.get(name, default.value if default else "")
        causes = [self.leaving_out(setter) for setter in self._settings.get(name, ())]
        if actual is None or actual.upper() not in _FALSE or not all(causes):
            return None
        if default or (not causes and _USUAL_SWITCH.fullmatch(name)):
            return (default or used).showing(Define(name, "ON"))
        return next(iter(causes), None)
