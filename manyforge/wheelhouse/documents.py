"""Reading our JSON documents: a manifest, a plan, an index's catalog."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from manyforge.errors import UsageError

Document = TypeVar("Document")


def parse_document(
    data: bytes,
    adapter: TypeAdapter[Document],
    *,
    newest: int,
    place: Path | str,
    fault: str,
    remedy: str,
) -> Document:
    """The format is judged before the content, which a later release may have changed."""
    try:
        document = json.loads(data)
        version = document.get("format") if isinstance(document, dict) else None
        if type(version) is not int or version < 1:
            raise ValueError('it has no "format" number')
        if version > newest:
            raise UsageError(
                f"{place} has format {version}, and this manyforge reads format {newest}",
                next_step="upgrade manyforge; nothing was changed",
            )
        return adapter.validate_python(document)
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (ValueError, RecursionError) as error:
        problem = str(error)
    raise UsageError(f"{place} {fault}: {problem}", next_step=remedy)
