"""The input stages of one input: their geometry, and their meaning in plain numpy.

This is the reference that the compiled stages are held to, so it uses none of npuc's operators.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npuc.data.frames import to_pixels, unpack
from npuc.data.input_stages import InputStages
from npuc.data.picture import Picture
from npuc.data.spec import InputSpec
from npuc.errors import InputError
from npuc.ir import Shape
from npuc.ir.frame import CODE_RANGES, LUMA_WEIGHTS, SUBSAMPLING, Box, Frame


@dataclass(frozen=True)
class Span:
    """Along one axis: the frame's pixels that are used, and those of the model's input that they fill."""

    source: range
    target: range

    def samples(self, subsampling: int) -> range:
        """Those that cover the source, in a plane with one for so many pixels."""
        return range(self.source.start // subsampling, math.ceil(self.source.stop / subsampling))


@dataclass(frozen=True)
class Camera:
    stages: InputStages
    frame: Frame
    picture: Picture
    # Rows, then columns.
    spans: tuple[Span, ...]

    @staticmethod
    def of(spec: InputSpec, stages: InputStages) -> "Camera":
        """Checks the stages against the model's input."""
        section = f"stages.inputs.{spec.name}"
        picture = Picture.of(spec, stages, section)
        height, width = stages.height or picture.size[0], stages.width or picture.size[1]
        spans = fitted(stages.fit, stages.anchor, _cropped(stages, height, width, section), picture.size)
        boxes = _box(*(span.source for span in spans)), _box(*(span.target for span in spans))
        frame = Frame(stages.format, width, height, *boxes, stages.matrix, stages.range, stages.chroma_siting)
        down, across = SUBSAMPLING.get(frame.format, (1, 1))
        if height % down or width % across:
            raise InputError(
                f"There are no {frame}: chroma is subsampled, so {section} needs an even width"
                + (" and height." if down > 1 else ".")
            )
        if len(stages.fill) > picture.channels:
            raise InputError(f"The input '{spec.name}' is greyscale, so {section}.fill takes one value.")
        return Camera(stages, frame, picture, spans)

    @property
    def name(self) -> str:
        return self.picture.spec.name

    @property
    def spec(self) -> InputSpec:
        """What the data holds for this input."""
        return InputSpec(self.name, self.frame.shape, np.dtype(np.uint8), frame=self.frame)

    def pixels(self, stored: NDArray[Any]) -> NDArray[np.uint8]:
        """A frame as [rows, columns, channels] of the model's size and order of colours."""
        first, *chroma = unpack(stored, self.frame)
        planes = [self._resized(first, (1, 1))]
        planes += [self._resized(plane, SUBSAMPLING[self.frame.format]) for plane in chroma]
        colours = self.picture.in_order(to_pixels(self._coloured(np.dstack(planes))))
        canvas = np.full((*self.picture.size, self.picture.channels), self.stages.fill, np.uint8)
        rows, columns = (span.target for span in self.spans)
        canvas[rows.start : rows.stop, columns.start : columns.stop] = colours
        return canvas

    def _resized(self, plane: NDArray[Any], subsampling: Shape) -> NDArray[np.uint8]:
        values = np.atleast_3d(plane).astype(np.float64)
        for axis, (span, step) in enumerate(zip(self.spans, subsampling, strict=True)):
            values = values.take(span.samples(step), axis)
            if step > 1 or len(span.source) != len(span.target):
                values = np.tensordot(self._weights(axis, step), values, (1, axis)).swapaxes(0, axis)
        return to_pixels(values)

    def _weights(self, axis: int, step: int) -> NDArray[Any]:
        """[outputs, samples]. Pixel i of the frame reaches from i to i + 1."""
        span, stages = self.spans[axis], self.stages
        samples, outputs = np.array(span.samples(step)), np.arange(len(span.target))[:, None]
        centres = span.source.start + (outputs + 0.5) * len(span.source) / len(span.target)
        if stages.interpolation == "nearest":
            return np.asarray(centres // step == samples, np.float64)
        sites = samples * step + (0.5 if axis and stages.chroma_siting == "left" else step / 2)
        reach = max(len(span.source) / len(span.target), step) if stages.antialias else step
        weights = np.maximum(1 - np.abs(centres - sites) / reach, 0)
        return np.asarray(weights / weights.sum(1, keepdims=True))

    def _coloured(self, values: NDArray[np.uint8]) -> NDArray[Any]:
        """RGB, or grey if either the frame or the model is."""
        frame, is_grey = self.frame, self.picture.channels == 1
        if not frame.is_yuv:
            rgb = values[..., ::-1] if frame.is_bgr else values
            return rgb @ np.array(LUMA_WEIGHTS["bt601"])[:, None] if is_grey and rgb.shape[2] > 1 else rgb
        (kr, kg, kb), (black, lumas, chromas) = LUMA_WEIGHTS[frame.matrix], CODE_RANGES[frame.range]
        y, u, v = np.dsplit((values - np.array([black, 128, 128])) / [lumas, chromas, chromas] * 255, 3)
        red, blue = y + 2 * (1 - kr) * v, y + 2 * (1 - kb) * u
        return y if is_grey else np.dstack([red, (y - kr * red - kb * blue) / kg, blue])


def _box(rows: range, columns: range) -> Box:
    return Box(rows.start, columns.start, len(rows), len(columns))


def _cropped(stages: InputStages, rows: int, columns: int, section: str) -> tuple[range, range]:
    height, width = (stages.crop[0], stages.crop[-1]) if stages.crop else (rows, columns)
    top, left = stages.crop_origin or (max(rows - height, 0) // 2, max(columns - width, 0) // 2)
    if top + height > rows or left + width > columns:
        raise InputError(
            f"A crop {height} high and {width} wide, from row {top} and column {left}, does not fit a frame "
            f"{rows} high and {columns} wide. Correct {section}.crop, which is height first."
        )
    return range(top, top + height), range(left, left + width)


def fitted(fit: str, anchor: str, crop: tuple[range, range], size: Shape) -> tuple[Span, ...]:
    zooms = [length / len(source) for length, source in zip(size, crop, strict=True)]
    spans = []
    for source, length, sides in zip(crop, size, (("top", "bottom"), ("left", "right")), strict=True):
        halves = 0 if sides[0] in anchor else 2 if sides[1] in anchor else 1
        span = Span(source, range(length))
        if fit == "letterbox":
            span = Span(source, _anchored(span.target, len(source) * min(zooms), halves))
        elif fit == "cover":
            span = Span(_anchored(source, length / max(zooms), halves), span.target)
        spans.append(span)
    return tuple(spans)


def _anchored(whole: range, length: float, halves: int) -> range:
    """A part of about `length`, with so many halves of the spare room before it."""
    count = max(round(length), 1)
    return whole[(len(whole) - count) * halves // 2 :][:count]
