"""Find an object by its preprocessed text, after a flag or a file has changed.

What only steers the preprocessor is left out of this key: macros, search paths and comments.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from manyforge.compilers import locks
from manyforge.compilers.cache import store
from manyforge.compilers.cache.describe import describe
from manyforge.compilers.cache.digests import digest_bytes, digest_of, read_bytes
from manyforge.compilers.cache.entries import Entries, Obtained
from manyforge.compilers.cache.inputs import GENERATED_INCLUDES, Uncacheable
from manyforge.compilers.cache.links import python_link
from manyforge.compilers.cache.memos import remembered
from manyforge.compilers.cache.passes import replayed
from manyforge.compilers.cache.recipe import Recipe, less_warnings, shell_words
from manyforge.compilers.cache.store import ObjectEntry
from manyforge.compilers.call_log import COMPILING, WAITING_FOR_JOB, note_doing
from manyforge.compilers.config import GCC_HEAP, Config
from manyforge.compilers.driver.command import (
    FOLDER_OPTIONS,
    PATH_OPTIONS,
    CompileResult,
    NotUnderstood,
    gcc_options,
    spelled,
)
from manyforge.compilers.driver.private_names import with_own_names
from manyforge.compilers.driver.steps import Runner, Steps, joined
from manyforge.compilers.patterns import pattern
from manyforge.compilers.sharing import ctext
from manyforge.compilers.sharing.independence import meets_new_declarations

# With these, macros, flags or any comment can get into the object or its warnings.
_SEES_MORE = pattern(r"-g(gdb)?3|-f(lto|record-gcc|sanitize).*|-W.*implicit-fallthrough=1")
# These define macros in a compile, but not under `-E`.
_CHANGES_MACROS = pattern(rb"#pragma\s+GCC\s+(?:target|optimize)")
_PREPROCESSORS_OWN = ("-D", "-U", *PATH_OPTIONS)
_NO_FLAG = pattern(rf"\.cudafe1\.cpp$|{GCC_HEAP}")  # the host's source, and our own tuning
_MOST_OTHER_TEXTS = 8


def reads_only_its_text(recipe: Recipe) -> bool:
    return not any(map(_SEES_MORE.fullmatch, recipe.host_steps[0]))


def _after_preprocessing(step: Sequence[str]) -> Iterator[str]:
    words = iter(step)
    for word in words:
        if word in _PREPROCESSORS_OWN:
            next(words, None)
        else:
            yield word


def hides_branches(text: bytes) -> bool:
    """GCC's headers of intrinsics undo their pragmas before they end."""
    stretches = ctext.stretches(text) if _CHANGES_MACROS.search(text) else ()
    return any(
        _CHANGES_MACROS.search(part) and not re.search(r"/gcc/[^/]+/[\d.]+/include/", chain[-1])
        for chain, part in stretches
    )


@remembered
def _digest_of_layout(text: bytes) -> str:
    return digest_bytes(ctext.layout(text))


def _layout_digest(path: str) -> str:
    """Nobody edits a comment in one of torch's thousands of headers, so those count as they are."""
    return (digest_bytes if "/torch/include/" in path else _digest_of_layout)(read_bytes(path))


def _read_only_the_text(steps: Steps) -> bool:
    """Not so for source lines in the PTX, and not known for other code than PTX and cubins."""
    code = {path for pass_ in steps.devices for path in pass_.code}
    return code.issuperset(steps.packed) and all(
        "".join(pass_.code[:1]).endswith(".ptx") and "-show-src" not in pass_.translate[0]
        for pass_ in steps.devices
    )


