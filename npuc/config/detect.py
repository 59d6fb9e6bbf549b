"""The settings of the stage that turns a detector's raw heads into boxes."""

import re
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from npuc.config.sections import Names
from npuc.data.tables import read_numbers
from npuc.errors import InputError
from npuc.files.schema import Dimensions, Section
from npuc.ir import Array
from npuc.limits import MAX_DETECTIONS

HeadKind = Literal["yolov8", "yolov5", "yolox", "ssd", "centres"]
_Four = Annotated[tuple[float, ...], Field(min_length=4, max_length=4)]

# The heads that heed each key that not all do.
_HEEDED_BY = {
    "units": ("yolov8", "yolov5"),
    "strides": ("yolox",),
    "anchors": ("ssd",),
    "scales": ("ssd",),
    "background": ("ssd", "centres"),
    "activation": ("yolov8", "ssd", "centres"),
}
# In the order of an anchor's numbers, without anything but their letters.
_ANCHOR_HEADINGS = (
    "(c|center|centre)?y(c|center|centre)?",
    "(c|center|centre)?x(c|center|centre)?",
    "h(eight)?",
    "w(idth)?",
)


class DetectStage(Section):
    head: HeadKind | None = Field(
        default=None, description="How the outputs hold boxes and scores; yolov8 is YOLO11's too."
    )
    score: float = Field(default=0.25, gt=0, le=1, description="The least score of a box.")
    iou: float = Field(
        default=0.45, ge=0, le=1, description="A box is dropped if a better one overlaps it by more."
    )
    max: int = Field(default=100, ge=1, le=MAX_DETECTIONS, description="The most boxes.")
    agnostic: bool = Field(default=False, description="Whether a box suppresses those of other classes too.")
    clip: bool = Field(default=True, description="Whether a box that crosses the frame's edge ends there.")
    outputs: Names = Field(
        default=(), description="The model's outputs that are the head, where their shapes do not tell."
    )
    classes: int | None = Field(
        default=None, ge=1, description="How many classes there are, if other values follow their scores."
    )
    units: Literal["auto", "pixels", "fraction"] = Field(
        default="auto",
        description="The units of YOLO's boxes; 'auto' takes a box with no number above 2 as fractions.",
    )
    strides: Dimensions = Field(
        default=(8, 16, 32), description="The strides of yolox's feature maps, in order."
    )
    anchors: Path | tuple[_Four, ...] | None = Field(
        default=None,
        description="For ssd: an .npy or CSV file with a row for each anchor, of centre y, centre x, height "
        "and width from 0 to 1; or those rows.",
    )
    scales: Annotated[tuple[PositiveFloat, ...], Field(min_length=4, max_length=4)] = Field(
        default=(10.0, 10.0, 5.0, 5.0),
        description="What ssd's offsets y, x, height and width are divided by.",
    )
    background: bool | None = Field(
        default=None, description="Whether the first score is the background's; by default only for ssd."
    )
    activation: Literal["sigmoid", "softmax"] | None = Field(
        default=None, description="What makes probabilities of the scores, if the model gives logits."
    )

    @model_validator(mode="after")
    def _suits_the_head(self) -> "DetectStage":
        for key in self.model_dump(exclude_defaults=True):
            if self.head is None:
                raise ValueError("give 'head': yolov8, yolov5, yolox, ssd or centres")
            if self.head not in _HEEDED_BY.get(key, (self.head,)):
                raise ValueError(f"'{key}' is for the head {' or '.join(_HEEDED_BY[key])}, not {self.head}")
        if self.head == "ssd" and self.anchors is None:
            raise ValueError("the head ssd needs 'anchors'")
        return self

    def anchor_rows(self) -> Array:
        given = self.anchors
        rows = (
            read_numbers(given, "anchor file", _anchor_columns)
            if isinstance(given, Path)
            else np.array(given)
        )
        if rows.shape[-1:] != (4,) or not np.isfinite(rows).all() or (rows[..., 2:] <= 0).any():
            raise InputError(
                f"The anchors{f' in {given}' * isinstance(given, Path)} need four numbers each: centre y, "
                "centre x, and a height and width above 0."
            )
        return rows.reshape(-1, 4).astype(np.float32)


def _anchor_columns(headings: tuple[str, ...]) -> list[int] | None:
    """None unless the headings say which column is which."""
    words = [re.sub("[^a-z]", "", x.lower()) for x in headings]
    found = [[at for at, x in enumerate(words) if re.fullmatch(pattern, x)] for pattern in _ANCHOR_HEADINGS]
    return [at for (at,) in found] if all(len(x) == 1 for x in found) else None
