"""What a command stream asks for, with the registers resolved.

A field that an operation does not use keeps its default, so equal work compares equal.
"""

from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import NamedTuple

from npuc.hardware.npus import Box, Npu

# The region number by which a DMA reaches the NPU's own RAM.
SHRAM = 0x103
BRICK = 16
# On a U85, the region numbers of its chain buffers, and of a result that stays in the accumulators.
CHAIN_BUFFERS = range(0x200, 0x203)
HELD = 0x300
# The axes of a result, in the order in which they are computed.
HWC = (0, 1, 2)


class Kind(Enum):
    """The value is the command's code and parameter."""

    CONV = (2, 0)
    DEPTHWISE = (3, 0)
    MAX_POOL = (5, 0)
    AVERAGE_POOL = (5, 1)
    DEPTH_SUM = (5, 2)
    MUL = (6, 0)
    ADD = (6, 1)
    SUB = (6, 2)
    MIN = (6, 3)
    MAX = (6, 4)
    LRELU = (6, 5)
    ABS = (6, 6)
    CLZ = (6, 7)
    SHR = (6, 8)
    SHL = (6, 9)
    # The rest are the U85's alone.
    MATMUL = (2, 1)
    SUM_POOL = (5, 3)
    PASS = (5, 4)
    MIN_POOL = (5, 5)
    ARGMAX_X = (5, 6)
    ARGMAX_Y = (5, 7)
    LSR = (6, 10)
    DIV = (6, 11)
    EQ = (6, 16)
    NE = (6, 17)
    GE = (6, 18)
    GT = (6, 19)
    AND = (6, 33)
    OR = (6, 34)
    XOR = (6, 35)
    NOT = (6, 36)
    AND_NOT = (6, 42)
    BILINEAR = (7, 0)
    NEAREST = (7, 2)
    # No commands: how a code generator speaks of an indexed `Dma` until that has its addresses.
    GATHER = (-1, 0)
    SCATTER = (-1, 1)

    def __init__(self, code: int, parameter: int) -> None:
        self.has_weights = code in (2, 3) and not parameter
        self.is_elementwise = code == 6
        self.is_binary = code == 6 and parameter not in (5, 6, 7, 36)
        self.is_resize, self.is_copy = code == 7, code < 0
        # Whether each output reads every input channel, and not only its own.
        self.reads_depth = (code, parameter) in ((2, 0), (2, 1), (5, 2))


class Round(IntEnum):
    DOUBLE = 0
    TRUNCATE = 1
    NATURAL = 2
    # The U85's: ties away from zero, and always down.
    SYMMETRIC = 3
    DOWN = 4


class Upscale(IntEnum):
    NONE = 0
    NEAREST = 1
    ZEROS = 2


class Span(NamedTuple):
    region: int
    start: int
    length: int

    @property
    def end(self) -> int:
        return self.start + self.length


class Factor(NamedTuple):
    multiplier: int = 1
    shift: int = 0


class InputScale(NamedTuple):
    """How a U85 rescales an operand: x * 2**headroom, by `multiplier` and `shift + headroom`."""

    multiplier: int = 1
    shift: int = 0
    headroom: int = 0
    rounding: Round = Round.DOUBLE


