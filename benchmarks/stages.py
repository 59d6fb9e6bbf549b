"""What input stages cost: MobileNetV2 on preprocessed values, on uint8 RGB, and on a camera's NV12 frames."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

import npuc
from benchmarks._corpus import MODELS
from benchmarks._table import Table

MODEL = MODELS["imagenet_mobilenetv2"]
SIDE = 224
IMAGES = {"calib": 16, "eval": 48}
MOST_LOSS_DB = 0.5
NORMALIZATION = {key: MODEL.preprocess[key] for key in ("mean", "std")}
NV12 = {"format": "nv12", "width": 320, "height": 240, "fit": "cover"}


def run() -> Iterator[Table]:
    table = Table(
        "MobileNetV2 in int8 on ethos-u55-128, with input stages",
        f"uint8 RGB input loses at most {MOST_LOSS_DB} dB and gains no CPU step",
        ["Input", "SQNR dB", "CPU operators", "SRAM bytes", "Flash bytes", "Estimated cycles"],
        f"Without refinements, from {IMAGES['calib']} images, scored on {IMAGES['eval']} others.",
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data, evaluation = (_crops(s, n, folder) for s, n in IMAGES.items())
        common = {"data": data, "eval_data": evaluation, "output": folder / "model.npu", "no_gate": True}
        common |= {"precision": "int8", "check": {"simulate": 1, "analysis": "off"}}
        common |= {"quantize": {"refine": "off"}, "schedule": {"effort": "quick"}}
        plain = npuc.compile(MODEL.path, preprocess=NORMALIZATION, **common).report
        table.note("preprocessed int8", *_figures(plain))
        rgb, nv12 = (
            npuc.compile(MODEL.path, stages={"inputs": {MODEL.input: NORMALIZATION | frame}}, **common).report
            for frame in ({}, NV12)
        )
    met = _sqnr(rgb) >= _sqnr(plain) - MOST_LOSS_DB and rgb["cpu_ops"] <= plain["cpu_ops"]
    table.add("uint8 RGB", *_figures(rgb), met=met)
    table.note("NV12 320x240", *_figures(nv12))
    yield table


def _crops(split: str, count: int, parent: Path) -> Path:
    """The centre of each image, so that the builds see the same pixels."""
    files, folder = sorted(MODEL.data(split).glob("*.jp*g")), parent / split
    folder.mkdir()
    for file in files[:: max(len(files) // count, 1)][:count]:
        with Image.open(file) as image:
            left, top = (image.width - SIDE) // 2, (image.height - SIDE) // 2
            image.convert("RGB").crop((left, top, left + SIDE, top + SIDE)).save(folder / f"{file.stem}.ppm")
    return folder


def _sqnr(report: dict[str, Any]) -> float:
    return float(report["outputs"][0]["sqnr_db"])


def _figures(report: dict[str, Any]) -> list[str]:
    keys = ("cpu_ops", "sram_bytes", "flash_bytes", "estimated_cycles")
    return [f"{_sqnr(report):.2f}", *(f"{report[key]:,}" for key in keys)]
