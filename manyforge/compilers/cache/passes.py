"""nvcc's device passes, each looked up by its own input: cicc by its text, ptxas by its PTX.

The PTX is large, so cicc's entry holds only its digest, which leads to the entry of ptxas. That one
holds the code that goes into the object.
"""

import io
import os
import re
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress

from manyforge.compilers.cache import store
from manyforge.compilers.cache.describe import refuse_secrets
from manyforge.compilers.cache.digests import digest_bytes, digest_of, file_digest, read_bytes
from manyforge.compilers.cache.entries import Entries
from manyforge.compilers.cache.inputs import NO_INPUTS, Uncacheable, dated_files
from manyforge.compilers.cache.recipe import Recipe
from manyforge.compilers.cache.store import Damaged, ObjectEntry
from manyforge.compilers.call_log import note
from manyforge.compilers.config import Config
from manyforge.compilers.driver.command import CompileResult
from manyforge.compilers.driver.steps import Pass, Runner, Steps, joined
from manyforge.compilers.patterns import pattern

_SCRATCH = b"\0scratch\0"  # the host's stub names itself in a line marker
_ENDS_IN_PROCESS_ID = pattern(rb"_[0-9a-f]{8}_\d+\s*$")


def is_named_by_process(module_id: str) -> bool:
    return bool(_ENDS_IN_PROCESS_ID.search(read_bytes(module_id)))


def pack(files: Mapping[str, bytes]) -> bytes:
    import tarfile  # late, since a hit needs none

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path, content in files.items():
            member = tarfile.TarInfo(os.path.basename(path))
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def unpack(content: bytes, paths: Sequence[str]) -> None:
    import tarfile

    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        for path in paths:
            if (member := archive.extractfile(os.path.basename(path))) is None:
                raise Damaged
            with open(path, "wb") as stream:
                stream.write(member.read())


def _quoted(files: Sequence[str], messages: str) -> list[str]:
    return [path for path in files if path in messages]


def replayed(entries: Entries, entry: ObjectEntry, recipe: Recipe) -> CompileResult | None:
    """An entry's result under other flags. None if a file that its messages quote has changed."""
    files = entry.inputs.files
    quoted = _quoted(list(files), entry.stdout + entry.stderr)
    if any(file_digest(path) != files[path] for path in quoted) or not (hit := entries.hit(entry)):
        return None
    scratch = re.compile(re.escape(os.path.dirname(recipe.scratch)) + r"/[0-9a-f]{20}")
    stdout, stderr = (recipe.scratch.join(scratch.split(text)) for text in hit.result[1:3])
    return hit.result._replace(stdout=stdout, stderr=stderr)


class DevicePasses:
    def __init__(
        self,
        config: Config,
        recipe: Recipe,
        steps: Steps,
        runner: Runner,
        files: Sequence[str] | None,
    ) -> None:
        """`files` are all that the compile reads. With None, every pass is run and none stored."""
        self._config = config
        self._recipe = recipe
        self._packed = steps.packed
        self._runner = runner
        self._files = files or ()
        self._uses_cache = files is not None and not self._holds_secret(b"", files)

    def translate(self, pass_: Pass, text_digest: str) -> CompileResult:
        """Leave the products of a preprocessed pass in the scratch folder."""
        if not self._uses_cache:
            return self._runner.in_turn(pass_.translate)
        cicc, record = pass_.translate[:1], f"{pass_.code[0]}.digest"
        key = self._key(cicc, text_digest)
        scratch = os.fsencode(self._recipe.scratch)
        front = self._take(key, [*pass_.for_host, record], "cicc")
        if front and (back := self._take_code(pass_, read_bytes(record))):
            for path in pass_.for_host:
                text = read_bytes(path).replace(_SCRATCH, scratch)
                with open(path, "wb") as stream:
                    stream.write(text)
            return joined([front, back])
        front = self._runner.in_turn(cicc)
        if self._runner.has_failed:
            return front
        ptx = read_bytes(pass_.code[0])
        if self._recipe.is_named_in(ptx) or is_named_by_process(pass_.module_id):
            return joined([front, self._runner.in_turn(pass_.translate[1:])])
        digest = digest_bytes(ptx).encode()
        del ptx
        made = {path: read_bytes(path).replace(scratch, _SCRATCH) for path in pass_.for_host}
        front = self._keep(key, front, made | {record: digest})
        return joined([front, self._take_code(pass_, digest) or self._assemble(pass_, digest)])

    def _take_code(self, pass_: Pass, ptx_digest: bytes) -> CompileResult | None:
        return self._take(self._code_key(pass_, ptx_digest), pass_.code, "ptxas")

    def _assemble(self, pass_: Pass, ptx_digest: bytes) -> CompileResult:
        result = self._runner.in_turn(pass_.translate[1:])
        if self._runner.has_failed or dated_files(read_bytes(pass_.code[0])):
            return result
        code = {path: read_bytes(path) if path in self._packed else b"" for path in pass_.code}
        return self._keep(self._code_key(pass_, ptx_digest), result, code)

    def _code_key(self, pass_: Pass, ptx_digest: bytes) -> str:
        packed = [path for path in pass_.code if path in self._packed]
        return self._key([*pass_.translate[1:], *packed], ptx_digest.decode())

    def _key(self, lines: Sequence[str], input_digest: str) -> str:
        steps = self._recipe.placeless_digest(os.fsencode("\n".join(lines)))
        return digest_of(self._recipe.tools, steps, input_digest)

    def _take(self, key: str, products: Sequence[str], program: str) -> CompileResult | None:
        entries = Entries(self._config, key)
        for entry in entries.unseen():
            if result := replayed(entries, entry, self._recipe):
                unpack(zlib.decompress(result.content), products)
                return result._replace(passes=[entry.name], reused=[program])
        return None

    def _keep(self, key: str, result: CompileResult, files: Mapping[str, bytes]) -> CompileResult:
        config, content, messages = self._config, pack(files), result.stdout + result.stderr
        if self._recipe.is_named_in(content) or self._holds_secret(content + os.fsencode(messages)):
            return result
        content = zlib.compress(content, 3)
        quoted = {path: file_digest(path) or "" for path in _quoted(self._files, messages)}
        entry = ObjectEntry(
            key=key,
            namespace=config.namespace,
            interpreter=config.interpreter,
            content_digest=digest_bytes(content),
            stdout=result.stdout,
            stderr=result.stderr,
            inputs=NO_INPUTS._replace(files=quoted),
        )
        with suppress(OSError):
            store.write_entry(config.cache, entry, content)
            note(config.work, entry=entry.name)
            return result._replace(passes=[entry.name])
        return result

    def _holds_secret(self, content: bytes, files: Sequence[str] = ()) -> bool:
        try:
            if self._config.secrets:
                texts = list(map(read_bytes, files))
                refuse_secrets(self._config, self._recipe.arguments, content, texts)
        except (Uncacheable, OSError):
            return True
        return False
