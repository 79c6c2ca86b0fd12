"""What a build gets for `nvidia-smi`: `nvidia_smi CALL_LOG CUDA_VERSION GPUS [OPTION...]`."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Any

# The driver that came with each major version of CUDA. Later ones get the last.
_DRIVERS = {"10": "440.33.01", "11": "520.61.05", "12": "575.57.08", "13": "580.65.06"}


def _fields(index: int, gpu: dict[str, Any], count: int, driver: str) -> dict[str, str]:
    """Any other is "[N/A]", as for a card that does not tell."""
    return {
        "index": str(index),
        "count": str(count),
        "name": gpu["name"],
        "uuid": f"GPU-00000000-0000-0000-0000-{index:012}",
        "compute_cap": f"{gpu['major']}.{gpu['minor']}",
        "driver_version": driver,
    }


def _table(gpus: list[dict[str, str]], query: str, form: str) -> list[str]:
    names = [name.strip() for name in query.split(",")]
    rows = [[gpu.get(name.removeprefix("gpu_"), "[N/A]") for name in names] for gpu in gpus]
    return [", ".join(row) for row in (rows if "noheader" in form else [names, *rows])]


def answer(cuda: str, described: list[dict[str, Any]], arguments: list[str]) -> list[str]:
    parser = argparse.ArgumentParser(prog="nvidia-smi", allow_abbrev=False)
    parser.add_argument("-L", "--list-gpus", action="store_true")
    parser.add_argument("-q", "--query", "--version", action="store_true")
    parser.add_argument("-i", "--id")
    parser.add_argument("--query-gpu")
    parser.add_argument("--format", default="")
    asked, _ = parser.parse_known_args(arguments)
    driver = _DRIVERS.get(cuda.partition(".")[0], max(_DRIVERS.values()))
    gpus = [_fields(index, gpu, len(described), driver) for index, gpu in enumerate(described)]
    gpus = [gpu for gpu in gpus if asked.id is None or gpu["index"] in asked.id.split(",")]
    if asked.query_gpu:
        return _table(gpus, asked.query_gpu, asked.format)
    if asked.list_gpus:
        return ["GPU {index}: {name} (UUID: {uuid})".format(**gpu) for gpu in gpus]
    if asked.query:
        head = [f"Driver Version : {driver}", f"CUDA Version : {cuda}"]
        names = [f"    Product Name : {gpu['name']}" for gpu in gpus]
        return [*head, f"Attached GPUs : {len(gpus)}", *names]
    banner = f"| NVIDIA-SMI {driver}    Driver Version: {driver}    CUDA Version: {cuda} |"
    return [banner, *("| {index}  {name} |".format(**gpu) for gpu in gpus)]


if __name__ == "__main__":
    call_log, cuda_version, gpus_as_json, *options = sys.argv[1:]
    with Path(call_log).open("a") as log:
        log.write('{"asked_for_gpu": true}\n')
    print(*answer(cuda_version, json.loads(gpus_as_json), options), sep="\n")
