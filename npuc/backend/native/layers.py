"""NPU operations on whole tensors, before they are cut into stripes and given addresses."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from npuc.backend.native.tensors import Storage, View
from npuc.hardware.npus import Box
from npuc.hardware.operations import (
    HWC,
    Activation,
    Binary,
    Factor,
    InputScale,
    Kernel,
    Kind,
    Padding,
    Round,
    Sampling,
    WeightFormat,
)
from npuc.ir import Array, Node


@dataclass(frozen=True, eq=False)
class Weights:
    """Values [outputs, rows, columns, inputs], with a bias, multiplier and shift for each output."""

    values: Array
    biases: Array
    multipliers: Array
    shifts: Array


@dataclass(frozen=True, eq=False)
class Layer(Binary):
    """Views have three axes, of which the last is dense. The fields mean what those of `Compute` do."""

    kind: Kind
    inputs: tuple[View, ...]
    output: View
    activation: Activation
    # In the form that the NPU loads.
    table: bytes | None = None
    scale: Factor | None = None
    rounding: Round = Round.DOUBLE
    kernel: Kernel = Kernel()
    # Only top and left matter; the rest follows from the sizes.
    padding: Padding = Padding()
    weights: Weights | None = None
    wide_accumulators: bool = False
    # Set where the stride down, of the kernel or the input, is one that the NPU lacks.
    # An operation of one row has no use for it.
    row_by_row: bool = False
    # Set where the inputs after the first are weight streams, one for each core, which earlier layers wrote
    # for blocks of this depth. `weights` then has no values.
    stream_block_depth: int = 0
    # Set on the layer that stands for the firmware, as it hands over the rows of an input.
    arrives: bool = False
    # For a sum: the two taps of a depthwise convolution that gives the same results.
    taps: Weights | None = None
    # Set on that convolution. Its two inputs are the upper and the lower tile of one.
    stacked: bool = False
    input_scales: tuple[InputScale, ...] = ()
    sampling: tuple[Sampling, ...] = ()
    # The output is as it is stored. Its rows stay its rows, and are never reversed.
    order: tuple[int, ...] = HWC
    backwards: int | None = None
    # Layers that run as one, each reading the result of the last. The other fields are then the first's,
    # but for the inputs that any of them reads from memory, in turn, the last's output, and the one table.
    chain: tuple[Layer, ...] = ()

    @cached_property
    def rows(self) -> int:
        return self.output.shape[0]

    @cached_property
    def reads(self) -> tuple[Storage, ...]:
        return tuple(dict.fromkeys(x.storage for x in self.inputs if x.storage.data is None))

    @cached_property
    def writes(self) -> tuple[Storage, ...]:
        return (self.output.storage,)

    @cached_property
    def is_pointwise(self) -> bool:
        """Whether each element of its output comes from those at the same place."""
        return self.kind.is_elementwise and self.order == HWC

    def follows_output(self, x: View) -> bool:
        """Whether an input is read at the output's own rows, unless it has only one."""
        joins = self.chain and any(x is other for other in self.inputs[len(self.chain[0].inputs) :])
        return bool(self.kind.is_elementwise or self.kind is Kind.MATMUL or joins)

    def input_rows(self, x: View, start: int, end: int) -> tuple[int, int]:
        """The rows of an input that output rows `start` to `end` are computed from."""
        if self.stream_block_depth and x is not self.inputs[0]:
            return 0, 1
        if self.follows_output(x):
            return (start, end) if x.shape[0] > 1 else (0, 1)
        if self.sampling:
            return self.sampling[0].inputs(start, end, x.shape[0])
        stride, top = self.kernel.stride_y, self.padding.top
        return max(start * stride - top, 0), min((end - 1) * stride - top + self.kernel.height, x.shape[0])


class Variant(NamedTuple):
    """One of the ways in which the NPU can go about a layer. All give the same results."""

    part_kernel: bool = False
    micro_block: Box = Box(1, 1, 1)
    weight_format: WeightFormat = WeightFormat()


class Tuning(NamedTuple):
    block: Box
    variant: Variant


@dataclass(frozen=True, eq=False)
class HostStep:
    """An operator that the CPU runs. The scheduler only has to leave room for it."""

    node: Node
    reads: tuple[Storage, ...]
    # Its result, and room for what it needs on the way.
    writes: tuple[Storage, ...]


Step = Layer | HostStep


@dataclass
class Network:
    """Steps in the order in which they run, and the storages that exist before and after them."""

    steps: list[Step] = field(default_factory=list)
    inputs: list[Storage] = field(default_factory=list)
    outputs: list[Storage] = field(default_factory=list)
    # These are among both. Each holds an old value, and then a new one.
    states: set[Storage] = field(default_factory=set)
    # Inputs, or outputs, that lie at fixed distances: each one's offset from the first, ascending.
    bundles: list[dict[Storage, int]] = field(default_factory=list)

    @property
    def is_streamed(self) -> bool:
        return any(isinstance(step, Layer) and step.arrives for step in self.steps[:1])
