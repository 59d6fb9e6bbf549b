"""A model's input seen as a picture, and how pixels become its values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npuc.data.preprocess import Normalization
from npuc.data.spec import InputSpec
from npuc.errors import InputError
from npuc.ir import Shape


@dataclass(frozen=True)
class Picture:
    spec: InputSpec
    settings: Normalization
    channels_first: bool
    channels: int
    size: Shape

    @staticmethod
    def of(spec: InputSpec, settings: Normalization, section: str) -> "Picture":
        """Checks the settings against the input. `section` is where the config has them."""
        first, shape = _is_channels_first(spec, settings, section), spec.shape[-3:]
        channels, size = (shape[0], shape[1:]) if first else (shape[2], shape[:2])
        if channels not in (1, 3):
            raise InputError(
                f"As {'NCHW' if first else 'NHWC'}, the input '{spec.name}' {list(spec.shape)} has "
                f"{channels} channels, but images have 1 or 3. Correct {section}.layout, or give arrays."
            )
        if channels == 1 and (settings.channel_order == "bgr" or len(settings.mean + settings.std) > 2):
            raise InputError(
                f"The input '{spec.name}' is greyscale, so {section}.mean and {section}.std take one value, "
                f"and {section}.channel_order does not apply."
            )
        return Picture(spec, settings, first, channels, size)

    @property
    def takes_pixels(self) -> bool:
        """A uint8 input takes them as they are, even a quantized one."""
        return self.spec.dtype == np.uint8 and not self.settings.normalizes

    def in_order(self, rgb: NDArray[Any]) -> NDArray[Any]:
        """With the colours, which are the last axis, in the model's order."""
        return rgb[..., ::-1] if self.settings.channel_order == "bgr" else rgb

    def in_layout(self, values: NDArray[Any]) -> NDArray[Any]:
        """[rows, columns, channels], in the input's shape."""
        return (values.transpose(2, 0, 1) if self.channels_first else values).reshape(self.spec.shape)

    def tensor(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """The input's value for [rows, columns, channels] in the model's order of colours."""
        if self.takes_pixels:
            return self.in_layout(pixels)
        settings = self.settings
        scale, mean, std = (np.array(x, np.float32) for x in (settings.scale, settings.mean, settings.std))
        with np.errstate(all="ignore"):  # `convert` reports what is not finite
            return self.in_layout((pixels.astype(np.float32) * scale - mean) / std)


def _is_channels_first(spec: InputSpec, settings: Normalization, section: str) -> bool:
    if len(spec.shape) != 3 and (len(spec.shape) != 4 or spec.shape[0] != 1):
        raise InputError(
            f"The input '{spec.name}' has shape {list(spec.shape)}, which is not that of one image. "
            "Give its data as an .npz or .npy file"
            + ("." if section == "preprocess" else f", without {section}.")
        )
    if settings.layout is not None:
        return settings.layout == "nchw"
    if spec.channels_first is None:
        raise InputError(
            f"The model does not show which axis of the input '{spec.name}' {list(spec.shape)} holds the "
            f"channels. Set {section}.layout to nchw or nhwc."
        )
    return spec.channels_first
