"""Which micro-blocks and blocks an operation of a U85 may have.

A search calls these functions for every candidate block, so they do plain integer arithmetic only.
"""

from npuc.hardware.limits import SUB_KERNEL
from npuc.hardware.npus import Box, U85Npu, round_up
from npuc.hardware.operations import BRICK, HWC, Compute, Kind, Upscale
from npuc.hardware.u85.limits import MAX_BLOCK

_CHAIN_SLOTS = 6
# The input buffer is handed out in units of these rows and columns, by the NPU's size. They are for input
# blocks of up to 16 bytes in depth, up to 32, and more; and the second line is for a micro-block of 1 x 4.
_INPUT_UNITS = {
    128: (((1, 2), (1, 1), (1, 1)),) * 2,
    256: (((2, 2), (1, 2), (1, 1)), ((1, 4), (1, 2), (1, 1))),
    512: (((2, 2), (1, 2), (1, 1)), ((1, 4), (1, 2), (1, 1))),
    1024: (((2, 4), (2, 2), (1, 2)), ((2, 4), (1, 4), (1, 2))),
    2048: (((4, 4), (2, 4), (2, 2)), ((4, 4), (2, 4), (1, 4))),
}


def micro_blocks(npu: U85Npu, op: Compute) -> tuple[Box, ...]:
    """Those that the operation may use."""
    kind = op.kind
    if kind.is_elementwise or npu.macs == 512:
        return npu.micro_blocks
    size = 1 if kind is Kind.PASS else op.ifm.element.size
    if npu.macs > 512:
        plain, other = kind is not Kind.MATMUL, kind in (Kind.CONV, Kind.MATMUL)
    elif kind.is_resize or (kind is Kind.PASS and op.result is None):
        plain = other = True
    elif kind.reads_depth:
        plain, other = kind is Kind.CONV and size == 2 and _is_pointwise(op), True
    else:
        plain, other = size == 1, size > 1
    return tuple(block for block in npu.micro_blocks if (plain if block.depth == BRICK else other))


def _is_pointwise(op: Compute) -> bool:
    return op.kernel.height == op.kernel.width == 1 and not op.kernel.part_kernel


def pass_depth(npu: U85Npu, op: Compute) -> int:
    """How many input channels an operation that sums over them takes in at a time."""
    size = op.ifm.element.size
    if op.kernel.part_kernel:
        return 16
    if op.weight_format.sparse:
        return 128 // size
    return 32 if size == 4 or (npu.macs <= 256 and op.micro_block.depth == BRICK) else 64


def block_steps(op: Compute) -> Box:
    """Each side of a block is a multiple of this, unless it covers the whole depth."""
    height, width, depth = op.micro_block
    if op.kind.is_resize:
        return Box(1, 1, BRICK)
    steps = [height, width, max(depth, BRICK) if op.kind.reads_depth else BRICK]
    if op.ofm.bricks:
        steps[op.order[2]] = max(steps[op.order[2]], BRICK)
    return Box(*steps)


def largest_block(npu: U85Npu, op: Compute) -> Box:
    height, width, depth = (MAX_BLOCK[op.order.index(axis)] for axis in HWC)
    if op.kind.is_resize:
        unit, step, _ = op.sampling[1]
        return Box(1, min(max(-(-((chain_pixels(npu, op) - 2) * unit + 1) // step), 1), width), BRICK)
    return Box(height, width, BRICK if op.backwards == 2 else depth)


def chain_pixels(npu: U85Npu, op: Compute) -> int:
    """How many bricks of its input fit one slot of the chain buffer."""
    return npu.chain_bytes // (_CHAIN_SLOTS * BRICK * op.ifm.element.size)


def is_legal_block(npu: U85Npu, op: Compute, block: Box) -> bool:
    steps, most = block_steps(op), largest_block(npu, op)
    return (
        block.height <= most.height
        and block.width <= most.width
        and block.depth <= max(most.depth, op.micro_block.depth)
        and not (block.height % steps.height or block.width % steps.width)
        and (block.depth >= op.shape.depth or block.depth % steps.depth == 0)
    )


def fits_streams(npu: U85Npu, op: Compute, block: Box) -> bool:
    """Vela fits a row of an elementwise block into the output buffer, and what is repeated into the chain's.

    Whether the hardware needs that is not known.
    """
    for member in op.members if op.kind.is_elementwise else ():
        if block.width * block.depth * member.ifm.element.size > npu.output_bytes:
            return False
        pixels = block.width * op.micro_block.height
        for fm in member.inputs:
            bricks = 1 if fm.shape.depth < op.shape.depth else -(-block.depth // BRICK)
            repeats = fm.shape.depth < op.shape.depth or fm.shape.height < op.shape.height
            if repeats and pixels * bricks > chain_pixels(npu, member):
                return False
    return True


def buffer_share(npu: U85Npu, op: Compute, block: Box) -> float:
    """The larger of its shares of the input buffer and of the accumulators.

    Up to a half, the next block can be started while this one is finished.
    """
    if op.kind.is_elementwise or op.kind.is_resize:
        return 0.0
    sums = block.height * block.width * round_up(block.depth, BRICK) * (8 if op.wide_accumulators else 4)
    return max(sums / npu.accumulator_bytes, _input_bytes(npu, op, block) / npu.input_bytes)


def _input_bytes(npu: U85Npu, op: Compute, block: Box) -> int:
    if op.kind is Kind.PASS:
        return 0
    kernel, size, stored = op.kernel, op.ifm.element.size, op.ifm.shape
    height = (block.height - 1) * kernel.stride_y + min(kernel.height, SUB_KERNEL)
    width = (block.width - 1) * kernel.stride_x + min(kernel.width, SUB_KERNEL)
    if op.upscale:
        extra = op.upscale is Upscale.NEAREST
        height, width = (height + extra + 1) // 2, (width + extra + 1) // 2
    depth = pass_depth(npu, op) if op.kind.reads_depth else block.depth
    column = (depth * size > 16) + (depth * size > 32)
    tall, wide = _INPUT_UNITS[npu.macs][op.micro_block[:2] == (1, 4)][column]
    deep = min(16 << column, npu.macs // 4)

    def held(height: int, width: int, depth: int) -> int:
        return round_up(height, tall) * round_up(width, wide) * round_up(depth * size, deep)

    needed = held(height, width, min(depth, stored.depth) if op.kind.reads_depth else depth)
    return needed if op.kind in (Kind.CONV, Kind.MATMUL) else min(needed, held(*stored))
