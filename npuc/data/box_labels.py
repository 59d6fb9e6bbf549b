"""Labelled boxes, in the YOLO layout or in COCO's JSON."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from npuc.data.beside import files_beside, image_files
from npuc.data.placement import Placement
from npuc.data.samples import Samples
from npuc.data.tables import number, read_small_text, rows_of
from npuc.data.yolo_dataset import class_names, description_near
from npuc.errors import InputError
from npuc.files import read_text
from npuc.ir import Array
from npuc.limits import MAX_DETECTIONS, require_within

# COCO numbers its 80 categories from 1 to 90. TensorFlow's detectors keep the gaps.
_COCO_IDS = tuple(x for x in range(1, 91) if x not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83))
# Rounding may put a label a little outside its image.
_SLACK = 0.05


@dataclass(frozen=True)
class LabelledBoxes:
    # [boxes, 4]: left, top, right and bottom, from 0 to 1.
    corners: Array
    classes: Array
    scores: Array
    # Whether each stands for many objects, of which finding any counts neither way.
    crowds: Array

    @staticmethod
    def of(rows: Sequence[Sequence[float]]) -> "LabelledBoxes":
        """A row has the corners, the class and whether it is a crowd."""
        table = np.array(rows, np.float64).reshape(-1, 6)
        return LabelledBoxes(table[:, :4], table[:, 4].astype(int), np.ones(len(table)), table[:, 5] > 0)

    def __len__(self) -> int:
        return len(self.classes)

    def where(self, chosen: Array) -> "LabelledBoxes":
        return LabelledBoxes(*(x[chosen] for x in (self.corners, self.classes, self.scores, self.crowds)))

    def clipped(self, to: Array) -> "LabelledBoxes":
        return replace(self, corners=self.corners.clip(np.tile(to[:2], 2), np.tile(to[2:], 2)))

    def placed(self, placement: Placement) -> "LabelledBoxes":
        """Without those that a crop has taken away."""
        corners = placement.apply(self.corners)
        is_inside = np.asarray(((corners[:, :2] < 1) & (corners[:, 2:] > 0)).all(1))
        return replace(self, corners=corners.clip(0, 1)).where(is_inside)


@dataclass(frozen=True)
class BoxLabels:
    # By a sample's position. None for an image that the labels do not list.
    at: Callable[[int], LabelledBoxes | None]
    # By the model's class.
    names: dict[int, str]
    files: list[Path]
    warnings: list[str]


class _Classes:
    """From the labels' classes to the model's."""

    def __init__(self, names: Mapping[int, str], count: int | None, given: Mapping[int, int]) -> None:
        self._count, self._is_given, ids = count, bool(given), sorted(names)
        self._named, self._highest = len(ids), 0
        self._may_have_gaps = count in (_COCO_IDS[-1], _COCO_IDS[-1] + 1)
        if given:
            self._table = dict(given)
        elif self._may_have_gaps and len(ids) == len(_COCO_IDS):
            assert count is not None
            self._table = {
                x: coco + count - _COCO_IDS[-1] - 1 for x, coco in zip(ids, _COCO_IDS, strict=True)
            }
        else:
            self._table = {x: index for index, x in enumerate(ids)}
        self.names = {self._table[x]: name for x, name in names.items() if x in self._table}

    def of(self, label: int, where: str) -> int | None:
        """None for one that `task.classes` leaves out."""
        self._highest = max(self._highest, label)
        found = self._table.get(label) if self._table else label
        if found is None and not self._is_given:
            raise InputError(f"{where}: the data set names no class {label}.")
        if found is not None and self._count and found >= self._count:
            raise InputError(
                f"{where}: the class {label} is beyond the model's {self._count}. If the labels number their "
                "classes otherwise, set task.classes."
            )
        return found

    def warnings(self) -> list[str]:
        """Once every label has been read: whether the model may number its classes otherwise."""
        count, named, coco = self._count, self._named, len(_COCO_IDS)
        if self._is_given or count in (None, named) or (self._may_have_gaps and named == coco):
            return []
        if named:
            return [
                f"The labels name {named} classes, but the model has {count}. They were taken as its first "
                "ones, in order, so the mAP may mean nothing. Set task.classes."
            ]
        if self._may_have_gaps and self._highest < coco:
            return [
                f"The model has {count} classes, like those that keep the gaps in COCO's numbering, but the "
                f"labels stay below {coco}, so the mAP may mean nothing. If they are COCO's, name the {coco} "
                "classes in a data.yaml above the images. Otherwise set task.classes."
            ]
        return []


def find_boxes(
    samples: Samples, path: Path | None, count: int | None, given: Mapping[int, int]
) -> BoxLabels | None:
    """`count` is that of the model's classes, and `given` the model's class for each of the labels'."""
    images = image_files(samples)
    if path and not os.path.isdir(path):
        return _from_coco(path, images, samples, count, given)
    if files := files_beside(samples, path, "labels", ".txt"):
        return _from_yolo(files, images, count, given)
    if images and (found := _coco_near(next(iter(images.values())).absolute().parent)):
        return _from_coco(found, images, samples, count, given)
    return None


