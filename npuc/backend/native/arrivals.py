"""An input that arrives in rows.

The scheduler sees a first layer that writes the input, so the input rolls like any other tensor in a cascade.
Each stripe of that layer becomes a request to the firmware, between two calls of the NPU.
"""

from collections.abc import Iterator
from dataclasses import replace

from npuc.backend.native.layers import Layer
from npuc.backend.native.partition import Partition
from npuc.backend.native.schedule import Schedule
from npuc.backend.native.select.context import element_of
from npuc.backend.native.tensors import Storage, View
from npuc.errors import InputError
from npuc.hardware.evidence import RING_WRAP
from npuc.hardware.families import allows
from npuc.hardware.operations import Activation, Kind
from npuc.ir import Graph
from npuc.ops.npu import Arrival, StreamedInput
from npuc.targets import Target


def with_arrivals(parts: Partition, target: Target) -> Partition:
    """Changes the network, too."""
    graph, network, (first, *later) = parts.graph, parts.network, parts.runs
    node = graph.inputs[streamed_input(graph)]
    storage = parts.storages[node]
    readers = [index for index, step in enumerate(network.steps) if storage in step.reads]
    obstacles = {
        f"{target.name} keeps its arena in DRAM": target.fast,
        "schedule.precedent_only, or the target, rules out 'ring-wrap'": not allows(target, RING_WRAP),
        f"its shape {list(node.shape)} has only one row": storage.shape.height == 1,
        "the CPU needs it": not (first.on_npu and readers and readers[-1] in first.steps),
        "it holds indices, which the CPU checks": streamed_input(graph) in dict(parts.checks),
        "it is an output, too": storage in network.outputs,
        "it shares a buffer": any(x.side == "input" for x in graph.interface.buffers),
    }
    if reason := next((text for text, holds in obstacles.items() if holds), None):
        raise _refusal(graph, reason)
    network.inputs.remove(storage)
    storage.shared = False
    view = View.whole(storage, element_of(node.dtype), storage.shape)
    outside = replace(view, storage=Storage(storage.name, storage.shape, storage.element_size, b""))
    network.steps.insert(0, Layer(Kind.MAX, (outside,), view, Activation(0, 0), scalar=0, arrives=True))
    runs = [
        replace(run, steps=range(run.steps.start + (run is not first), run.steps.stop + 1))
        for run in (first, *later)
    ]
    return replace(parts, runs=tuple(runs), owners=(parts.owners[readers[0]], *parts.owners))


def streamed_input(graph: Graph) -> int:
    """The position of the largest input that is no state."""
    states = {state.input for state in graph.states}
    return max(range(len(graph.inputs)), key=lambda i: (i not in states) * graph.inputs[i].type.bytes)


def arrivals_of(parts: Partition, schedule: Schedule, payloads: Iterator[bytes]) -> StreamedInput:
    """Takes the payloads that run before the last rows arrive."""
    sequenced, index = schedule.allocated.sequenced, streamed_input(parts.graph)
    storage = parts.storages[parts.graph.inputs[index]]
    if not (ring := sequenced.layout[storage].ring):
        raise _refusal(parts.graph, "the layers that read it need all of it at once")
    offset, line = schedule.arena.offsets[storage], storage.row_elements * storage.element_size
    arrivals, has_run = list[Arrival](), False
    for task in sequenced.tasks:
        if task.index:
            has_run = True
            continue
        start, stop = task.rows.start, task.rows.stop
        wrap = min(start - start % ring + ring, stop)
        arrivals.append(
            Arrival(next(payloads) if has_run else b"", start, wrap - start, offset + start % ring * line)
        )
        if wrap < stop:
            arrivals.append(Arrival(b"", wrap, stop - wrap, offset))
        has_run = False
    return StreamedInput(index, offset, ring, tuple(arrivals))


def _refusal(graph: Graph, reason: str) -> InputError:
    name = graph.inputs[streamed_input(graph)].label
    return InputError(f"The input '{name}' cannot arrive in rows: {reason}. Turn schedule.stream_input off.")
