"""Boxes in the YOLO layout: a text file for each image."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from npuc.data.boxes import BoxLabels, ClassMap, LabelledBoxes
from npuc.data.tables import number, read_small_text, rows_of
from npuc.data.yolo_dataset import class_names, description_near
from npuc.errors import InputError
from npuc.limits import MAX_DETECTIONS, require_within

# Rounding may put a label a little outside its image.
_SLACK = 0.05


def read_yolo(
    files: dict[int, Path], images: dict[int, Path], count: int | None, given: Mapping[int, int]
) -> BoxLabels:
    """An image without a file shows nothing, as in YOLO's training."""
    path, description = description_near(next(iter(images.values())))
    names = class_names(description, path)
    classes = ClassMap(
        {at: names.get(at, str(at)) for at in range(min(max(names, default=-1) + 1, MAX_DETECTIONS))},
        count,
        given,
    )

    def at(position: int) -> LabelledBoxes:
        if (file := files.get(position)) is None:
            return LabelledBoxes.of([])
        lines = list(rows_of(read_small_text(file, "label file"), file))
        require_within(len(lines), MAX_DETECTIONS, f"The label file {file}", "boxes", "Is it the right file?")
        # Keypoints follow the box.
        rows = [
            _yolo_row(cells[:5] if "kpt_shape" in description else cells, file, line, classes)
            for line, cells in lines
        ]
        return LabelledBoxes.of([row for row in rows if row])

    for position in files:
        at(position)
    return BoxLabels(at, classes.names, [*files.values(), *filter(None, [path])], classes.warnings())


def _yolo_row(cells: list[str], file: Path, line: int, classes: ClassMap) -> list[float] | None:
    where, (label, *values) = f"{file}, line {line}", (number(cell, file, line) for cell in cells)
    if len(values) < 4 or len(values) % 2:
        raise InputError(
            f"{where}: it has {len(cells)} values. Give the class, centre x, centre y, width and height."
        )
    if label < 0 or not label.is_integer() or label >= 2**31:
        raise InputError(f"{where}: the class '{cells[0]}' is not a whole number from 0.")
    if not -_SLACK <= min(values) <= max(values) <= 1 + _SLACK or (len(values) == 4 and min(values[2:]) < 0):
        raise InputError(
            f"{where}: positions and sizes have to run from 0 to 1. Divide pixels by the image's size."
        )
    points = np.reshape(values, (-1, 2))
    # More than two points are an outline.
    corners = (
        [points.min(0), points.max(0)]
        if len(points) > 2
        else [points[0] - points[1] / 2, points[0] + points[1] / 2]
    )
    found = classes.of(int(label), where)
    return None if found is None else [*np.ravel(corners), found, 0]
