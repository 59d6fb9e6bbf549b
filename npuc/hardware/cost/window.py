"""How much of its input an operation fetches. Neighbouring blocks each fetch the rows that they share."""

from typing import NamedTuple

from npuc.hardware.limits import SUB_KERNEL
from npuc.hardware.npus import U55Npu
from npuc.hardware.operations import Compute, Upscale


class Axis(NamedTuple):
    """The rows or the columns of an operation."""

    outputs: int
    inputs: int
    stride: int
    # What the first output of a block adds to its stride.
    margin: int
    padding: int
    # 2 with upscaling, else 1.
    zoom: int
    multiple: int

    def fetched(self, block: int) -> tuple[int, int]:
        """The input that one full block of outputs fetches, and that all the blocks do."""
        outputs, inputs, stride, margin, padding, zoom, multiple = self
        full, rest = divmod(outputs, block)
        one = -(-(block * stride + margin) // (zoom * multiple)) * multiple
        last = -(-(rest * stride + margin) // (zoom * multiple)) * multiple if rest else 0
        held = min(one, inputs)
        # Padding is not fetched.
        return held, max(held, min(full * held + min(last, inputs), full * one + last - padding // zoom))


def input_axes(npu: U55Npu, op: Compute) -> tuple[Axis, Axis]:
    kernel, (top, left, bottom, right) = op.kernel, op.padding
    zoom, extra = 2 if op.upscale else 1, op.upscale is Upscale.NEAREST

    def axis(index: int, extent: int, stride: int, padding: int) -> Axis:
        margin = min(extent, SUB_KERNEL) - stride + extra
        outputs, inputs = op.ofm.shape[index], op.ifm.shape[index]
        return Axis(outputs, inputs, stride, margin, padding, zoom, npu.micro_block[index])

    rows = axis(0, kernel.height, kernel.stride_y, top + bottom)
    return rows, axis(1, kernel.width, kernel.stride_x, left + right)
