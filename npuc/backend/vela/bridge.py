"""The Vela bridge: write TFLite, let Vela compile it, and read the result back.

Whatever runs on the CPU is shown to Vela only as a custom operator, so it comes back unchanged.
Where Vela's code proves wrong, the node at fault joins those on the CPU.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ai_edge_litert import schema_py_generated as schema

from npuc.backend.generator import Aim
from npuc.backend.index_checks import may_leave_range
from npuc.backend.link import link
from npuc.backend.vela.core import Core, core_of, restore
from npuc.backend.vela.driver import LateRefusal, Optimise, VelaEstimate, run_vela
from npuc.backend.vela.exactness import as_shown, why_inexact
from npuc.backend.vela.safety import rehearse, with_safe_blockdeps
from npuc.errors import InputError
from npuc.formats.tflite.reader import read_placed
from npuc.formats.tflite.writer import why_inexpressible, write_with_stand_ins
from npuc.hardware.npus import StreamError
from npuc.ir import Builder, Graph, IllFormed, MultiResult, Node, needed
from npuc.ops import Placed, Reshape, Result
from npuc.ops.custom import why_on_cpu
from npuc.ops.results import result, results_of
from npuc.targets import Target

__all__ = ["VelaEstimate", "VelaResult", "compile_with_vela", "run_vela"]

_OPTIMISE: dict[str, Optimise] = {"speed": "Performance", "balanced": "Performance", "memory": "Size"}


@dataclass(frozen=True)
class VelaResult:
    placed: Placed
    # Why each node of the given graph that runs on the CPU does so, by its name.
    on_cpu: dict[str, str]
    estimated_cycles: int


def compile_with_vela(graph: Graph, target: Target, goal: Aim, sram: int | None = None) -> VelaResult:
    """Places a quantized graph. Vela aims at `sram` bytes but may exceed them, so the caller has to check."""
    # With a fast scratch, Vela's limit is for that. A lower one would only push tensors into the arena.
    limit = sram if target.fast_bytes is None else target.fast_bytes
    bridge = _Bridge(core_of(graph), target, _OPTIMISE[goal], limit)
    on_cpu = {node: reason for node in bridge.core.graph.nodes if (reason := _why_hidden(node))}
    while isinstance(outcome := bridge.attempt(on_cpu), _Fault):
        on_cpu |= bridge.blame(on_cpu, outcome)
    return outcome


class _Garbled(Exception):
    """Vela's file does not hold the tensors that it was given, as when it moves a reshape into a stand-in."""


@dataclass(frozen=True)
class _Fault:
    cause: str


@dataclass(frozen=True)
class _Bridge:
    core: Core
    target: Target
    optimise: Optimise
    sram: int | None

    def attempt(self, on_cpu: Mapping[Node, str]) -> VelaResult | _Fault:
        try:
            return self._place(dict(on_cpu))
        except LateRefusal:
            return _Fault("Vela rewrites it into something that the NPU cannot run")
        except _Garbled:
            return _Fault("Vela changes the tensors around it")
        except StreamError as error:
            return _Fault(f"Vela's code is wrong with it on the NPU: {error}")

    def blame(self, on_cpu: Mapping[Node, str], fault: _Fault) -> dict[Node, str]:
        """Bisects for a node such that all is well with only those before it on the NPU, and not with it too.

        A stream does not say which node an operation is for, and most faults need two nodes to meet.
        """
        nodes = self._offered(on_cpu)
        sound, faulty = 0, len(nodes)
        while faulty - sound > 1:
            middle = (sound + faulty) // 2
            outcome = self.attempt({**on_cpu, **dict.fromkeys(nodes[middle:], "")})
            if isinstance(outcome, _Fault):
                faulty, fault = middle, outcome
            else:
                sound = middle
        return {nodes[sound]: fault.cause}

    def _offered(self, on_cpu: Mapping[Node, str]) -> list[Node]:
        return [
            node for node in self.core.graph.nodes if node not in on_cpu and node in self.core.whole.users
        ]

    def _place(self, on_cpu: dict[Node, str]) -> VelaResult:
        graph, target = self.core.whole, self.target
        # Each round hides what Vela turned down in the one before.
        while self._offered(on_cpu):
            codes = {
                node: f"npuc:{index}" for index, node in enumerate(on_cpu) if not isinstance(node.op, Result)
            }
            tflite, owners = write_with_stand_ins(self.core.graph, codes, as_shown)
            compiled, estimate = run_vela(tflite, target, self.optimise, self.sram)
            if refused := _refused(compiled, owners, estimate.refusals) | _dropped(compiled, owners):
                if refused.keys() <= on_cpu.keys():
                    raise _Garbled
                on_cpu |= refused
                continue
            fast_bytes = estimate.sram_bytes if target.fast else None
            try:
                placed = self._read_back(compiled, codes, owners, fast_bytes)
            except (InputError, IllFormed) as error:
                if not (reshapes := self._entering_reshapes(on_cpu)):
                    raise _Garbled from error
                on_cpu |= dict.fromkeys(reshapes, "Vela would drop this reshape")
                continue
            rehearse(graph, link(placed, target.accelerator).program)
            return VelaResult(placed, _by_name(graph, on_cpu), estimate.cycles)
        live = replace(graph, nodes=needed(graph.nodes, graph.outputs))
        return VelaResult(Placed(live, {}), _by_name(graph, on_cpu), 0)

    def _read_back(
        self, compiled: bytes, codes: Mapping[Node, str], owners: Mapping[str, Node], fast_bytes: int | None
    ) -> Placed:
        stand_ins = {code: partial(_reveal, self.core.graph, node) for node, code in codes.items()}
        read = read_placed(compiled, stand_ins)
        return restore(read, self.core, owners, fast_bytes, with_safe_blockdeps)

    def _entering_reshapes(self, on_cpu: Mapping[Node, str]) -> list[Node]:
        """Of inputs and of the CPU's results. Vela may merge one with its operand, in one shape for both."""
        outside = {*self.core.graph.inputs, *on_cpu}
        return [x for x in self._offered(on_cpu) if isinstance(x.op, Reshape) and x.inputs[0] in outside]


