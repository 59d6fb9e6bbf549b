"""The settings that take a camera's frame to a model's input, on the device."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from npuc.data.preprocess import MAX_SIDE, Anchor, Fill, ImageSize, Normalization
from npuc.files.schema import parse_dimensions
from npuc.ir.frame import SUBSAMPLING, ChromaSiting, ColourMatrix, ColourRange, PixelFormat

_Corner = Annotated[tuple[NonNegativeInt, NonNegativeInt], BeforeValidator(parse_dimensions)]


class InputStages(Normalization):
    """In order: crop, resize, colour conversion, letterbox, normalization, layout, quantization."""

    format: PixelFormat = Field(default="rgb", description="How the frame's bytes are laid out.")
    width: int | None = Field(
        default=None, gt=0, le=MAX_SIDE, description="The frame's size in pixels; by default the model's."
    )
    height: int | None = Field(
        default=None, gt=0, le=MAX_SIDE, description="The frame's size in pixels; by default the model's."
    )
    matrix: ColourMatrix = Field(
        default="bt601", description="The standard that defines a YUV frame's colours."
    )
    range: ColourRange = Field(
        default="limited", description="Whether a YUV frame's luma spans 16 to 235, or 0 to 255."
    )
    chroma_siting: ChromaSiting = Field(
        default="centre", description="Whether a chroma sample lies between its two columns, or on the left."
    )
    crop: ImageSize | None = Field(default=None, description="HxW of the part of the frame that is used.")
    crop_origin: _Corner | None = Field(
        default=None, description="The crop's top row and left column; by default it is centred."
    )
    fit: Literal["stretch", "letterbox", "cover"] = Field(
        default="stretch",
        description="How the picture takes the model's size: distorted, whole with bars, or cut to fill it.",
    )
    anchor: Anchor = Field(default="centre", description="Where 'letterbox' and 'cover' align the picture.")
    fill: Fill = Field(
        default=(0.0,), description="The pixel value of a letterbox's bars: one, or one a channel."
    )
    interpolation: Literal["nearest", "bilinear"] = Field(
        default="bilinear", description="The filter for resizing, and for upsampling chroma."
    )
    antialias: bool = Field(
        default=True, description="Whether 'bilinear' widens when it shrinks, so that every pixel counts."
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> "InputStages":
        if (self.width is None) != (self.height is None):
            raise ValueError("give both the frame's 'width' and its 'height', or neither")
        is_yuv, blends = self.format in SUBSAMPLING, self.interpolation == "bilinear"
        needs = {
            **dict.fromkeys(("matrix", "range"), (is_yuv, "format nv12, i420, i422 or yuyv")),
            "chroma_siting": (is_yuv and blends, "a YUV format and interpolation bilinear"),
            "crop_origin": (self.crop is not None, "'crop'"),
            "anchor": (self.fit != "stretch", "fit letterbox or cover"),
            "fill": (self.fit == "letterbox", "fit letterbox"),
            "antialias": (blends, "interpolation bilinear"),
        }
        for key in self.changed_keys:
            if key in needs and not needs[key][0]:
                raise ValueError(f"'{key}' has no effect without {needs[key][1]}")
        return self
