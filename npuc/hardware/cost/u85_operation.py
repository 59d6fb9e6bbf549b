"""The cost of one kernel operation of a U85, with its chain, when nothing else is running.

The slowest unit, bus or read channel sets the pace; the first block has to fill the pipeline and the last
to drain it. The units' rates and the sizes of the read buffers are those that Arm's compiler estimates with.
"""

from typing import NamedTuple

from npuc.hardware.cost.buses import Bus, Buses, read_run, stored_depth
from npuc.hardware.cost.operation import Bound, Busy, Cost
from npuc.hardware.cost.window import Axis
from npuc.hardware.limits import SUB_KERNEL
from npuc.hardware.npus import Box, U85Npu, round_up
from npuc.hardware.operations import BRICK, CHAIN_BUFFERS, HELD, Compute, FeatureMap, Kind
from npuc.hardware.u85.blocks import buffer_share, pass_depth
from npuc.hardware.u85.weights import WeightOrder
from npuc.targets import Timing

# In elements a cycle, by the NPU's size: outputs of 8, 16, 32 and 64 bits; then from two 32-bit inputs to a
# narrow or chained output, and to one of 32 bits.
_OUTPUT_RATES = {
    128: (2, 2, 2, 1, 1, 1),
    256: (4, 4, 4, 2, 2, 2),
    512: (8, 8, 4, 2, 4, 4),
    1024: (16, 8, 4, 2, 8, 4),
    2048: (32, 16, 8, 4, 16, 8),
}
_DIVISION_CYCLES = 33
# How many bytes can be asked for ahead: of streamed operands, of a window's input, and of fast weights.
_READ_BUFFERS = {
    128: (1024, 1664, 2048),
    256: (1664, 2048, 2048),
    512: (2048, 2048, 4096),
    1024: (4096, 4096, 3328),
    2048: (4096, 4096, 4096),
}
# A read buffer is not always full of requests.
_BUFFER_SHARE = 0.8
# The units and the buses do not overlap perfectly: this share of the quicker one's time shows. It is fitted.
_STALL_SHARE = 0.25
_BEAT = 16
# A micro-block takes this many input channels a cycle.
_LANES = 8
# The defaults of `Timing`, to which the rates here belong.
_STEP_CYCLES = _DECODE_CYCLES = 4
# For a tap of a micro-block.
_POOL_CYCLES = 4
# Weights a cycle from a standard decoder, up to one share of zeros and from another on; and the fast one's.
_DENSE_RATE, _SPARSE_RATE, _DENSE_ZEROS, _SPARSE_ZEROS = 8, 32, 0.5, 0.9
_FAST_RATE, _PALETTE_RATE = 32, 64
# A stream does not say how many of its weights are zero, but each other one takes at least about this.
_BITS_PER_NONZERO = 4


class _Flow(NamedTuple):
    """Bytes on their way between a memory and the NPU."""

    bus: Bus
    # For how long they keep the bus busy, and how long they take if the bus is free.
    busy: float
    cycles: float


def _read(bus: Bus, size: float, run: int, buffer: int) -> _Flow:
    """A bus is held up by its beats, or by the reads that it can have in flight; a channel by its buffer."""
    run = min(run, bus.burst)
    moved = size / run * round_up(run, _BEAT)
    busy = max(moved * bus.cycles_per_byte, size / run * bus.read_latency / bus.reads)
    return _Flow(bus, busy, max(busy, moved * bus.read_latency / (buffer * _BUFFER_SHARE)))


def _write(bus: Bus, size: float, run: int) -> _Flow:
    run = min(run, bus.burst)
    busy = (
        size / run * max(round_up(run, _BEAT) * bus.cycles_per_byte, bus.write_latency / max(bus.writes, 1))
    )
    return _Flow(bus, busy, busy)