def _why_hidden(node: Node) -> str | None:
    if reason := why_on_cpu(node):
        return reason
    if any(x.dtype.is_float for x in (node, *node.inputs)):
        return "the NPU has no floating point"
    if isinstance(node.op, Result):
        # It goes with its call, whose stand-in gives it in any type.
        return None
    reason = why_inexpressible(node) or why_inexact(node)
    return reason or ("Vela's code would not check its indices" if may_leave_range(node) else None)


def _refused(compiled: bytes, owners: Mapping[str, Node], reasons: Mapping[str, str]) -> dict[Node, str]:
    """The nodes of which Vela left any builtin operator in the file, each with its reason."""
    model = schema.Model.GetRootAs(compiled)
    subgraph = model.Subgraphs(0)
    refused: dict[Node, str] = {}
    for operator in map(subgraph.Operators, range(subgraph.OperatorsLength())):
        if model.OperatorCodes(operator.OpcodeIndex()).CustomCode():
            continue
        name = subgraph.Tensors(operator.Outputs(0)).Name().decode()
        if name not in owners:
            raise _Garbled
        reason = f"Vela: {reasons[name]}" if name in reasons else "Vela cannot put it on this NPU"
        refused.setdefault(owners[name], reason)
    return refused


def _dropped(compiled: bytes, owners: Mapping[str, Node]) -> dict[Node, str]:
    """The outputs that nothing computes. Vela merges two transposes even if the first is an output."""
    subgraph = schema.Model.GetRootAs(compiled).Subgraphs(0)
    missing = set(subgraph.OutputsAsNumpy())
    for operator in map(subgraph.Operators, range(subgraph.OperatorsLength())):
        missing -= set(operator.OutputsAsNumpy())
    names = (subgraph.Tensors(int(index)).Name().decode() for index in sorted(missing))
    return {owners[name]: "Vela would not compute this output" for name in names if name in owners}


def _reveal(graph: Graph, node: Node, b: Builder, computed: Sequence[Node]) -> list[Node]:
    """The node behind a stand-in. Its constants were left out of the file, and are made anew."""
    given = iter(computed)
    operands = [b.constant(x.array, x.type.quant) if x.is_constant else next(given) for x in node.inputs]
    assert node.op is not None
    made = b.add(node.op, *operands, like=node.type)
    if not isinstance(node.op, MultiResult):
        return [made]
    return [result(b, made, index, x.type) for index, x in results_of(graph, node).items()]


def _by_name(graph: Graph, reasons: Mapping[Node, str]) -> dict[str, str]:
    return {node.name: reasons[node] for node in graph.nodes if node in reasons}
