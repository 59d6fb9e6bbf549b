"""The top level of the config."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from npuc.config.custom import CustomEntry, OperatorName
from npuc.config.debug import Debug
from npuc.config.sections import (
    Cache,
    Calibrate,
    Check,
    Cut,
    Gates,
    Interface,
    LayerRule,
    LoopSettings,
    Name,
    Precision,
    Quantize,
    Schedule,
)
from npuc.config.stages import Stages
from npuc.config.task import TASK_PATH_KEYS, TaskSettings
from npuc.data import Preprocess
from npuc.data.npy import list_arrays
from npuc.data.text_labels import read_alphabet
from npuc.errors import InputError
from npuc.files.schema import Dimensions, Section, Size
from npuc.ir import Array
from npuc.limits import MAX_BATCH, MAX_PADDED_BOXES
from npuc.targets.vela_ini import VelaChoice, with_choice

VERSION = 1
_CI_KEYS = ("junit", "summary", "depfile")
PATH_KEYS = ("model", "output", "data", "eval_data", "calibration", *_CI_KEYS)


def _parse_fixed(value: Any) -> Any:
    if isinstance(value, Path):
        return value
    try:
        array = np.asarray(value)
        # YAML reads 1e-3 as text.
        array = array.astype(float) if array.dtype.kind == "U" else array
    except ValueError:
        array = np.empty(0)
    if not array.size or array.dtype.kind not in "biuf":
        raise ValueError("expected a number, a list of numbers, or the path of an .npy file")
    return array.tolist()


def _parse_rules(value: Any) -> Any:
    """A heading with nothing under it."""
    return value or ()


FixedValue = Annotated[Any, BeforeValidator(_parse_fixed)]


class Budgets(NamedTuple):
    """The config's keys of these names."""

    sram: int | None
    flash: int | None
    budget_for: str


