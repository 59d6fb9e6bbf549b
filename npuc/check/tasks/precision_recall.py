"""Mean average precision by pycocotools, an image at a time.

It matches each image's boxes to the labels at once. What is left of a box is 12 bytes, which wait in a file.
"""

import io
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stdout
from types import SimpleNamespace
from typing import Any

import numpy as np

from npuc.data.boxes import LabelledBoxes
from npuc.errors import InputError
from npuc.ir import Array

# For each of COCO's ten thresholds of IoU, a bit of `hits` and one of `ignored`.
_RECORD = np.dtype([("score", "<f4"), ("hits", "<u2"), ("ignored", "<u2"), ("label", "<i4")])
_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_BITS = 1 << np.arange(len(_THRESHOLDS))
_RECORDS_AT_ONCE = 2**14
_ANY_AREA = [[0, np.inf]]


def require_pycocotools() -> None:
    try:
        import pycocotools  # noqa: F401
    except ImportError:
        raise InputError(
            "mAP is computed by pycocotools. Install it: pip install 'npuc[detection]'."
        ) from None


class AveragePrecision:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_RECORDS_AT_ONCE)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._truths: Counter[int] = Counter()

    def add(self, truth: LabelledBoxes, found: LabelledBoxes) -> None:
        from pycocotools.cocoeval import COCOeval

        classes = sorted({*truth.classes.tolist(), *found.classes.tolist()})
        with redirect_stdout(io.StringIO()):
            evaluation = COCOeval(_dataset(truth, classes), _dataset(found, classes), "bbox")
            evaluation.params.areaRng, evaluation.params.maxDets = _ANY_AREA, evaluation.params.maxDets[-1:]
            evaluation.evaluate()
        for entry in filter(None, evaluation.evalImgs):
            self._truths[int(entry["category_id"])] += int(np.sum(entry["gtIgnore"] == 0))
            records = np.zeros(len(entry["dtScores"]), _RECORD)
            records["score"], records["label"] = entry["dtScores"], entry["category_id"]
            records["hits"], records["ignored"] = _BITS @ (entry["dtMatches"] > 0), _BITS @ entry["dtIgnore"]
            self._file.write(records.tobytes())

    def means(self) -> tuple[float | None, float | None]:
        """At an IoU of 0.5, and over all thresholds. None if no image has an object."""
        if not (classes := [label for label, count in self._truths.items() if count]):
            return None, None
        precisions = np.array([list(self._of_class(label)) for label in classes])
        return float(precisions[:, 0].mean()), float(precisions.mean())

    def _of_class(self, label: int) -> Iterator[float]:
        """At each threshold in turn. The library is shown all the class's boxes as those of one image."""
        from pycocotools.cocoeval import COCOeval

        self._file.seek(0)
        chunks = iter(lambda: self._file.read(_RECORDS_AT_ONCE * _RECORD.itemsize), b"")
        tables = (np.frombuffer(chunk, _RECORD) for chunk in chunks)
        records = np.concatenate([np.zeros(0, _RECORD), *(x[x["label"] == label] for x in tables)])
        evaluation = COCOeval(iouType="bbox")
        settings = evaluation.params
        settings.imgIds, settings.catIds, settings.areaRng = [0], [label], _ANY_AREA
        settings.maxDets, settings.iouThrs = [len(records)], _THRESHOLDS[:1]
        evaluation._paramsEval = SimpleNamespace(**vars(settings))
        for bit in _BITS:
            image = {
                "dtScores": records["score"],
                "dtMatches": records["hits"][None] & bit > 0,
                "dtIgnore": records["ignored"][None] & bit > 0,
                "gtIgnore": np.zeros(self._truths[label], bool),
            }
            evaluation.evalImgs = [image]
            with redirect_stdout(io.StringIO()):
                evaluation.accumulate()
            yield float(evaluation.eval["precision"].mean())


def _dataset(boxes: LabelledBoxes, classes: list[int]) -> Any:
    from pycocotools.coco import COCO

    sizes: Array = boxes.corners[:, 2:] - boxes.corners[:, :2]
    rows = zip(
        np.hstack([boxes.corners[:, :2], sizes]).tolist(),
        boxes.classes.tolist(),
        boxes.scores.tolist(),
        boxes.crowds.tolist(),
        strict=True,
    )
    annotations = [
        {
            "id": number,
            "image_id": 0,
            "category_id": label,
            "bbox": box,
            "area": 1,
            "score": score,
            "iscrowd": crowd,
        }
        for number, (box, label, score, crowd) in enumerate(rows, 1)
    ]
    dataset = COCO()
    dataset.dataset = {
        "images": [{"id": 0}],
        "categories": [{"id": x} for x in classes],
        "annotations": annotations,
    }
    dataset.createIndex()
    return dataset
