"""Gives damaged files to the command line: `python -m tests.fuzz [READER]... [--seeds 0:100]`.

Each case has a process of its own, so that a crash or a hang is a finding like any other.
"""

import argparse
import gc
import importlib
import os
import pkgutil
import random
import resource
import shutil
import signal
import sys
import tempfile
from collections import Counter
from contextlib import chdir
from pathlib import Path

from npuc import __path__ as npuc_path
from npuc.cli import main as npuc
from tests.fuzz.cases import CASES
from tests.fuzz.originals import write_originals

_CPU_SECONDS, _WALL_SECONDS, _BYTES = 20, 300, 2**32
_OUTCOMES = {0: "accepted", 1: "failed a check", 2: "refused"}
# Behind a checksum that fits, a changed program cannot be told from one that npuc got wrong.
_VERDICT = "Fault in npuc: The program and the numpy executor differ"
_VERIFIED = ("artifact", "control_flow", "stream", "u85_stream")


def _child(case, seed):
    """Exits with the worst status of the case's commands."""
    worst = 3
    try:
        log = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(log, 2)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        resource.setrlimit(resource.RLIMIT_CPU, (_CPU_SECONDS, _CPU_SECONDS + 1))
        resource.setrlimit(resource.RLIMIT_DATA, (_BYTES, _BYTES))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.alarm(_WALL_SECONDS)
        worst = max(map(_status, case(random.Random(seed))))
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        sys.stderr.flush()
        os._exit(worst)


def _status(command):
    try:
        npuc(command)
    except SystemExit as exit:
        return exit.code


def _outcome(case, seed):
    sys.stdout.flush()
    if not (child := os.fork()):
        _child(case, seed)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    shutil.rmtree("out", ignore_errors=True)
    log = Path("log").read_text(errors="replace")
    if status == 3 and case.__name__ in _VERIFIED and log.count("Fault in") == log.count(_VERDICT) > 0:
        status = 1
    if status in _OUTCOMES and not any(sign in log for sign in ("Traceback", "out of memory", "to allocate")):
        return _OUTCOMES[status]
    ending = signal.Signals(-status).name if status < 0 else f"status {status}"
    print(f"FAULT {case.__name__} --seeds {seed}:{seed + 1}: {ending}\n{log[-3000:]}")
    return "FAULT"


def _children_seconds():
    times = os.times()
    return times.children_user + times.children_system


def _load_every_module():
    """Or each child would. The GPU's need an extra."""
    for module in pkgutil.walk_packages(npuc_path, "npuc."):
        if not module.name.startswith(("npuc.__main__", "npuc.execution.gpu.")):
            importlib.import_module(module.name)


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz")
    parser.add_argument("readers", nargs="*", metavar="READER", help=f"{', '.join(CASES)}; by default all")
    parser.add_argument("--seeds", default="0:100", metavar="FIRST:END")
    options = parser.parse_args()
    seeds, faults = range(*map(int, options.seeds.split(":"))), 0
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["NPUC_CACHE"] = str(Path(folder, "cache"))
        write_originals()
        _load_every_module()
        gc.freeze()  # or each child would copy every page that its collector visits
        for name in options.readers or CASES:
            start = _children_seconds()
            seen = Counter(_outcome(CASES[name], seed) for seed in seeds)
            counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(seen.items()))
            print(f"{name}: {counts}, in {_children_seconds() - start:.0f} s of CPU")
            faults += seen["FAULT"]
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
