"""Whole compiles, each in a process of its own, by this tree's npuc or by release 1.0's."""

import compileall
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks._corpus import corpus
from benchmarks._process import ROOT, Cost, measure, measure_call

RELEASE_COMMIT = "b14f4fe"
_COMPILE = "import sys; sys.path.insert(0, sys.argv.pop(1)); from npuc.cli import main; main()"


@dataclass(frozen=True)
class Built:
    cost: Cost
    report: dict[str, Any]

    @property
    def db(self) -> float:
        """The SQNR of the worst output or part."""
        return float(min(x["sqnr_db"] for each in self.report["outputs"] for x in (each, *each["parts"])))


@contextmanager
def release() -> Iterator[Path]:
    """A folder with release 1.0's package, from this repository's history."""
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "npuc.tar")
        subprocess.run(["git", "archive", "-o", archive, RELEASE_COMMIT, "npuc"], cwd=ROOT, check=True)
        with tarfile.open(archive) as files:
            files.extractall(folder, filter="data")
        compileall.compile_dir(folder, quiet=1)
        yield Path(folder)


def build(settings: dict[str, Any], package: Path = ROOT) -> Built:
    with tempfile.TemporaryDirectory() as folder:
        fixed = {"output": "model.npu", "no_gate": True, "schedule": {"cache": False}}
        (config := Path(folder, "npuc.yaml")).write_text(json.dumps(fixed | settings, default=str))
        cost = measure(sys.executable, "-c", _COMPILE, package, "compile", "-c", config)
        return Built(cost, json.loads(Path(folder, "model.report.json").read_text()))


def settings_of(name: str) -> dict[str, Any]:
    """A corpus model in floats, with its data."""
    from tests.corpus.models import options

    given = {key: value for key, value in options(corpus(), name).items() if value}
    return given | {"model": corpus() / name / "model_float.onnx"}


def some_images(images: Path, count: int, folder: Path) -> Path:
    files = sorted(images.glob("*.jpg"))
    folder.mkdir()
    for index in range(count):
        shutil.copy(files[index * len(files) // count], folder)
    return folder


def warm_cache() -> None:
    """The C engine is built once on a machine, so no compile is charged for that."""
    measure_call(load_engine)


def load_engine() -> None:
    from npuc.files.cache import cache_folder
    from npuc.runtime.library import load_library

    load_library(cache_folder(), False)
