"""Labelled boxes, and the model's class for each of theirs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from npuc.data.placement import Placement
from npuc.errors import InputError
from npuc.ir import Array

# COCO numbers its 80 categories from 1 to 90. TensorFlow's detectors keep the gaps.
_COCO_IDS = tuple(x for x in range(1, 91) if x not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83))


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


class ClassMap:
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
