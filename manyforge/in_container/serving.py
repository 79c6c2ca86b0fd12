"""The container's end of `engines.calling.call`: a pickled request in, a JSON answer out."""

import json
import pickle
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

# Names in the sandbox's work folder, which is the program's first argument.
REQUEST_FILE = "request.pickle"
ANSWER_FILE = "answer.json"


def read_request() -> Any:
    return pickle.loads(Path(sys.argv[1], REQUEST_FILE).read_bytes())


def serve(handle: Callable[[Any], object]) -> None:
    """The answer is made of dataclasses and of what JSON can hold."""
    answer = handle(read_request())
    Path(sys.argv[1], ANSWER_FILE).write_text(json.dumps(answer, default=asdict))