class U85Pricer:
    """What does not depend on the block is worked out once."""

    def __init__(self, npu: U85Npu, timing: Timing, buses: Buses, op: Compute) -> None:
        self.npu, self.timing, self.buses, self.op, self.shape = npu, timing, buses, op, op.shape
        self.streams, self.windows, self.fast_weights = _READ_BUFFERS[npu.macs]
        self.slides = not (
            op.kind.is_elementwise or op.kind.is_resize or op.kind.is_copy or op.kind is Kind.PASS
        )
        height, width, depth = self.shape
        rate = sum(_output_cycles(npu, member) for member in op.members) * timing.output_scale
        self.output = rate * height * width * round_up(depth, _OUTPUT_RATES[npu.macs][0])
        self.multiply = multiply_cycles(npu, op) * timing.step_cycles / _STEP_CYCLES if self.slides else 0.0
        self.decode = decode_cycles(npu, op) * timing.decode_cycles / _DECODE_CYCLES if op.weights else 0.0
        self.constants = self._constants()
        self.held = pass_depth(npu, op) if op.kind.reads_depth else 0
        self.axes = [self._axis(axis) for axis in (0, 1)]
        self.operands = [fm for fm in op.reads if op.streams(fm) or op.kind.is_resize]

    def cost(self, block: Box) -> Cost:
        op, (height, width, depth) = self.op, self.shape
        part = Box(min(block[0], height), min(block[1], width), min(block[2], depth))
        # Weights and scales are fetched and decoded again for each block of the plane.
        sweeps = -(-height // part.height) * -(-width // part.width)
        blocks, share = (
            sweeps * -(-depth // part.depth),
            part[0] * part[1] * part[2] / (height * width * depth),
        )

        reads = [self._operand(fm, part, blocks) for fm in self.operands]
        reads += self._windows(part, sweeps) if self.slides else []
        reads += [_Flow(bus, busy * sweeps, cycles * sweeps) for bus, busy, cycles in self.constants]
        writes = [self._result(op.result, part)] if op.result else []
        array = max(self.multiply, self.decode * sweeps)
        # Without room for two blocks, the MAC array and the output unit take turns.
        in_turn = op.kind.reads_depth and buffer_share(self.npu, op, block) > 0.5
        work = array + self.output if in_turn else max(array, self.output)
        bound: Bound = "output" if self.output > array else "macs" if array == self.multiply else "decode"
        busy: Busy = {}
        transfer, memory = 0.0, ""
        for bus, taken, cycles in reads + writes:
            busy[bus.memory] = busy.get(bus.memory, 0.0) + taken
            transfer, memory = max((transfer, memory), (max(cycles, busy[bus.memory]), bus.memory))
        bound = memory if transfer > work else bound
        work = max(work, transfer) + _STALL_SHARE * min(work, transfer)

        fill = max((flow.bus.read_latency for flow in reads), default=0.0)
        drain = sum(flow.bus.write_latency for flow in writes) + 0.0
        if self.slides:
            # The array needs a whole pass of input before it starts, and gives out a whole block at its end.
            first = reads[len(self.operands)]
            passes = -(-op.ifm.shape.depth // self.held) if self.held else 1
            fill = max(fill, first.bus.read_latency + first.cycles * share / passes)
            drain += share * min(array, max([self.output, *(flow.cycles for flow in writes)]))
        steady = work + self.timing.operation_cycles
        return Cost(steady + fill + drain, bound, busy, steady, fill, drain, blocks)

    def _constants(self) -> list[_Flow]:
        op, timing = self.op, self.timing
        ahead = self.fast_weights if op.weight_format.fast else timing.weight_bytes_in_flight
        spans = [(span, ahead) for span in op.weights] + [
            (x, timing.scale_bytes_in_flight) for x in op.scales
        ]
        return [_read(self.buses[x.region], x.length, max(x.length, 1), buffer) for x, buffer in spans]

    def _axis(self, axis: int) -> Axis:
        op, kernel = self.op, self.op.kernel
        extent, stride = ((kernel.height, kernel.stride_y), (kernel.width, kernel.stride_x))[axis]
        padding, zoom = op.padding[axis] + op.padding[axis + 2], 2 if op.upscale else 1
        return Axis(
            self.shape[axis], op.ifm.shape[axis], stride, min(extent, SUB_KERNEL) - stride, padding, zoom, 1
        )

    def _windows(self, part: Box, sweeps: int) -> list[_Flow]:
        op, ifm, kernel = self.op, self.op.ifm, self.op.kernel
        fetches = -(-kernel.height // SUB_KERNEL) * -(-kernel.width // SUB_KERNEL)
        if self.held:
            # An operation that sums over channels reads all of them again for each slice of its output.
            fetches *= -(-self.shape.depth // part.depth)
        (_, rows), (wide, columns) = self.axes[0].fetched(part.height), self.axes[1].fetched(part.width)
        size = rows * columns * stored_depth(ifm, ifm.shape.depth) * ifm.element.size * fetches
        flows = [
            _read(self.buses[ifm.region], size, read_run(ifm, wide, self.held or part.depth), self.windows)
        ]
        if op.kind is Kind.MATMUL and (fm := op.ifm2):
            size = fm.shape.width * stored_depth(fm, fm.shape.depth) * fm.element.size * sweeps
            flows.append(
                _read(self.buses[fm.region], size, read_run(fm, part.depth, self.held), self.streams)
            )
        return flows

    def _operand(self, fm: FeatureMap, part: Box, blocks: int) -> _Flow:
        height, width, depth = fm.shape
        rows, columns, channels = map(min, part, fm.shape)
        if fm.shape == self.shape:
            count = height * width * stored_depth(fm, depth)
        elif self.op.kind.is_resize:
            # Each row of the result reads the two that it lies between.
            count = (
                (1 + (self.op.kind is Kind.BILINEAR)) * self.shape.height * width * stored_depth(fm, depth)
            )
            channels = min(depth, BRICK)
        else:
            # What is broadcast is read again for every block.
            count = rows * columns * channels * blocks
        run = read_run(fm, columns, channels)
        return _read(self.buses[fm.region], count * fm.element.size, run, self.streams)

    def _result(self, ofm: FeatureMap, part: Box) -> _Flow:
        height, width, depth = ofm.shape
        _, columns, channels = (part[axis] for axis in self.op.order)
        size = height * width * stored_depth(ofm, depth) * ofm.element.size
        return _write(self.buses[ofm.region], size, read_run(ofm, columns, channels))


def multiply_cycles(npu: U85Npu, op: Compute) -> float:
    """Of the MAC array. For an operation that does not use it, a measure of its micro-blocks' waste."""
    size, count = op.ifm.element.size, 1.0
    for extent, step in zip(op.shape, op.micro_block, strict=True):
        count *= -(-extent // step)
    (rows, columns), kernel = op.kernel.taps, op.kernel
    tall, wide = SUB_KERNEL // kernel.dilation_y, SUB_KERNEL // kernel.dilation_x
    pieces = [
        min(tall, rows - y) * min(wide, columns - x)
        for y in range(0, rows, tall)
        for x in range(0, columns, wide)
    ]
    if op.kind.reads_depth:
        depth = pass_depth(npu, op)
        taps = (
            sum(_part_kernel_taps(x, op.weight_format.sparse) for x in pieces)
            if kernel.part_kernel
            else sum(pieces)
        )
        cycles = taps * round_up(op.ifm.shape.depth, depth) / _LANES / (1 + op.weight_format.sparse)
    elif op.kind is Kind.DEPTHWISE:
        cycles = sum(pieces)
    else:
        cycles = sum(pieces) * _POOL_CYCLES
    return count * cycles * size


def _part_kernel_taps(taps: int, sparse: bool) -> int:
    """They go in sets of five, and the last set takes no less than two would. With sparsity both double."""
    sets, rest = divmod(taps, 5 << sparse)
    return (5 << sparse) * sets + (max(rest, 2 << sparse) if rest else 0)


def _output_cycles(npu: U85Npu, op: Compute) -> float:
    """For one element."""
    if op.ofm.region == HELD:
        return 0.0
    if op.kind is Kind.DIV:
        return _DIVISION_CYCLES
    rates, before, after = _OUTPUT_RATES[npu.macs], op.ifm.element.size, op.ofm.element.size
    if op.ofm.region in CHAIN_BUFFERS and 4 in (before, after):
        rate = rates[4]
    elif op.kind.is_binary and before == 4:
        rate = rates[5 if after == 4 else 4]
    else:
        rate = rates[after.bit_length() - 1]
    is_slow = op.order.index(1) < op.order.index(0) or op.backwards == 1 or (op.kind.is_resize and before > 1)
    return 1 / (min(rate, rates[0] / 2) if is_slow else rate)


def decode_cycles(npu: U85Npu, op: Compute) -> float:
    """For all its weights, once."""
    (rows, columns), inputs = op.kernel.taps, 1 if op.kind is Kind.DEPTHWISE else op.ifm.shape.depth
    count, bits = (
        WeightOrder.of(npu, op).length(op.shape.depth, inputs),
        8 * sum(x.length for x in op.weights),
    )
    if op.weight_format.fast:
        return count / (_FAST_RATE if bits >= 8 * count else _PALETTE_RATE)
    zeros = 1 - min(op.shape.depth * rows * columns * inputs, bits / _BITS_PER_NONZERO) / count
    rise = min(max((zeros - _DENSE_ZEROS) / (_SPARSE_ZEROS - _DENSE_ZEROS), 0), 1)
    return count / npu.decoders / (_DENSE_RATE + rise * (_SPARSE_RATE - _DENSE_RATE))
