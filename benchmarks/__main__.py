"""Runs benchmarks, two at a time, and prints their tables. Exits with 1 at any miss but a known one.

A benchmark is a module of this package whose name has no leading underscore. Its `run()` yields tables.
A run of all of them writes docs/results.md and the README's headlines.
"""

import argparse
import compileall
import os
import pickle
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed

from benchmarks._page import NAMES, publish
from benchmarks._process import ONE_THREAD, ROOT, run_benchmark
from benchmarks._table import Table

PROCESSES = 2
SAVED = ROOT / "build/benchmarks"
# These start first, so that both processes end at about the same time.
SLOWEST = ("precision", "u85", "robustness", "field", "accuracy", "compile_time", "backend", "flash")


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(NAMES)}; by default all")
    parser.add_argument("--resume", action="store_true", help="keep what an interrupted run has measured")
    options = parser.parse_args()
    names = options.names or NAMES
    if unknown := [name for name in names if name not in NAMES]:
        parser.error(f"there is no benchmark '{unknown[0]}'; choose from {', '.join(NAMES)}")
    if not options.resume:
        for name in names:
            (SAVED / name).unlink(missing_ok=True)
    if failed := _run_all([name for name in names if not (SAVED / name).exists()]):
        sys.exit(f"These failed: {', '.join(failed)}. Mend them, and go on with --resume.")
    results: dict[str, list[Table]] = {name: pickle.loads((SAVED / name).read_bytes()) for name in names}
    if not options.names:
        publish(results, ROOT)
    return 0 if all(table.met for tables in results.values() for table in tables) else 1


def _run_all(names: list[str]) -> list[str]:
    """Gives the names of those that failed. Each has a fresh process, and no cache of an earlier run."""
    # An installed package has its byte code, as the tools beside it do.
    compileall.compile_dir(ROOT / "npuc", quiet=1)
    SAVED.mkdir(parents=True, exist_ok=True)
    failed = []
    with (
        tempfile.TemporaryDirectory() as cache,
        ProcessPoolExecutor(PROCESSES, max_tasks_per_child=1) as pool,
    ):
        os.environ.update(ONE_THREAD, NPUC_CACHE=cache)
        order = dict.fromkeys([*(name for name in SLOWEST if name in names), *names])
        running = {pool.submit(run_benchmark, name): name for name in order}
        for done in as_completed(running):
            if error := done.exception():
                traceback.print_exception(error)
                failed.append(running[done])
                continue
            tables, seconds = done.result()
            (SAVED / running[done]).write_bytes(pickle.dumps(tables))
            print(*tables, f"({running[done]}: {seconds:.0f} CPU s)\n", sep="\n\n", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main())
