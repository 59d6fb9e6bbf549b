"""The `task` section: what the model is for, and so which metrics judge it."""

from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeInt, model_validator

from npuc.config.sections import Names
from npuc.files.schema import Section

TASK_PATH_KEYS = ("labels", "calibration_labels")


class TaskSettings(Section):
    kind: (
        Literal[
            "classification", "detection", "segmentation", "keypoints", "embedding", "text", "language_model"
        ]
        | None
    ) = Field(default=None, description="What the model does, which decides the metrics.")
    gates: dict[str, float] = Field(
        default_factory=dict,
        description="Limits on metrics, such as map50: 0.3, or on their change, such as map50_drop: 0.01.",
    )
    labels: Path | None = Field(
        default=None, description="The labels of the checked samples, if npuc cannot find them."
    )
    calibration_labels: Path | None = Field(
        default=None, description="The labels of 'data', when there is eval_data too."
    )
    outputs: Names = Field(
        default=(), description="The outputs that the task is judged by, if several would suit."
    )
    classes: dict[NonNegativeInt, NonNegativeInt] = Field(
        default_factory=dict, description="The model's class for each class of the labels, if they differ."
    )
    confidence: float = Field(
        default=0.25, gt=0, le=1, description="The score from which a box counts as kept, lost or new."
    )
    points: Literal["xy", "yx"] = Field(default="xy", description="The order of a keypoint's coordinates.")
    alphabet: Path | tuple[str, ...] | None = Field(
        default=None, description="For text: a file with a symbol on each line, or a list of them."
    )
    blank: Literal["first", "last"] = Field(default="first", description="Which class is the blank of CTC.")
    pictures: bool = Field(
        default=True, description="Whether the reports hold pictures of the samples that changed most."
    )

    @model_validator(mode="after")
    def _has_kind(self) -> "TaskSettings":
        if self.kind is None and self.changed_keys:
            raise ValueError("give the task's 'kind'")
        return self

    @property
    def changed_keys(self) -> list[str]:
        return list(self.model_dump(exclude_defaults=True))