def _from_yolo(
    files: dict[int, Path], images: dict[int, Path], count: int | None, given: Mapping[int, int]
) -> BoxLabels:
    """An image without a file shows nothing, as in YOLO's training."""
    path, description = description_near(next(iter(images.values())))
    names = class_names(description, path)
    classes = _Classes(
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


def _yolo_row(cells: list[str], file: Path, line: int, classes: _Classes) -> list[float] | None:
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


def _coco_near(folder: Path) -> Path | None:
    """Where Roboflow and COCO itself put it."""
    places = [folder / "_annotations.coco.json"]
    places += [x / "annotations" / f"instances_{folder.name}.json" for x in folder.parents[:2]]
    return next(filter(os.path.isfile, places), None)


def _from_coco(
    path: Path, images: dict[int, Path], samples: Samples, count: int | None, given: Mapping[int, int]
) -> BoxLabels:
    listed, categories, annotations = _coco_lists(path)
    used = {entry["category_id"] for entry in annotations}
    # Roboflow lists the whole data set as a category 0, which its own models leave out.
    is_spare = count == len(categories) - 1 and 0 not in used
    classes = _Classes({x["id"]: x["name"] for x in categories if x["id"] or not is_spare}, count, given)
    by_name = defaultdict(list)
    for entry in listed:
        by_name[_parts(entry["file_name"])[0]].append(entry)
    entries = {
        at: _entry_of(file, found, path)
        for at, file in images.items()
        if (found := by_name.get(file.name.lower()))
    }
    if not entries:
        raise InputError(
            f"{path} lists none of the images of the data. Give the annotations of these images."
        )
    sizes = {x["id"]: (x["width"], x["height"]) * 2 for x in entries.values()}
    rows = defaultdict(list)
    for index, entry in enumerate(annotations):
        where = f"{path}, entry {index + 1} of 'annotations'"
        if entry["image_id"] in sizes and (label := classes.of(entry["category_id"], where)) is not None:
            left, top, width, height = entry["bbox"]
            corners = np.divide([left, top, left + width, top + height], sizes[entry["image_id"]])
            rows[entry["image_id"]].append([*corners, label, bool(entry.get("iscrowd"))])
    most = max(map(len, rows.values()), default=0)
    require_within(most, MAX_DETECTIONS, f"An image in {path}", "boxes", "Is it the right file?")
    boxes = {at: LabelledBoxes.of(rows[entry["id"]]) for at, entry in entries.items()}
    missing = len(samples) - len(boxes)
    warnings = [f"{path} does not list {missing} of {len(samples)} images, which are left out of the mAP."]
    return BoxLabels(boxes.get, classes.names, [path], warnings * bool(missing) + classes.warnings())


def _parts(name: str) -> list[str]:
    """Of a path, the file's own name first."""
    return name.replace("\\", "/").lower().split("/")[::-1]


def _entry_of(file: Path, entries: list[dict[str, Any]], path: Path) -> dict[str, Any]:
    """Among those of its name, the one that shares most of its folders."""
    own = _parts(str(file.absolute()))
    shared = [len(os.path.commonprefix([own, _parts(x["file_name"])])) for x in entries]  # noqa: RUF071
    if shared.count(max(shared)) > 1:
        raise InputError(
            f"{path} lists {len(entries)} images called {file.name}, and their folders do not tell which is "
            f"{file}. Give each 'file_name' the folder that its image lies in."
        )
    return entries[shared.index(max(shared))]


def _is_size(value: Any) -> bool:
    return isinstance(value, int | float) and 0 < value < 2**31


def _is_box(value: Any) -> bool:
    is_four = isinstance(value, list) and len(value) == 4
    return (
        is_four and all(isinstance(x, int | float) and abs(x) < 2**31 for x in value) and min(value[2:]) >= 0
    )


_ID = (lambda x: isinstance(x, int | str), "a whole number or text")
_SIZE = (_is_size, "a number above 0, without quotes")
_CLASS = (lambda x: isinstance(x, int) and 0 <= x < 2**31, "a whole number from 0")
_TEXT = (lambda x: isinstance(x, str), "text")
_COCO_KEYS: dict[str, dict[str, tuple[Callable[[Any], bool], str]]] = {
    "images": {"id": _ID, "file_name": _TEXT, "width": _SIZE, "height": _SIZE},
    "categories": {"id": _CLASS, "name": _TEXT},
    "annotations": {"image_id": _ID, "category_id": _CLASS, "bbox": (_is_box, "[left, top, width, height]")},
}


def _coco_lists(path: Path) -> list[list[dict[str, Any]]]:
    """Outlines are most of such a file, and are dropped as it is read."""
    text = read_text(path, "label file")
    try:
        document = json.loads(text, object_hook=lambda x: {k: v for k, v in x.items() if k != "segmentation"})
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: this is not JSON: {error.msg}.") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path} is not JSON of COCO's kind.") from None
    for name, keys in _COCO_KEYS.items():
        if not isinstance(document, dict) or not isinstance(document.get(name), list):
            raise InputError(f"{path} has no list '{name}', so it is not COCO's JSON.")
        for index, entry in enumerate(document[name], 1):
            for key, (is_valid, expected) in keys.items():
                if not isinstance(entry, dict) or not is_valid(entry.get(key)):
                    raise InputError(f"{path}, entry {index} of '{name}': its '{key}' has to be {expected}.")
    return [document[name] for name in _COCO_KEYS]
