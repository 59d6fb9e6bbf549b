"""Mean average precision, and which of the source model's boxes are kept, lost and new."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from npuc.check.tasks.base import Figure, Observation, Subject, TaskLabels, TaskScorer, Tensors, share
from npuc.check.tasks.precision_recall import AveragePrecision, require_pycocotools
from npuc.data import Samples
from npuc.data.box_labels import find_boxes
from npuc.data.boxes import LabelledBoxes
from npuc.errors import InputError
from npuc.ir import Graph, by_port
from npuc.ops import Detect, Result
from npuc.primitives.boxes import overlaps

# From this overlap on, two boxes of one class are the same box.
_SAME_BOX = 0.5
# Corners that all stay below this run from 0 to 1.
_MOST_FRACTION = 2.0
# A row of a model that suppresses its own boxes: corners, score and class.
_ROW = 6


@dataclass(frozen=True)
class _Outputs:
    """Where a model has its detections."""

    # Of boxes, scores and classes; or of one output with rows of all three.
    names: tuple[str, ...]
    classes: int | None = None
    y_first: bool = False


class DetectionScorer(TaskScorer):
    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        require_pycocotools()
        self._outputs, self._geometry = _find_outputs(subject), subject.picture
        self._precisions = AveragePrecision(), AveragePrecision()
        self._boxes: Counter[str] = Counter()

    def labels(self, samples: Samples, path: Path | None) -> TaskLabels | None:
        if (found := find_boxes(samples, path, self._outputs.classes, self.subject.settings.classes)) is None:
            return None
        return TaskLabels(found.at, found.names, found.files, found.warnings)

    def add(self, observation: Observation) -> float:
        sides = [self._found(x) for x in (observation.before, observation.after)]
        if self.subject.detector and self.subject.detector.clips:
            # The artifact does not know that the bars of the host's letterbox are no part of the picture.
            sides = [x.clipped(observation.placement.apply(np.array([0, 0, 1, 1]))) for x in sides]
        before, after = map(self._confident, sides)
        truth = before if observation.label is None else observation.label.placed(observation.placement)
        for precision, found in zip(self._precisions, sides, strict=True):
            precision.add(truth, found)
        kept = len(matches := _matches(before, after))
        self._boxes.update(before=len(before), after=len(after), kept=kept)
        # A box that has only moved counts for less than one that came or went.
        return len(before) + len(after) - 2 * kept + 1 - min(matches, default=1)

    def figures(self) -> dict[str, Figure]:
        before, after = (x.means() for x in self._precisions)
        count, kept = self._boxes["before"], self._boxes["kept"]
        return {
            "map50": Figure(before[0], after[0]),
            "map": Figure(before[1], after[1]),
            "boxes_kept": Figure(share(count, count), share(kept, count)),
            "boxes_lost": Figure(share(0, count), share(count - kept, count)),
            "boxes_new": Figure(share(0, count), share(self._boxes["after"] - kept, count)),
        }

    def details(self) -> dict[str, Any]:
        return {"boxes": {"before": self._boxes["before"], "after": self._boxes["after"]}}

    def sketch(self, outputs: Tensors) -> dict[str, Any]:
        found = self._confident(self._found(outputs))
        rows = zip(
            found.corners.round(4).tolist(),
            found.classes.tolist(),
            found.scores.round(3).tolist(),
            strict=True,
        )
        return {"boxes": [{"corners": box, "class": label, "score": score} for box, label, score in rows]}

    def _confident(self, found: LabelledBoxes) -> LabelledBoxes:
        return found.where(found.scores >= self.subject.settings.confidence)

    def _found(self, outputs: Tensors) -> LabelledBoxes:
        """From 0 to 1 of the sample, without the padding."""
        values = [outputs[name].astype(np.float64) for name in self._outputs.names]
        table = (
            values[0].reshape(-1, _ROW)
            if len(values) == 1
            else np.column_stack([values[0].reshape(-1, 4), values[1].ravel(), values[2].ravel()])
        )
        table = table[table[:, 4] > 0]
        corners, geometry = table[:, [1, 0, 3, 2]] if self._outputs.y_first else table[:, :4], self._geometry
        if not self.subject.detector:
            is_pixels = not self._outputs.y_first and corners.max(initial=0) > _MOST_FRACTION
            corners = geometry.in_sample.apply(
                corners / ([geometry.width, geometry.height] * 2 if is_pixels else 1)
            )
        return LabelledBoxes(
            corners, table[:, 5].round().astype(int), table[:, 4], np.zeros(len(table), bool)
        )


def _find_outputs(subject: Subject) -> _Outputs:
    if subject.detector:
        if subject.settings.outputs:
            raise InputError(
                "task.outputs does not apply, since stages.detect gives the boxes. Leave it out."
            )
        return _Outputs(("boxes", "scores", "classes"), subject.detector.classes)
    if found := _of_post_process(subject.graph):
        return found
    ports = subject.outputs
    if len(rows := [x.name for x in ports if x.type.shape[-1:] == (_ROW,)]) == 1:
        return _Outputs(tuple(rows))
    if not subject.settings.outputs:
        words = (("box",), ("score", "conf"), ("class", "label"))
        ports = [x for some in words for x in ports if any(word in x.name.lower() for word in some)]
    if len(ports) == 3 and ports[0].type.size == 4 * ports[1].type.size == 4 * ports[2].type.size:
        return _Outputs(tuple(x.name for x in ports))
    raise InputError(
        "The task detection finds no boxes among the outputs. For a model that ends in raw heads, set "
        "stages.detect.head. For one that suppresses its boxes, name its boxes, scores and classes in "
        "task.outputs."
    )


def _of_post_process(graph: Graph) -> _Outputs | None:
    """TFLite's gives boxes, classes and scores, in any order among the outputs."""
    names = {}
    for port, (x, *_) in by_port(graph.interface.outputs, graph.outputs):
        if isinstance(x.op, Result) and isinstance(call := x.inputs[0].op, Detect):
            names[x.op.index] = port.name
            if call.step.listing.dtype.is_float and names.keys() >= {0, 1, 2}:
                return _Outputs((names[0], names[2], names[1]), call.step.scores.classes, y_first=True)
    return None


def _matches(before: LabelledBoxes, after: LabelledBoxes) -> list[float]:
    """The overlap of each pair. Each box takes the free one that it overlaps most."""
    is_free, found = np.ones(len(after), bool), []
    for corners, label in zip(before.corners, before.classes, strict=True):
        is_equal = (after.corners == corners).all(1)
        shares = np.where(is_equal, 1, overlaps(corners, after.corners)) * (
            is_free & (after.classes == label)
        )
        if shares.max(initial=0) >= _SAME_BOX:
            is_free[shares.argmax()] = False
            found.append(float(shares.max()))
    return found
