"""What `--batch` saves on the device."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import npuc
from benchmarks._corpus import MODELS, Model
from benchmarks._table import Table

BATCH = 8
UNREFINED = ["quantize.refine=off", "check.analysis=off", "check.simulate=1"]
HEADLINE = "tiny_ad_autoencoder"
TINY = [model for name, model in MODELS.items() if name.startswith("tiny_")]


def run() -> Iterator[Table]:
    table = Table(
        f"Batches on ethos-u55-128: one sample a call, and {BATCH}",
        f"{HEADLINE} takes at most a third of the estimated cycles per sample",
        ["Model", "Estimated cycles per sample", "Ratio", "SRAM bytes", "Flash bytes"],
        "Each float model is built in int8 without refinements, with and without `--batch`.",
    )
    for model in TINY:
        one, many = (_report(model, n) for n in (1, BATCH))
        keys = ("estimated_cycles_per_sample", "sram_bytes", "flash_bytes")
        cycles, sram, flash = (f"{one[key]:,} and {many[key]:,}" for key in keys)
        ratio = many[keys[0]] / one[keys[0]]
        if model.name == HEADLINE:
            table.add(model.name, cycles, f"{ratio:.2f}", sram, flash, met=ratio <= 1 / 3)
        else:
            table.note(model.name, cycles, f"{ratio:.2f}", sram, flash)
    yield table


def _report(model: Model, n: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        options = {"data": model.data("calib"), "output": Path(folder, "model.npu"), "no_gate": True}
        return npuc.compile(model.path, batch=n, precision="int8", sets=UNREFINED, **options).report
