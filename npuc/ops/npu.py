"""Work that is already compiled for the NPU, as opaque nodes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from npuc.ir import DType, Graph, MultiResult, Node, TensorType, needed, require
from npuc.primitives.indexed import CheckIndices


@dataclass(frozen=True)
class NpuCall(MultiResult):
    """Runs a command stream. Operands: the driver payload, the stream's constants, then its inputs."""

    name = "npu_call"

    results: tuple[TensorType, ...]
    scratch_bytes: int
    # The dedicated SRAM that it uses, or None where the arena is the only working memory.
    fast_bytes: int | None = None

    def result_types(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        return self.results

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        """Only a simulator can run it, so it needs no row."""
        payload, constants, *_ = inputs
        require(payload.dtype is constants.dtype is DType.UINT8, "a payload and its constants are bytes")
        return TensorType(DType.UINT8, ())


class Arrival(NamedTuple):
    """Rows that firmware writes at an offset in the arena, after any driver payload has run."""

    payload: bytes
    first: int
    rows: int
    offset: int


class StreamedInput(NamedTuple):
    """An input, by its position, of which a rolling buffer holds only so many rows.

    The graph's first NPU call follows the last arrival. The earlier payloads share its constants and scratch.
    """

    input: int
    offset: int
    rows: int
    arrivals: tuple[Arrival, ...]


@dataclass(frozen=True)
class Placed:
    """A quantized graph with NPU calls in it, and the arena offsets that their streams rely on.

    The other operators run on the CPU. A tensor without an offset can go wherever there is room.
    """

    graph: Graph
    offsets: Mapping[Node, int]
    # Whether each call leaves every live tensor and state alone, and needs nothing of an earlier call's
    # scratch. Vela's calls promise neither.
    self_contained: bool = False
    streamed: StreamedInput | None = None
    # Without an NPU: steps run in stripes until the arena has at most these bytes, or can have no fewer.
    arena_budget: int | None = None
    # The inputs, by position, from which the NPU takes indices, and what it relies on.
    checks: tuple[tuple[int, CheckIndices], ...] = ()


def needed_with_calls(nodes: Sequence[Node], outputs: Iterable[Node]) -> tuple[Node, ...]:
    """One of Vela's calls may leave its work in the scratch for a later one, and list no result."""
    return needed(nodes, [*outputs, *(node for node in nodes if isinstance(node.op, NpuCall))])
