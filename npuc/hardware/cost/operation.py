"""The cost of one kernel operation with nothing else running.

Blocks flow through a pipeline: read the input, multiply, scale, write. The slowest unit or bus sets the
pace; the first block has to fill the pipeline and the last to drain it.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

from npuc.hardware.cost import rates
from npuc.hardware.cost.buses import CONSTANTS, Buses, read_run, stored_depth, write_run
from npuc.hardware.cost.window import input_axes
from npuc.hardware.limits import RECORD_BYTES
from npuc.hardware.npus import Box, U55Npu
from npuc.hardware.operations import Compute
from npuc.targets import MemoryName, Timing

Bound = Literal["macs", "output", "decode"] | MemoryName
Busy = dict[MemoryName, float]


class Cost(NamedTuple):
    cycles: float
    # The unit or memory that sets the pace.
    bound: Bound
    # For how many cycles each memory is in use.
    busy: Busy
    # What the cycles would be if the neighbouring operations hid all of `fill` and `drain`.
    steady: float
    # Until the first block's input is there, and from the end of the last block's multiplying.
    fill: float
    drain: float
    blocks: float


Pricer = Callable[[Box], Cost]


def pricer(npu: U55Npu, timing: Timing, buses: Buses, op: Compute) -> Pricer:
    """The cost as a function of the block shape. What does not depend on that is worked out once."""
    return (_Elementwise if op.kind.is_elementwise else _Windowed)(npu, timing, buses, op).cost


def _total(
    timing: Timing, work: float, bound: Bound, busy: Busy, fill: float, drain: float, blocks: float
) -> Cost:
    cycles = work + fill + drain
    for memory, taken in busy.items():
        if taken > work:
            work, bound = taken, memory
    overhead = timing.operation_cycles
    return Cost(max(cycles, work) + overhead, bound, busy, work + overhead, fill, drain, blocks)


class _Elementwise:
    def __init__(self, npu: U55Npu, timing: Timing, buses: Buses, op: Compute) -> None:
        self.timing = timing
        self.cores, self.ofm, self.sink = npu.cores, op.ofm, buses[op.ofm.region]
        self.inputs = [(fm, buses[fm.region]) for fm in op.inputs]
        height, width, depth = op.ofm.shape
        self.elements = height * width * stored_depth(op.ofm, depth)
        self.output = rates.output_cycles(npu, timing, op) * self.elements
        # Elements stream through without waiting for the rest of their block, and constants are read ahead.
        self.latency = max((bus.read_latency for fm, bus in self.inputs if fm.region != CONSTANTS), default=0)

    def cost(self, block: Box) -> Cost:
        ofm, sink = self.ofm, self.sink
        height, width, depth = ofm.shape
        rows, columns, channels = min(block[0], height), min(block[1], width), min(block[2], depth)
        blocks = -(-height // rows) * -(-width // columns) * -(-depth // channels)
        write = sink.cycles(ofm.element.size, write_run(ofm, columns, channels, self.cores))
        busy = {sink.memory: write * self.elements}
        drain = sink.write_latency + write * rows * columns * channels
        fill = 0.0
        for fm, bus in self.inputs:
            tall, wide, deep = fm.shape
            read = bus.cycles(fm.element.size, read_run(fm, min(columns, wide), min(channels, deep)))
            held = min(rows, tall) * min(columns, wide) * min(channels, deep)
            # What is broadcast is read again for every block.
            count = height * width * stored_depth(fm, depth) if fm.shape == ofm.shape else held * blocks
            busy[bus.memory] = busy.get(bus.memory, 0.0) + read * count
            fill = max(fill, bus.read_latency + read * held)
        issue = (max(fill, drain) * (blocks - 1) + self.output) / rates.BLOCKS_IN_FLIGHT
        return _total(
            self.timing, max(self.output, issue), "output", busy, self.latency, sink.write_latency, blocks
        )


class _Windowed:
    """Convolutions, pools and sums: whatever goes through the MAC array."""

    def __init__(self, npu: U55Npu, timing: Timing, buses: Buses, op: Compute) -> None:
        self.timing = timing
        self.op, self.cores = op, npu.cores
        self.source, self.sink = buses[op.ifm.region], buses[op.ofm.region]
        self.tile = tall, wide, deep = rates.tile(npu, op)
        height, width, depth = op.ofm.shape
        self.positions, self.groups = -(-height // tall) * -(-width // wide), -(-depth // deep)
        self.array = rates.array_work(npu, timing, op)
        self.per_output = rates.output_cycles(npu, timing, op)
        self.constants: Busy = {}
        for span in op.weights + op.scales:
            bus = buses[span.region]
            self.constants[bus.memory] = self.constants.get(bus.memory, 0) + span.length * bus.cycles_per_byte
        latency = buses[op.scales[0].region].read_latency if op.scales else 0
        self.per_scale = latency * RECORD_BYTES / timing.scale_bytes_in_flight
        # Each core waits for the weights that it has asked for before it asks for more.
        self.weight_latency = buses[op.weights[0].region].read_latency if op.weights else 0
        self.weight_memory = buses[op.weights[0].region if op.weights else CONSTANTS].memory
        longest = max((span.length for span in op.weights), default=0)
        self.weight_requests = self.weight_latency * longest / timing.weight_bytes_in_flight
        self.rows, self.columns = input_axes(npu, op)

    def cost(self, block: Box) -> Cost:
        ofm, sink, array, (tall, wide, deep) = self.op.ofm, self.sink, self.array, self.tile
        height, width, depth = ofm.shape
        rows, columns, channels = min(block[0], height), min(block[1], width), min(block[2], depth)
        # Weights and scales are fetched and decoded again for each block of the plane.
        sweeps = -(-height // rows) * -(-width // columns)
        positions, groups = -(-rows // tall) * -(-columns // wide), -(-channels // deep)
        # A block at the edge counts for the part of it that is used.
        blocks = self.positions * self.groups / (positions * groups)

        multiply, decode = array.multiply * self.positions, array.decode * sweeps
        waits = 0.0 if positions > 1 else sweeps * (array.waits if groups > 1 else array.lone_waits)
        macs = (max(multiply, decode) + waits) * self.groups / blocks
        scaling = self.per_output * rows * columns * channels
        output = max(scaling, self.per_scale * channels)

        busy = {memory: cycles * sweeps for memory, cycles in self.constants.items()}
        fill = self._read(rows, columns, channels, busy)
        write = sink.cycles(ofm.element.size, write_run(ofm, columns, channels, self.cores))
        busy[sink.memory] = busy.get(sink.memory, 0.0) + write * height * width * stored_depth(ofm, depth)
        store = sink.write_latency + write * rows * columns * channels

        issue = (macs + output + (abs(store - fill) if blocks > 1 else 0)) / rates.BLOCKS_IN_FLIGHT
        bound: Bound = "output" if output > macs else "decode" if decode > multiply else "macs"
        work = max(macs, output, issue) * blocks
        if self.weight_requests * sweeps > work:
            work, bound = self.weight_requests * sweeps, self.weight_memory
        drain = min(macs, scaling) + store
        return _total(self.timing, work, bound, busy, max(fill, self.weight_latency), drain, blocks)

    def _read(self, rows: int, columns: int, channels: int, busy: Busy) -> float:
        """Adds the input's traffic to `busy`, and returns the time until one block of it has arrived."""
        ifm, bus, fetches = self.op.ifm, self.source, self.array.pieces
        if self.array.held_depth:
            # An operation that sums over channels reads all of them again for each slice of its output.
            fetches *= -(-self.op.ofm.shape.depth // channels)
            channels = self.array.held_depth
        (tall, all_rows), (wide, all_columns) = self.rows.fetched(rows), self.columns.fetched(columns)
        read = bus.cycles(ifm.element.size, read_run(ifm, wide, channels))
        count = all_rows * all_columns * stored_depth(ifm, ifm.shape.depth) * fetches
        busy[bus.memory] = busy.get(bus.memory, 0.0) + read * count
        return bus.read_latency + read * tall * wide * min(channels, ifm.shape.depth)