class Config(Section):
    version: int = Field(default=1, ge=1, description="The version of the config format that the file is in.")
    model: Path | None = Field(default=None, description="The ONNX, TFLite or .pt2 model to compile.")
    output: Path | None = Field(default=None, description="The artifact; by default build/<model name>.npu.")
    target: str | tuple[str, ...] = Field(
        default="ethos-u55-128",
        description="A built-in target, or the path of a YAML file or of Vela's .ini; or a list of those.",
    )
    accelerator_config: str | None = Field(default=None, description="With an .ini: the NPU, as for Vela.")
    system_config: str | None = Field(default=None, description="With an .ini: the system in it.")
    memory_mode: str | None = Field(default=None, description="With an .ini: the memory mode in it.")
    arena_cache_size: Size | None = Field(default=None, description="With an .ini: the size of its SRAM.")
    data: Path | None = Field(
        default=None, description="Samples to calibrate on: .npz, .npy, a folder, or a YOLO data.yaml."
    )
    eval_data: Path | None = Field(default=None, description="Samples to check the result on.")
    calibration: Path | None = Field(default=None, description="A table from 'npuc calibrate' to reuse.")
    input_shape: dict[str, Dimensions] = Field(
        default_factory=dict, description="Shapes, by name, of the inputs whose sizes the model leaves open."
    )
    state: dict[str, Name] = Field(
        default_factory=dict, description="Each output that is a state, with the input that it feeds next."
    )
    fixed_inputs: dict[str, FixedValue] = Field(
        default_factory=dict,
        description="Inputs, by name, that become constants: a number, a list or an .npy file.",
    )
    max_detections: int | None = Field(
        default=None,
        ge=1,
        le=MAX_PADDED_BOXES,
        description="The most boxes that an ONNX NonMaxSuppression gives; by default the model's own bound.",
    )
    batch: int = Field(default=1, ge=1, le=MAX_BATCH, description="How many samples one call takes.")
    precision: Literal["auto", Precision] = Field(
        default="auto", description="The number format; 'auto' is int8, with int16 where the gates need it."
    )
    layers: Annotated[tuple[LayerRule, ...], BeforeValidator(_parse_rules)] = Field(
        default=(),
        description="Rules for the precision or the weights of some layers; later ones win.",
    )
    codegen: Literal["native", "vela"] | None = Field(
        default=None, description="The NPU code generator; by default native."
    )
    goal: Literal["speed", "memory", "balanced"] = Field(
        default="balanced", description="What the schedule favours."
    )
    sram: Size | None = Field(default=None, description="The budget for the arena; by default the board's.")
    flash: Size | None = Field(
        default=None, description="The budget for constants and commands; by default the board's."
    )
    budget_for: Literal["artifact", "tflite_micro"] = Field(
        default="artifact", description="What the budgets count: the C export, or the .ethosu.tflite at work."
    )
    opt_level: int = Field(default=2, ge=0, le=2, description="How much the graph is optimized, from 0 to 2.")
    drop_in: bool = Field(
        default=False,
        description="Give the .ethosu.tflite the source's inputs and outputs, and keep its variables inside.",
    )
    no_gate: bool = Field(default=False, description="Only warn when a gate fails, and write the artifact.")
    junit: Path | None = Field(default=None, description="A JUnit XML file to write: each gate is a test.")
    summary: Path | None = Field(default=None, description="A Markdown summary to write.")
    depfile: Path | None = Field(default=None, description="A list of the build's inputs, for Make or Ninja.")

    cut: Cut = Field(default=Cut(), description="The part of the model to compile.")
    cache: Cache = Field(default=Cache(), description="The caches of a decoder that concatenates.")
    loops: LoopSettings = Field(default=LoopSettings(), description="Loops and long recurrent layers.")
    preprocess: Preprocess = Field(
        default=Preprocess(), description="How images and recordings become input tensors."
    )
    stages: Stages = Field(default=Stages(), description="What the artifact does around the model.")
    custom_operators: dict[OperatorName, CustomEntry] = Field(
        default_factory=dict,
        description="Operators that C of your own computes, by ONNX domain.Type or TFLite custom code.",
    )
    calibrate: Calibrate = Field(default=Calibrate(), description="How activation ranges are measured.")
    quantize: Quantize = Field(default=Quantize(), description="The quantization scheme.")
    interface: Interface = Field(default=Interface(), description="The tensors that firmware sees.")
    schedule: Schedule = Field(default=Schedule(), description="The native code generator's search.")
    check: Check = Field(default=Check(), description="How the result is compared with the original.")
    task: TaskSettings = Field(default=TaskSettings(), description="The metrics of the model's own task.")
    gates: Gates = Field(default=Gates(), description="What the result must reach; 'off' disables a gate.")
    debug: Debug = Field(default=Debug(), description="Logs, dumps and checks of the compiler itself.")

    _file: Path | None = PrivateAttr(default=None)

    @model_validator(mode="before")
    @classmethod
    def _is_not_newer(cls, settings: Any) -> Any:
        """First of all, since the keys of a later version would otherwise be reported as misspelt."""
        version = str(settings.get("version")) if isinstance(settings, dict) else ""
        if version.isdecimal() and int(version) > VERSION:
            raise ValueError(
                f"it has format version {version}, but this npuc reads up to {VERSION}. Upgrade npuc"
            )
        return settings

    @model_validator(mode="after")
    def _detects_in_one_image(self) -> "Config":
        if self.stages.detect.head and self.batch > 1:
            raise ValueError("stages.detect takes one image a call, so leave out 'batch'")
        return self

    @property
    def file(self) -> Path | None:
        """The config file that was read, if any."""
        return self._file

    @property
    def targets(self) -> tuple[str, ...]:
        names = (self.target,) if isinstance(self.target, str) else self.target
        return with_choice(names, VelaChoice(*(str(getattr(self, key) or "") for key in VelaChoice._fields)))

    @property
    def only_target(self) -> str:
        if len(self.targets) != 1:
            raise InputError("The config lists several targets, but this takes one. Choose it with --target.")
        return self.targets[0]

    @property
    def budgets(self) -> Budgets:
        return Budgets(self.sram, self.flash, self.budget_for)

    @property
    def fixed_files(self) -> list[Path]:
        return [value for value in self.fixed_inputs.values() if isinstance(value, Path)]

    @property
    def task_files(self) -> list[Path]:
        named = (
            self.task.labels,
            self.task.calibration_labels,
            self.task.alphabet,
            self.stages.detect.anchors,
        )
        return [value for value in named if isinstance(value, Path)]

    def fixed_values(self) -> dict[str, Array]:
        return {
            name: _only_array(value) if isinstance(value, Path) else np.asarray(value)
            for name, value in sorted(self.fixed_inputs.items())
        }

    def portable(self) -> dict[str, Any]:
        """The settings as JSON data that does not depend on where files live. It validates as a `Config`."""
        settings = self.model_dump(mode="json", exclude={"output": True, "schedule": {"cache"}})
        settings = {key: value for key, value in settings.items() if key not in _CI_KEYS}
        settings["target"] = self.only_target
        for key in (*PATH_KEYS, "target"):
            if settings.get(key) is not None:
                settings[key] = Path(settings[key]).name
        settings["input_shape"] = dict(sorted(settings["input_shape"].items()))
        # An artifact must never lead anyone to compile a file.
        entries = sorted(settings["custom_operators"].items())
        settings["custom_operators"] = {name: entry | {"source": None} for name, entry in entries}
        # The values themselves, so that `verify` needs no other file.
        settings["fixed_inputs"] = {name: value.tolist() for name, value in self.fixed_values().items()}
        if self.stages.detect.anchors:
            settings["stages"]["detect"]["anchors"] = self.stages.detect.anchor_rows().tolist()
        if isinstance(alphabet := self.task.alphabet, Path):
            settings["task"]["alphabet"] = list(read_alphabet(alphabet))
        # Other data has other labels.
        settings["task"] |= dict.fromkeys(TASK_PATH_KEYS)
        # Looking into a build must not change its bytes.
        del settings["debug"]
        if passes := self.debug.portable():
            settings["debug"] = passes
        # A gate that is left out differs from one that is off.
        own = sorted(self.gates.outputs.items())
        settings["gates"]["outputs"] = {name: gates.model_dump(exclude_unset=True) for name, gates in own}
        if self.gates.sqnr_is_default:
            del settings["gates"]["sqnr_db"]  # or it would read back as the user's choice
        return settings


def _only_array(path: Path) -> Array:
    arrays = list_arrays(path)
    if len(arrays) != 1 or arrays[0].dtype.kind not in "biuf" or 0 in arrays[0].shape:
        raise InputError(f"fixed_inputs names {path}, which is not one array of numbers. Give an .npy file.")
    return arrays[0].read()