class TextSearch:
    """For one compile, whose scratch folder the caller holds. Make it before anything is read."""

    def __init__(self, config: Config, recipe: Recipe, until_stored: ExitStack) -> None:
        self._config = config
        self._recipe = recipe
        self._until_stored = until_stored
        self._entries = Entries(config, recipe.key)
        self._texts: list[bytes] = []
        self._is_possible = reads_only_its_text(recipe)
        self.changes = recipe.watch()
        self.key = ""  # empty where the text is not all that the compiler reads
        self.found: Obtained | None = None

    def find_for_gcc(self, text: bytes, read: CompileResult) -> Obtained | None:
        """GCC may compile the files and not this text, so the layout of their code counts too."""
        self.give_up()
        if not self._is_possible:
            return None
        self._texts = [text]
        with suppress(OSError):
            layouts = [_layout_digest(path) for path in read.files]
            self.key = self._key([], read.stderr, [self._recipe.placeless_digest(text), *layouts])
        return self._find(read.files, lambda: None) if self.key else None

    def find_for_nvcc(
        self, steps: Steps, read: CompileResult, digests: Iterable[str]
    ) -> Obtained | None:
        """`read` is what came of preprocessing every pass, and `digests` are of their texts."""
        self.give_up()
        if not (self._is_possible and _read_only_the_text(steps)):
            return None
        fatbinary, host = steps.joining
        lines = [line for pass_ in steps.passes for line in pass_.translate]
        try:
            lines += [fatbinary, *self._host_compile(host)]
        except NotUnderstood:
            return None

        key_of = partial(self._key, lines, read.stdout + read.stderr)

        def under(python_include: str) -> str:
            texts = self._texts_under(python_include, steps)
            return key_of(map(self._recipe.placeless_digest, texts))

        self.key = key_of(digests)
        return self._find(read.files, lambda: self._of_other_interpreter(read.files, under))

    def give_up(self) -> None:
        self.key = ""
        self._until_stored.close()

    def described(self, result: CompileResult, *, is_stored: bool = False) -> Obtained:
        """With its entry, if it can have one."""
        # No entry whose line table holds times has a text key.
        recipe = self._recipe._replace(line_info=False) if is_stored else self._recipe
        if not result.status:
            with suppress(Uncacheable, NotUnderstood, OSError):
                entry = describe(
                    self._config, recipe, result, changes=self.changes, passes=self._texts
                )
                if not (entry.inputs.times or self._names_scratch(result.content)):
                    entry = entry._replace(text_key=self.key)
                return Obtained(result._replace(files=list(entry.inputs.files)), entry)
        return Obtained(result)

    def _names_scratch(self, content: bytes) -> bool:
        """The object may hold its device code compressed."""
        recipe = self._recipe
        names = (name for name in os.listdir(recipe.scratch) if name.endswith((".ptx", ".cubin")))
        code = (read_bytes(f"{recipe.scratch}/{name}") for name in names)
        return recipe.is_named_in(content) or any(map(recipe.is_named_in, code))

    def _key(self, lines: Sequence[str], messages: str, digests: Iterable[str]) -> str:
        recipe = self._recipe
        words = [word for step in recipe.host_steps for word in _after_preprocessing(step)]
        steps = recipe.placeless_digest(os.fsencode("\0".join([recipe.tools, *words, *lines])))
        read = digest_of(recipe.placeless_digest(os.fsencode(messages)), *digests)
        return f"{steps}/{read[:32]}"

    def _host_compile(self, line: str) -> list[str]:
        """Its flags, with the headers that nvcc's generated code includes for its search path."""
        program, *words = less_warnings(shell_words(line))
        options = [
            option
            for option in gcc_options(words)
            if option.name not in ("-o", "-c") and not _NO_FLAG.search("".join(spelled([option])))
        ]
        source = f"{self._recipe.scratch}/generated.cpp"
        with open(source, "w") as stream:
            stream.write("#define __CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__\n")
            stream.writelines(f'#include "{name}"\n' for name in GENERATED_INCLUDES)
        done = self._recipe.host.run([*spelled(options), "-w", "-E", "-dD", source])
        if done.returncode:
            raise NotUnderstood
        flags = spelled([option for option in options if option.name not in FOLDER_OPTIONS])
        return [program, *flags, os.fsdecode(done.stdout)]

    def _find(self, files: Sequence[str], other: Callable[[], Obtained | None]) -> Obtained | None:
        """Jobs with other flags may be at the same text, so one compiles while the others wait."""
        config = self._config
        self.found = self._hit(self._entry(self.key), files) or other()
        if self.found:
            return self.found
        lock = f"{config.cache}/making/{digest_of(self.key, config.namespace)}"
        if (handle := locks.try_lock(lock)) is None:
            note_doing(config.work, WAITING_FOR_JOB)
            with locks.holding(lock):  # only once, since that compile may leave no entry
                note_doing(config.work, COMPILING)
        else:
            self._until_stored.callback(os.close, handle)
        self.found = self._hit(self._entry(self.key), files)
        return self.found

    def _entry(self, key: str) -> ObjectEntry | None:
        name = store.named_by_text(self._config.cache, key)
        entry = self._entries.named(name) if name else None
        return entry if entry and entry.text_key == key else None

    def _hit(self, entry: ObjectEntry | None, files: Sequence[str]) -> Obtained | None:
        """What could not be stored is compiled: `-E` is blind to a precompiled header, for one."""
        if not (entry and (result := replayed(self._entries, entry, self._recipe))):
            return None
        content = with_own_names(self._recipe, result.content)
        result = result._replace(content=content, files=files, shortcut="text")
        ours = self.described(result, is_stored=True)
        if ours.entry is None:
            return None
        return Obtained(ours.result, ours.entry._replace(interpreter=entry.interpreter), True)

    def _of_other_interpreter(
        self, files: Sequence[str], key_under: Callable[[str], str]
    ) -> Obtained | None:
        """Of the interpreters that share an object, only one has left the key of its text.

        The object is that one's still if its headers give that text again. It is ours on the terms
        of any sharing.
        """
        config, ours = self._config, None
        for key in store.texts_beside(config.cache, self.key)[:_MOST_OTHER_TEXTS]:
            if not ((entry := self._entry(key)) and (theirs := entry.independence)):
                continue
            is_same_kind = entry.interpreter.endswith("t") == config.interpreter.endswith("t")
            is_other = entry.python_include != config.python_include
            if not (is_same_kind and is_other and os.path.isdir(entry.python_include)):
                continue
            if (ours and ours.text != theirs.text) or not (hit := self._hit(entry, files)):
                continue
            if not (hit.entry and (ours := hit.entry.independence) and ours.outline):
                return None
            is_shared = ours.text == theirs.text and theirs.outline
            if is_shared and not meets_new_declarations(theirs, ours.outline):
                with suppress(NotUnderstood):
                    if key_under(entry.python_include) == key:
                        return hit._replace(shared_because="the same text")
        return None

    def _texts_under(self, python_include: str, steps: Steps) -> Iterator[bytes]:
        """Each pass's text, as another interpreter's job would get it. Raises `NotUnderstood`."""
        ours, theirs = python_link(self._config), f"{self._recipe.scratch}/python"
        with suppress(FileNotFoundError):
            os.unlink(theirs)
        os.symlink(python_include, theirs)
        lines = [
            pass_.preprocess.replace(ours, theirs).replace(pass_.text, f"{pass_.text}.other")
            for pass_ in steps.passes
        ]
        if joined(Runner(self._config, steps.env).each(lines)).status:
            raise NotUnderstood
        for pass_ in steps.passes:
            yield read_bytes(f"{pass_.text}.other").replace(os.fsencode(theirs), os.fsencode(ours))
