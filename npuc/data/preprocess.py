"""The settings that turn image files into input tensors, and those that input stages share with them."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from npuc.files.schema import Dimensions, Section

MAX_SIDE = 16384
RECORDING_KEYS = ("sample_rate", "short", "long", "align", "hop", "columns")


def _parse_channels(value: Any) -> Any:
    if isinstance(value, str):
        return value.split(",")
    return [value] if isinstance(value, int | float) else value


def _check_channels(values: tuple[float, ...]) -> tuple[float, ...]:
    if len(values) not in (1, 3):
        raise ValueError("expected one value, or three")
    return values


def _check_size(size: tuple[int, ...]) -> tuple[int, ...]:
    if len(size) not in (1, 2) or max(size) > MAX_SIDE:
        raise ValueError(f"expected one number or HxW, up to {MAX_SIDE}")
    return size


def _check_pixel(values: tuple[float, ...]) -> tuple[float, ...]:
    if not all(value.is_integer() and 0 <= value <= 255 for value in values):
        raise ValueError("'fill' takes whole numbers from 0 to 255")
    return values


Anchor = Literal[
    "centre", "top", "bottom", "left", "right", "top_left", "top_right", "bottom_left", "bottom_right"
]
PerChannel = Annotated[tuple[float, ...], BeforeValidator(_parse_channels), AfterValidator(_check_channels)]
Fill = Annotated[PerChannel, AfterValidator(_check_pixel)]
ImageSize = Annotated[Dimensions, AfterValidator(_check_size)]


class Normalization(Section):
    """How a model takes its pixels. One, from 0 to 255, becomes `(pixel * scale - mean) / std`."""

    channel_order: Literal["rgb", "bgr"] = Field(default="rgb", description="The model's order of colours.")
    scale: float = Field(
        default=1.0, gt=0, description="Multiplies each pixel; may be a ratio such as 1/255."
    )
    mean: PerChannel = Field(
        default=(0.0,), description="Subtracted after scale: one value, or one a channel."
    )
    std: PerChannel = Field(default=(1.0,), description="Divides the result: one value, or one a channel.")
    layout: Literal["nchw", "nhwc"] | None = Field(
        default=None, description="The layout of the model's input, where npuc cannot tell."
    )

    @property
    def changed_keys(self) -> list[str]:
        """The keys that differ from their defaults."""
        return list(self.model_dump(exclude_defaults=True))

    @property
    def normalizes(self) -> bool:
        return self.scale != 1 or set(self.mean) != {0} or set(self.std) != {1}

    @field_validator("scale", mode="before")
    @classmethod
    def _parse_ratio(cls, scale: Any) -> Any:
        if not (isinstance(scale, str) and "/" in scale):
            return scale
        try:
            numerator, denominator = map(float, scale.split("/"))
            return numerator / denominator
        except (ValueError, ZeroDivisionError):
            raise ValueError("expected a number, or a ratio such as 1/255") from None

    @field_validator("std")
    @classmethod
    def _check_positive(cls, std: tuple[float, ...]) -> tuple[float, ...]:
        if any(value <= 0 for value in std):
            raise ValueError("every value must be greater than 0")
        return std


class Preprocess(Normalization):
    """What the host does to image files and recordings. Sizes are height first."""

    resize: ImageSize | None = Field(
        default=None, description="HxW, or one number for the short side; by default the model's size."
    )
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos", "box"] = Field(
        default="bilinear", description="The filter for resizing."
    )
    crop: ImageSize | None = Field(
        default=None, description="A centre crop: after resizing if it has the model's size, else before."
    )
    fit: Literal["stretch", "letterbox"] = Field(
        default="stretch", description="How an image takes the model's size: distorted, or whole with bars."
    )
    anchor: Anchor = Field(default="centre", description="Where 'letterbox' aligns the image.")
    fill: Fill = Field(
        default=(0.0,), description="The pixel value of a letterbox's bars: one, or one a channel."
    )
    sample_rate: int | None = Field(
        default=None,
        gt=0,
        description="The model's sample rate in Hz. A file with another rate is refused.",
    )
    short: Literal["pad", "refuse"] = Field(
        default="pad", description="What becomes of a recording that is shorter than the model's input."
    )
    long: Literal["cut", "frame", "refuse"] | None = Field(
        default=None,
        description="What becomes of a longer one; unset, sound is cut with a warning, a table framed.",
    )
    align: Literal["start", "centre", "end"] = Field(
        default="start", description="Where a recording that is padded or cut meets the model's input."
    )
    hop: int | None = Field(
        default=None,
        gt=0,
        description="How many readings apart frames begin; by default they do not overlap.",
    )
    columns: tuple[str, ...] = Field(
        default=(),
        description="The columns to take from a sensor table; by default all but times and labels.",
    )

    @model_validator(mode="after")
    def _has_one_way_to_fit(self) -> "Preprocess":
        is_letterbox = self.fit == "letterbox"
        for key in ("resize", "crop") if is_letterbox else ("anchor", "fill"):
            if key in self.changed_keys:
                raise ValueError(
                    f"'{key}' has no effect {'with' if is_letterbox else 'without'} fit letterbox"
                )
        return self
