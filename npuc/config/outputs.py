"""The settings of the stages after the model, and of buffers."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from npuc.artifact.program import ALIGNMENT
from npuc.files.schema import Section


def _parse_members(value: Any) -> Any:
    """A list is names without offsets. YAML reads the numbers that exporters use for names as integers."""
    if isinstance(value, str):
        value = [name.strip() for name in value.split(",")]
    if isinstance(value, list | tuple):
        if len(set(map(str, value))) < len(value):
            raise ValueError("it names a tensor twice")
        value = dict.fromkeys(map(str, value))
    return {str(name): offset for name, offset in value.items()} if isinstance(value, dict) else value


class OutputStages(Section):
    sigmoid: bool = Field(default=False, description="Whether scores become probabilities, each on its own.")
    peaks: int | None = Field(
        default=None,
        description="For a heat map, the odd side of a window: a value that is not the largest of the window "
        "around it becomes 0.",
    )
    argmax: bool = Field(
        default=False, description="Whether the output becomes the int32 index of the first largest channel."
    )
    layout: Literal["channels_last", "source"] | None = Field(
        default=None, description="The layout on the device; by default that of interface.layout."
    )
    dequantize: bool = Field(default=False, description="Whether the device gives float32.")
    channel_axis: int | None = Field(
        default=None,
        description="The axis of the model's output that holds channels or classes; by default an image's "
        "channels, and otherwise the last.",
    )

    @field_validator("peaks")
    @classmethod
    def _has_centre(cls, size: int | None) -> int | None:
        if size is not None and (size < 3 or size % 2 == 0):
            raise ValueError("a window needs a centre and neighbours, so give an odd size of 3 or more")
        return size

    @model_validator(mode="after")
    def _indices_are_final(self) -> "OutputStages":
        others = [key for key in ("sigmoid", "peaks", "layout", "dequantize") if getattr(self, key)]
        if self.argmax and others:
            raise ValueError(f"argmax gives indices in the source's layout, so leave out '{others[0]}'")
        return self


class PackedBuffer(Section):
    members: Annotated[dict[str, int | None], BeforeValidator(_parse_members)] = Field(
        min_length=1,
        description="Inputs or outputs: a list, to lie one after another, or each name with its byte offset.",
    )
    align: int = Field(
        default=ALIGNMENT, description="Each member's offset is a multiple of this: 16, 32, 64 and so on."
    )

    @field_validator("align")
    @classmethod
    def _suits_npu(cls, align: int) -> int:
        if align < ALIGNMENT or align & (align - 1):
            raise ValueError(f"give a power of two, {ALIGNMENT} or more")
        return align
