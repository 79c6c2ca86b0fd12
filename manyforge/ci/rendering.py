"""Fill in the files of `templates/`, whose blanks are written `@name@`."""

import json
import re
import textwrap
from importlib.resources import files

# JSON's strings are YAML's too, but for these characters, which YAML wants escaped.
_NOT_PLAIN = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
_BLANK = re.compile(r"^( *)@(\w+)@$|@(\w+)@", re.MULTILINE)


def quoted(value: str) -> str:
    """A YAML string."""
    text = json.dumps(value, ensure_ascii=False)
    return _NOT_PLAIN.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def render(template: str, **values: str) -> str:
    """A blank that is alone on its line takes a block, which is indented as the blank is."""

    def filled(blank: re.Match[str]) -> str:
        if blank[3]:
            return values[blank[3]]
        return textwrap.indent(values[blank[2]].rstrip("\n"), blank[1])

    return _BLANK.sub(filled, (files("manyforge.ci") / "templates" / template).read_text("utf-8"))
