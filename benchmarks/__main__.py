"""Print the benchmark's table, a row as each case ends. Progress goes to standard error."""

import argparse
import compileall
import sys
import tempfile
from pathlib import Path

import manyforge
from benchmarks.cases import CASES, Cases
from benchmarks.contenders import Bench


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="run only these")
    parser.add_argument("--one-cache", action="store_true", help="give the peer its faster one")
    arguments = parser.parse_args()
    # An installed manyforge has its bytecode, as the peer has. A checkout may not.
    compileall.compile_dir(Path(manyforge.__file__).parent, quiet=1)
    chosen = arguments.case or CASES
    print("| Case | manyforge | Against | Ratio | Target | Met |")
    print("| --- | --- | --- | --- | --- | --- |", flush=True)
    missed = False
    with tempfile.TemporaryDirectory(prefix="manyforge-bench-") as folder:
        bench = Bench(Path(folder), arguments.one_cache)
        cases = Cases(bench)
        try:
            for row in (row for name in chosen for row in CASES[name](cases)):
                cells = (row.case, row.ours, row.others, row.result, row.target)
                print(f"| {' | '.join(cells)} | {'yes' if row.met else 'no'} |", flush=True)
                missed |= not row.met
        finally:
            bench.remove_volumes()
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
