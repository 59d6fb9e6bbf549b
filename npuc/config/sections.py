"""The sections of the config that steer quantization, scheduling and the check."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, model_validator

from npuc.files.schema import Section
from npuc.limits import MAX_STEPS


def _parse_names(value: Any) -> Any:
    """One name may stand alone, and YAML reads the numbers that exporters use for names as integers."""
    names = value if isinstance(value, list | tuple) else [value]
    return list(dict.fromkeys(map(str, names))) if all(type(x) in (str, int) for x in names) else value


def _parse_refinements(value: Any) -> Any:
    word = str(value).strip().lower()
    if word in ("on", "yes", "true"):
        return get_args(Refinement)
    if word in ("off", "no", "none", "false"):
        return ()
    return [name.strip() for name in word.split(",")] if isinstance(value, str) else value


Refinement = Literal["equalize", "ranges", "scores", "rounding", "bias"]
Precision = Literal["int8", "int16", "float32", "float16", "bfloat16"]
StoredAs = Literal["int8", "int4", "int2", "ternary", "binary", "float8", "uint4", "uint2", "uint1"]
Refinements = Annotated[tuple[Refinement, ...], BeforeValidator(_parse_refinements)]


def _parse_off(value: Any) -> Any:
    """YAML reads 'off' as false."""
    return "off" if value is False or value is None else value


def _parse_name(value: Any) -> Any:
    return str(value) if type(value) is int else value


Name = Annotated[str, BeforeValidator(_parse_name)]
Names = Annotated[tuple[str, ...], BeforeValidator(_parse_names)]


class Cut(Section):
    inputs: Names = Field(
        default=(), description="Tensors that become inputs; what computes them is left out."
    )
    outputs: Names = Field(default=(), description="Tensors that replace the model's outputs.")


class Cache(Section):
    context: int | None = Field(
        default=None, ge=2, description="For caches in 'state' that grow with each token: the most tokens."
    )
    position: Name | None = Field(
        default=None,
        description="The input that counts the tokens from 0; by default the one named like a position.",
    )

    @model_validator(mode="after")
    def _has_context(self) -> "Cache":
        if self.position and not self.context:
            raise ValueError("a position is only for caches that grow, so give their 'context' too")
        return self


class LoopSettings(Section):
    unroll: int | None = Field(
        default=None,
        ge=0,
        le=MAX_STEPS,
        description="The most steps to which a loop or a recurrent layer is unrolled. "
        "By default 64, but the .ethosu.tflite is still unrolled.",
    )
    limit: int | None = Field(
        default=None,
        ge=1,
        le=MAX_STEPS,
        description="The most steps of a loop that the model does not bound; one more is an error.",
    )


class Calibrate(Section):
    method: Literal["auto", "minmax", "moving_average", "percentile", "kl", "mse"] = Field(
        default="auto", description="How the range of each activation is chosen; 'auto' is minmax, refined."
    )
    percentile: float = Field(
        default=99.999, gt=50, le=100, description="The share of values that 'percentile' keeps, in percent."
    )
    momentum: float = Field(
        default=0.9, ge=0, lt=1, description="The weight that 'moving_average' gives to earlier batches."
    )
    outliers: Literal["drop", "keep"] = Field(
        default="drop", description="What becomes of one sample whose input is ten times any other's."
    )


class Quantize(Section):
    refine: Refinements = Field(
        default=get_args(Refinement),
        description="The steps that learn from the data: 'on' for all, 'off' for a quick build, or a list.",
    )
    weights: Literal["per_channel", "per_tensor"] = Field(
        default="per_channel", description="One weight scale for each output channel, or one for all."
    )
    activations: Literal["asymmetric", "symmetric"] = Field(
        default="asymmetric", description="Whether activations may have a zero point other than 0."
    )
    weight_bits: float = Field(
        default=8,
        ge=2,
        le=8,
        description="The bits of all weights, whole or not; fewer take less flash.",
    )
    weight_type: StoredAs | None = Field(
        default=None,
        description="The type that all weights are rounded to, and that CPU steps store them in; by default "
        "int8, or that of a float precision.",
    )

    @model_validator(mode="after")
    def _has_one_width(self) -> "Quantize":
        if self.weight_type and self.weight_bits != 8:
            raise ValueError("weight_type settles the bits of the weights, so leave out weight_bits")
        return self

    @model_validator(mode="before")
    @classmethod
    def _switch_as_word(cls, settings: Any) -> Any:
        """YAML reads 'on' and 'off' as booleans."""
        is_switch = isinstance(settings, dict) and isinstance(settings.get("refine"), bool)
        return settings | {"refine": str(settings["refine"])} if is_switch else settings


class LayerRule(Section):
    match: Name | None = Field(
        default=None, description="Nodes of the model, by name; * and ? are wildcards."
    )
    op: Name | None = Field(default=None, description="An operator, as the report's layers name it.")
    tensor: Name | None = Field(
        default=None, description="One tensor of the report's layers, and no operand."
    )
    precision: Precision | None = Field(
        default=None, description="The number format of the layers' results and operands."
    )
    weight_bits: float | None = Field(default=None, ge=2, le=8, description="The bits of their weights.")
    weight_type: StoredAs | None = Field(default=None, description="The type of their weights.")
    weight_steps: Literal["by_effect"] | None = Field(
        default=None,
        description="A step for each channel by its effect; weight_bits are then the median channel's.",
    )

    @model_validator(mode="after")
    def _is_complete(self) -> "LayerRule":
        if self.match is None and self.op is None and self.tensor is None:
            raise ValueError("a rule needs 'match', 'op' or 'tensor', to say which layers it is for")
        if self.precision is None and self.weight_bits is None and self.weight_type is None:
            raise ValueError("a rule needs 'precision', 'weight_bits' or 'weight_type'")
        if self.weight_steps and not self.weight_bits:
            raise ValueError("weight_steps needs weight_bits")
        if self.weight_bits and (self.weight_type or "float" in (self.precision or "")):
            raise ValueError("weight_bits goes with neither a weight_type nor a float precision")
        return self


class Interface(Section):
    layout: Literal["channels_last", "source"] = Field(
        default="channels_last", description="The layout of image inputs and outputs on the device."
    )
    split_outputs: Annotated[Literal["auto", "off"], BeforeValidator(_parse_off)] = Field(
        default="auto",
        description="Whether an output whose parts differ greatly in magnitude may become several tensors on "
        "the device. With 'off' it becomes one of 16 bits.",
    )


class Schedule(Section):
    effort: Literal["quick", "normal", "thorough"] = Field(
        default="normal", description="How long the native code generator searches for a schedule."
    )
    max_slowdown: float | None = Field(
        default=2.0,
        ge=1,
        description="How many times the fewest cycles the goal 'memory' may cost, unless 'sram' needs more; "
        "'off' gives the smallest arena at any cost.",
    )
    precedent_only: bool = Field(
        default=False,
        description="Whether the NPU is used only in ways that Vela's streams show, at some cost in speed.",
    )
    stream_input: bool = Field(
        default=False, description="Whether firmware hands over the largest input a few rows at a time."
    )
    cache: bool = Field(default=True, description="Whether searches are remembered, for quick rebuilds.")


class Check(Section):
    holdout: float = Field(
        default=0.2, gt=0, lt=1, description="The share of data held back when there is no eval_data."
    )
    simulate: int = Field(
        default=4, ge=1, description="On how many samples the command stream must equal the numpy executor."
    )
    # It changes no result, so an artifact does not record it.
    engine: Literal["auto", "gpu"] = Field(
        default="auto",
        exclude=True,
        description="What scores the samples: numpy or C, whichever is quicker, or a GPU.",
    )
    analysis: Annotated[Literal["off", "quick", "thorough"], BeforeValidator(_parse_off)] = Field(
        default="quick", description="How closely the report's table of layers is measured."
    )
    consecutive: bool = Field(
        default=True,
        description="For a model with state: whether samples follow each other, so that state is fed back. "
        "If not, each starts from the state in the data, or else from the initial one.",
    )


class OutputGates(Section):
    sqnr_db: float | None = Field(
        default=None, description="The least signal-to-quantization-noise ratio, in dB."
    )
    sqnr_about_mean_db: float | None = Field(
        default=None, description="The least SQNR in dB, with only what varies between samples as the signal."
    )
    max_error: float | None = Field(default=None, ge=0, description="The largest error of any one value.")
    cosine: float | None = Field(
        default=None, ge=-1, le=1, description="The least cosine similarity to the original."
    )
    top1_agreement: float | None = Field(
        default=None, ge=0, le=1, description="The least share of samples whose top class is unchanged."
    )
    accuracy_drop: float | None = Field(
        default=None, ge=0, lt=1, description="The largest loss of top-1 accuracy; 0.01 is one point."
    )


class Gates(OutputGates):
    sqnr_db: float | None = Field(
        default=15.0, description="The least signal-to-quantization-noise ratio of each output, in dB."
    )
    outputs: dict[str, OutputGates] = Field(
        default_factory=dict,
        description="By the name of an output or of a part: gates that replace the general ones for it.",
    )

    @property
    def sqnr_is_default(self) -> bool:
        """True unless the user set `sqnr_db`, even to its default value."""
        return "sqnr_db" not in self.model_fields_set
