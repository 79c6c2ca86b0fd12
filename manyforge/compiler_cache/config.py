"""What a job's shims are told, and where they keep things."""

import json
from typing import NamedTuple

CONFIG_FILE = "config.json"
CALL_LOG_FILE = "calls.jsonl"
SPECULATORS_FOLDER = "speculators"
# Set for the compilers that a shim starts, so that their own calls go straight through.
NESTED = "MANYFORGE_IN_SHIM"


class Config(NamedTuple):
    cache: str
    work: str
    version: str  # of the job's interpreter, as "3.11"
    abi: str  # "t" when free-threaded
    python_include: str  # without links
    site_packages: str
    share_objects: bool
    verify_sharing: bool
    namespace: str
    slots: int
    spare_slots: int
    compilers: dict[str, str]  # each host compiler's shim, and the real program

    @property
    def interpreter(self) -> str:
        return self.version + self.abi

    @property
    def bin(self) -> str:
        return f"{self.work}/bin"


def read_config(work: str) -> Config:
    with open(f"{work}/{CONFIG_FILE}", "rb") as stream:
        return Config(**json.load(stream))
