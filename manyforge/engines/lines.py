"""Bytes, cut anywhere, into lines of text."""

import codecs
import re

from manyforge.logs import Log

# Output that never ends its line must not fill the memory.
LONGEST_LINE = 1 << 20
_LINE_END = re.compile(r"\r*\n|\r+(?=[^\r\n])")


class LineSplitter:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._rest = ""

    def feed(self, chunk: bytes) -> None:
        text = self._rest + self._decoder.decode(chunk)
        *lines, self._rest = _LINE_END.split(text) if "\r" in text else text.split("\n")
        for line in lines:
            self._log(line)
        if len(self._rest) > LONGEST_LINE:
            self._log(self._rest)
            self._rest = ""

    def finish(self) -> None:
        if rest := (self._rest + self._decoder.decode(b"", final=True)).rstrip("\r"):
            self._log(rest)
        self._rest = ""
