"""Which output blocks are legal, and how each divides the NPU's own RAM.

A search calls these functions for every candidate block, so they do plain integer arithmetic only.
"""

from npuc.hardware.limits import SPLIT_DEPTH, SUB_KERNEL
from npuc.hardware.npus import BANK_BYTES, Box, U55Npu, round_up
from npuc.hardware.operations import SHRAM, Banks, Compute, Span, Upscale
from npuc.hardware.u55.limits import MAX_BLOCK

OUTPUT_BANKS = 2
TABLE_BANKS = 2
# Of a table for 8-bit values. Tables are numbered in steps of the smallest, with a byte for each.
TABLE_ENTRIES = 256


def banks_for(npu: U55Npu, op: Compute, block: Box) -> Banks | None:
    """The layout for `op` with this block in place of its own; None if that is illegal or does not fit."""
    if not is_legal_block(npu, block, op.ofm.shape.depth):
        return None
    end, inputs = usable_banks(npu, op), input_banks(npu, op, block)
    input_end = OUTPUT_BANKS + inputs
    if not op.kind.is_elementwise:
        accumulator_start = end - accumulator_banks(npu, op, block)
        return Banks(input_end, accumulator_start) if input_end <= accumulator_start else None
    if OUTPUT_BANKS + input_buffers(op) * inputs > end:
        return None
    return Banks(end, end, 0 if op.ifm2 is None else input_end)


def is_legal_block(npu: U55Npu, block: Box, output_depth: int) -> bool:
    height, width, depth = block
    micro = npu.micro_block
    return (
        0 < height <= MAX_BLOCK.height
        and 0 < width <= MAX_BLOCK.width
        and 0 < depth <= MAX_BLOCK.depth
        and not (height % micro.height or width % micro.width or depth % micro.depth)
        and (depth >= output_depth or depth % SPLIT_DEPTH == 0)
    )


def usable_banks(npu: U55Npu, op: Compute) -> int:
    """The operation works in the banks below this one."""
    spares_tables = npu.keeps_tables or op.activation.table is not None
    return npu.banks - TABLE_BANKS if spares_tables else npu.banks


def table_span(npu: U55Npu, op: Compute) -> Span | None:
    """Where the lookup table of `op` lies, if it has one."""
    number, output = op.activation.table, op.ofm.element
    if number is None:
        return None
    is_interpolated = (op.activation.forced or output).size > 1
    length = TABLE_BANKS * BANK_BYTES if is_interpolated else TABLE_ENTRIES * output.size
    return Span(SHRAM, npu.table_address + number * TABLE_ENTRIES, length)


def input_block(npu: U55Npu, op: Compute, block: Box) -> Box:
    """The input that SHRAM holds at one time for an output block."""
    kernel, micro = op.kernel, npu.micro_block
    height = (block.height - 1) * kernel.stride_y + min(kernel.height, SUB_KERNEL)
    width = (block.width - 1) * kernel.stride_x + min(kernel.width, SUB_KERNEL)
    if op.upscale:
        extra = op.upscale is Upscale.NEAREST
        height, width = (height + extra + 1) // 2, (width + extra + 1) // 2
    depth = slice_depth(op) if op.kind.reads_depth else block.depth
    return Box(round_up(height, micro.height), round_up(width, micro.width), depth)


def slice_depth(op: Compute) -> int:
    """How many input channels a convolution or a depth sum takes in at a time."""
    depth = op.ifm.shape.depth
    if op.ifm.element.size == 2:
        return round_up(min(depth, 16), 4)
    return round_up(min(depth, 16 if op.kernel.part_kernel else 32), 8)


def input_buffers(op: Compute) -> int:
    """Vela leaves room for a second input in unary operations too, so nothing shows that less will do."""
    return 2 if op.kind.is_elementwise and op.scalar is None else 1


def input_banks(npu: U55Npu, op: Compute, block: Box) -> int:
    """For one input."""
    height, width, depth = input_block(npu, op, block)
    size = op.ifm.element.size
    return _double_buffered(height * width * round_up(depth * size, 8), npu.input_granules[size == 4])


def accumulator_banks(npu: U55Npu, op: Compute, block: Box) -> int:
    height, width, depth = block
    if npu.micro_block.height == 2 and op.ofm.shape.height == op.kernel.height == 1:
        height = 1
    wide = op.wide_accumulators
    size = height * width * round_up(depth, 8) * (5 if wide else 4)
    return _double_buffered(size, npu.accumulator_granules[wide])


def _double_buffered(size: int, granule: int) -> int:
    return round_up(2 * -(-size // BANK_BYTES), granule)
