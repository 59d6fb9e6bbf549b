"""A few seeds of each case in tests/fuzz. `make fuzz` runs many more."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.fuzz.cases import CASES


@pytest.mark.slow
def test_damaged_files_are_read_or_refused():
    command = [sys.executable, "-m", "tests.fuzz", "--seeds", "0:6"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [line.partition(":")[0] for line in done.stdout.splitlines() if "refused" in line] == list(CASES)
