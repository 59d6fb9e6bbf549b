"""Boxes in COCO's JSON."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from npuc.data.boxes import BoxLabels, ClassMap, LabelledBoxes
from npuc.data.samples import Samples
from npuc.errors import InputError
from npuc.files import read_text
from npuc.limits import MAX_DETECTIONS, require_within


def coco_near(folder: Path) -> Path | None:
    """Where Roboflow and COCO itself put it."""
    places = [folder / "_annotations.coco.json"]
    places += [x / "annotations" / f"instances_{folder.name}.json" for x in folder.parents[:2]]
    return next(filter(os.path.isfile, places), None)


def read_coco(
    path: Path, images: dict[int, Path], samples: Samples, count: int | None, given: Mapping[int, int]
) -> BoxLabels:
    listed, categories, annotations = _coco_lists(path)
    used = {entry["category_id"] for entry in annotations}
    # Roboflow lists the whole data set as a category 0, which its own models leave out.
    is_spare = count == len(categories) - 1 and 0 not in used
    classes = ClassMap({x["id"]: x["name"] for x in categories if x["id"] or not is_spare}, count, given)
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
