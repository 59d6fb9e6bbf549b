"""The pace of the NPU's units. Unless noted, the figures are those that Arm's compiler estimates with."""

from typing import NamedTuple

from npuc.hardware.limits import SUB_KERNEL
from npuc.hardware.npus import Box, U55Npu
from npuc.hardware.operations import Compute, Kind
from npuc.hardware.u55.shram import slice_depth
from npuc.targets import Timing

# Blocks are handed to the units at no more than this many times the pace of taking the stages in turn.
BLOCKS_IN_FLIGHT = 4


class ArrayWork(NamedTuple):
    """The cycles that go into one micro-block of output, shared out among the cores."""

    multiply: float
    # For its weights, which then serve every position in the block.
    decode: float
    # In a block of one position each step waits for the sum of the last. Other channels fill some of the
    # gaps; `lone_waits` is for a block without any.
    waits: float
    lone_waits: float
    # Of the kernel. The input is fetched for each.
    pieces: int
    # How many input channels are held at a time, if the operation sums over them; else 0.
    held_depth: int


def output_cycles(npu: U55Npu, timing: Timing, op: Compute) -> float:
    """What the output unit takes for an element, shared out among the cores."""
    lanes, kind = npu.macs // npu.cores // 32, op.kind
    if kind.is_elementwise and op.ifm.element.size == 4:
        cycles = max(3 / lanes, 1 + 1 / lanes) if kind.is_binary else max(2 / lanes, 0.5 + 1 / lanes)
    elif kind is Kind.MUL or (op.wide_accumulators and not kind.is_elementwise):
        cycles = max(3 / lanes, op.ofm.element.size / 8)
    elif kind in (Kind.ADD, Kind.SUB):
        cycles = (6 if op.operand_mode else 4) / lanes
    else:
        cycles = (1 if kind is Kind.MAX_POOL else 2) / lanes
    if op.activation.function:
        cycles = max(cycles, 1)
    return cycles * timing.output_scale / npu.cores


def tile(npu: U55Npu, op: Compute) -> Box:
    """The outputs that the MAC array works on at once. It can lay four positions along a single row."""
    height, width, _ = op.ofm.shape
    one_row = op.kind is Kind.CONV and height == op.kernel.height == 1 and width % 2 == 0
    return Box(1, 4, npu.micro_block.depth) if one_row and npu.micro_block.height == 2 else npu.micro_block


def array_work(npu: U55Npu, timing: Timing, op: Compute) -> ArrayWork:
    kind, size, pieces = op.kind, op.ifm.element.size, _sub_kernels(op)
    if kind in (Kind.MAX_POOL, Kind.AVERAGE_POOL):
        cycles = (
            sum(max(taps, 4) for taps in pieces) * timing.step_cycles * (1 / 4 if npu.macs == 32 else size)
        )
        return ArrayWork(cycles / npu.cores, 0, 0, 0, len(pieces), 0)
    if kind is Kind.DEPTHWISE:
        held, passes, together, step = 0, 1, 4, timing.step_cycles * size
    else:
        held = slice_depth(op)
        passes, together, step = -(-op.ifm.shape.depth // held), 1, timing.step_cycles
        if kind is Kind.CONV and op.kernel.part_kernel:
            # A step takes several taps of 8 channels, rather than one tap of all that are held.
            passes, together = passes * -(-held // 8), 2 if size == 2 else 4
    share = passes / npu.cores
    steps, wait = sum(-(-taps // together) for taps in pieces) * share, _accumulator_wait(npu, op)
    decode = steps * timing.decode_cycles * npu.micro_block.depth
    waits = (steps - len(pieces) * share) * wait
    return ArrayWork(steps * step, decode, waits, steps * wait, len(pieces), held)


def _sub_kernels(op: Compute) -> list[int]:
    """The number of taps in each piece of the kernel."""
    rows, columns = op.kernel.taps
    tall, wide = SUB_KERNEL // op.kernel.dilation_y, SUB_KERNEL // op.kernel.dilation_x
    return [
        min(tall, rows - y) * min(wide, columns - x)
        for y in range(0, rows, tall)
        for x in range(0, columns, wide)
    ]


def _accumulator_wait(npu: U55Npu, op: Compute) -> int:
    if npu.macs == 32:
        return 7 if op.wide_accumulators else 3
    return 3 if op.wide_accumulators and npu.macs <= 128 else 2