class Sampling(NamedTuple):
    """One axis of a resize: output i lies at input (i * step + offset) / unit."""

    unit: int
    step: int
    offset: int

    def inputs(self, start: int, end: int, size: int) -> tuple[int, int]:
        """The first of `size` inputs that outputs `start` to `end` read, and the one past the last."""
        first, last = ((at * self.step + self.offset) // self.unit for at in (start, end - 1))
        return min(max(first, 0), size - 1), min(last + 2, size)


class WeightFormat(NamedTuple):
    # Fixed-width values for one quick decoder, in place of compressed ones.
    fast: bool = False
    # Two of every four input channels are zero, and are skipped.
    sparse: bool = False


class Start(IntEnum):
    """What the accumulators hold when an operation begins."""

    ZERO = 0
    KEPT = 1
    IFM2 = 2


class Padding(NamedTuple):
    top: int = 0
    left: int = 0
    bottom: int = 0
    right: int = 0


class Banks(NamedTuple):
    """How SHRAM is divided, in bank numbers."""

    input_end: int = 0
    accumulator_start: int = 0
    # Only with a tensor as the second input.
    input2_start: int = 0


class Element(NamedTuple):
    size: int = 1
    signed: bool = True

    def __str__(self) -> str:
        return f"{'' if self.signed else 'u'}int{8 * self.size}"


@dataclass(frozen=True, slots=True)
class FeatureMap:
    """Columns from `width0` on are in tiles 1 and 3. Tile 2 starts at row `height0`, and 3 at `height1`."""

    region: int
    # What is stored: before upscaling, and with length 1 along a broadcast axis.
    shape: Box
    element: Element
    bases: tuple[int, int, int, int]
    height0: int
    height1: int
    width0: int
    stride_y: int
    stride_x: int
    stride_c: int
    # NHCWB16, which keeps channels in bricks of 16, rather than NHWC.
    bricks: bool = False
    zero_point: int = 0

    @staticmethod
    def internal(region: int, shape: Box, element: Element, zero_point: int = 0) -> "FeatureMap":
        """In a chain buffer or in the accumulators, where it has no addresses."""
        height, width, _ = shape
        return FeatureMap(
            region, shape, element, (0, 0, 0, 0), height, height, width, 0, 0, 0, True, zero_point
        )

    def address(self, y: int, x: int, c: int) -> int:
        right = x >= self.width0
        split = self.height1 if right else self.height0
        below = y >= split
        y, x, size = y - split * below, x - self.width0 * right, self.element.size
        row = self.bases[right + 2 * below] + y * self.stride_y
        if self.bricks:
            return row + c // BRICK * self.stride_c + (x * BRICK + c % BRICK) * size
        return row + x * self.stride_x + c * size


@dataclass(frozen=True, slots=True)
class Kernel:
    """Height and width are those of the dilated kernel."""

    height: int = 1
    width: int = 1
    stride_y: int = 1
    stride_x: int = 1
    dilation_y: int = 1
    dilation_x: int = 1
    part_kernel: bool = False

    @property
    def taps(self) -> tuple[int, int]:
        return (self.height - 1) // self.dilation_y + 1, (self.width - 1) // self.dilation_x + 1


FIRST_TABLE = 16
TANH, SIGMOID = 3, 4


@dataclass(frozen=True, slots=True)
class Activation:
    low: int
    high: int
    # 0 only clamps; or TANH, SIGMOID, or FIRST_TABLE plus a table's number.
    function: int = 0
    # The type in which the clamp works, if not the output's own.
    forced: Element | None = None
    # A U85 can leave the clamp out.
    clamps: bool = True

    @property
    def table(self) -> int | None:
        return self.function - FIRST_TABLE if self.function >= FIRST_TABLE else None


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Binary:
    """How an elementwise operation takes its two operands. The code generator's layers share these fields."""

    # With its zero point, it takes the place of a second input.
    scalar: int | None = None
    scalar_zero_point: int = 0
    # Operand A is the second input and B the first.
    swapped: bool = False
    # ADD and SUB. Mode 0 multiplies A by `scale_a` and B by `scale_b`; 1 rescales A by `scale_a`, and 2 B.
    operand_mode: int = 0
    scale_a: Factor = Factor()
    scale_b: int = 1


@dataclass(frozen=True, slots=True)
class Compute(Binary):
    """An operation of the kernel queue."""

    kind: Kind
    ifm: FeatureMap
    ofm: FeatureMap
    activation: Activation
    # The factor for all channels; None where it comes from `scales`, or where the kind applies none.
    scale: Factor | None = None
    rounding: Round = Round.DOUBLE
    kernel: Kernel = Kernel()
    padding: Padding = Padding()
    upscale: Upscale = Upscale.NONE
    # One span for each core.
    weights: tuple[Span, ...] = ()
    scales: tuple[Span, ...] = ()
    ifm2: FeatureMap | None = None
    wide_accumulators: bool = False
    block: Box = Box(1, 1, 1)
    banks: Banks = Banks()
    blockdep: int = 0
    # The rest are the U85's alone.
    micro_block: Box = Box(1, 1, 1)
    weight_format: WeightFormat = WeightFormat()
    # Of the operands A and B.
    input_scales: tuple[InputScale, ...] = ()
    # Down and across.
    sampling: tuple[Sampling, ...] = ()
    start: Start = Start.ZERO
    # Which axis of the result each axis of `ofm` is, and the one that is stored backwards.
    order: tuple[int, ...] = HWC
    backwards: int | None = None
    # Elementwise operations that take over the result block by block, through chain buffers.
    chained: tuple["Compute", ...] = ()

    @property
    def shape(self) -> Box:
        """Of the result, before it is transposed."""
        stored = self.ofm.shape
        return stored if self.order == HWC else Box(*(stored[self.order.index(axis)] for axis in HWC))

    @property
    def members(self) -> tuple["Compute", ...]:
        return (self, *self.chained)

    @property
    def reads(self) -> tuple[FeatureMap, ...]:
        """What it and its chain read from memory."""
        return tuple(fm for op in self.members for fm in op.inputs if fm.region < CHAIN_BUFFERS.start)

    def streams(self, fm: FeatureMap) -> bool:
        """Whether it takes one of its `reads` element by element, and not through a window."""
        is_own = fm is self.ifm or (fm is self.ifm2 and self.kind is Kind.MATMUL)
        return self.kind.is_elementwise or self.kind is Kind.PASS or not is_own

    @property
    def result(self) -> FeatureMap | None:
        """What it, or the end of its chain, writes to memory."""
        ofm = self.members[-1].ofm
        return None if ofm.region == HELD else ofm

    @property
    def inputs(self) -> tuple[FeatureMap, ...]:
        return (self.ifm,) if self.ifm2 is None else (self.ifm, self.ifm2)


class Rows(NamedTuple):
    """How a U85 copies in pieces. Each pair is for the rows of a plane, and for the planes."""

    length: int
    counts: tuple[int, int]
    source_strides: tuple[int, int]
    destination_strides: tuple[int, int]
    # An int32 for each row: its number in the source, or in the destination if the copy `scatters`.
    indices: Span | None = None
    scatters: bool = False
    last_index: int = 0

    def reach(self, at_source: bool) -> int:
        """The bytes from the first that may be touched to the last."""
        (rows, planes), is_indexed = self.counts, self.indices is not None and self.scatters != at_source
        across, down = self.source_strides if at_source else self.destination_strides
        return (self.last_index if is_indexed else rows - 1) * across + (planes - 1) * down + self.length


@dataclass(frozen=True, slots=True)
class Dma:
    # With `rows`, these are bounds.
    source: Span
    destination: Span
    rows: Rows | None = None

    @property
    def is_indexed(self) -> bool:
        """Such a copy does the work of a layer, as a kernel operation does."""
        return bool(self.rows and self.rows.indices)

    @property
    def sources(self) -> tuple[Span, ...]:
        return (self.source, self.rows.indices) if self.rows and self.rows.indices else (self.source,)


@dataclass(frozen=True, slots=True)
class Wait:
    """Holds up the commands after it until no more than `unfinished` operations of one queue are."""

    for_dma: bool
    unfinished: int


Operation = Compute | Dma | Wait


@dataclass(frozen=True)
class Stream:
    npu: Npu
    operations: tuple[Operation, ...]
    # The command words that each operation takes, with the register writes before it.
    words: tuple[int, ...]
    # Release 1.0 took a 32-bit output to be scaled like any other. Its artifacts keep their results.
    keeps_wide_scales: bool = False

    def name(self, index: int) -> str:
        """How messages refer to an operation."""
        operation = self.operations[index]
        kind = operation.kind.name if isinstance(operation, Compute) else type(operation).__name__.upper()
        return f"operation {index} ({kind})"


def input_extent(outputs: int, stride: int, kernel: int, padding: int, upscale: Upscale) -> int:
    """The stored rows or columns that are read. The hardware is never told; it works them out so."""
    extent = (outputs - 1) * stride + kernel - padding
    return -(-extent // 2) if upscale else extent
