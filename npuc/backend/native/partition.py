"""Divides a quantized graph between the NPU and the CPU, and selects layers for the NPU's share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from npuc.backend.bundles import members
from npuc.backend.index_checks import UNCHECKED, has_unchecked_indices, input_checks
from npuc.backend.link import link
from npuc.backend.native.attention import BlockSizes, in_blocks
from npuc.backend.native.backends import backend_of
from npuc.backend.native.layers import HostStep, Layer, Network
from npuc.backend.native.limits import Limit, Unsupported, within
from npuc.backend.native.select.context import Context
from npuc.backend.native.select.run import select
from npuc.backend.native.state import keep_in_place, readers_first, with_final_copies
from npuc.backend.native.tensors import Storage, View, as_box
from npuc.backend.order import choose_order
from npuc.hardware.npus import Box
from npuc.ir import Builder, Graph, MultiResult, Node, State, needed
from npuc.lower.lowering import Lowered, lower_with_origins
from npuc.ops import Placed, Reshape, Result, Scatter, operator
from npuc.ops.custom import why_on_cpu
from npuc.ops.results import result, results_of, with_results_after_calls
from npuc.primitives.indexed import CheckIndices
from npuc.targets import Cpu, Target


@dataclass(frozen=True)
class Run:
    """Consecutive operators that are all on the NPU, or all not."""

    on_npu: bool
    nodes: tuple[Node, ...]
    # Its part of the network's steps.
    steps: range


@dataclass(frozen=True)
class Partition:
    graph: Graph
    runs: tuple[Run, ...]
    network: Network
    # Where each tensor is that passes from one run to another, or in or out of the graph.
    storages: dict[Node, Storage]
    # Why each operator that runs on the CPU does.
    on_cpu: dict[Node, str]
    # The operator that each step of the network is part of.
    owners: tuple[Node, ...]

    @property
    def checks(self) -> tuple[tuple[int, CheckIndices], ...]:
        return input_checks(self.graph, (node for run in self.runs if run.on_npu for node in run.nodes))


def partition(
    graph: Graph, beam_width: int, cycles: Callable[[list[Layer]], float], target: Target, blocks: BlockSizes
) -> Partition:
    graph = replace(graph, nodes=needed(graph.nodes, graph.outputs))
    on_cpu = {node: reason for node in graph.nodes if (reason := why_not_on_npu(node, target))}
    graph = replace(graph, nodes=with_results_after_calls(choose_order(graph, on_cpu, beam_width)))
    reasons = {node.name: reason for node, reason in on_cpu.items()}
    graph = in_blocks(graph, blocks, on_cpu)
    on_cpu = {node: reasons[node.name] for node in graph.nodes if node.name in reasons}
    graph, copied = readers_first(graph), list[State]()
    while True:
        extended = with_final_copies(graph, copied)
        try:
            parts = _divide(extended, on_cpu, graph.outputs, cycles, target)
        except Unsupported:
            # Strides that each operator can follow alone may combine into some that it cannot.
            parts = _divide(extended, on_cpu, graph.nodes, cycles, target)
        apart = keep_in_place(parts.graph, parts.network, parts.storages)
        # The NPU copies only what it can compute with. The linker sees to the rest.
        more = [state for state in apart if state not in copied and graph.inputs[state.input].type.quant]
        if not more:
            parts.network.bundles = _bundles(parts)
            return parts
        copied += more


def _bundles(parts: Partition) -> list[dict[Storage, int]]:
    """The buffers whose members each have a storage of their own. The CPU has to assemble any other."""
    ends, bundles = [*parts.network.inputs, *parts.network.outputs], []
    for bundle in parts.graph.interface.buffers:
        found = members(parts.graph, bundle)
        if all(x in parts.storages and ends.count(parts.storages[x]) == 1 for x, _ in found):
            bundles.append({parts.storages[x]: offset for x, offset in found})
    return bundles


def _divide(
    graph: Graph,
    on_cpu: dict[Node, str],
    whole: Sequence[Node],
    cycles: Callable[[list[Layer]], float],
    target: Target,
) -> Partition:
    """The tensors in `whole` are stored even where the graph no longer gives them out."""
    shares = [(_is_npu_work(nodes, on_cpu), nodes) for nodes in _alternating(graph.nodes, on_cpu)]
    storages = _shared_storages(graph, shares, {*whole, *graph.outputs})
    context = backend_of(target).context(target, cycles)
    lowered = lower_with_origins(graph, context.lower)
    network = Network(
        [], [storages[x] for x in graph.inputs], [storages[x] for x in graph.outputs if x in storages]
    )
    runs, owners = [], list[Node]()
    for on_npu, nodes in shares:
        start = len(network.steps)
        if on_npu:
            context.start_run()
            owners += _select_run(context, lowered, nodes, storages)
            network.steps += context.layers
        else:
            network.steps += [_host_step(graph, node, storages, target.cpu) for node in nodes]
            owners += nodes
        runs.append(Run(on_npu, nodes, range(start, len(network.steps))))
    # A reshape is no work, wherever it stands.
    on_cpu = {node: reason for node, reason in on_cpu.items() if not isinstance(node.op, Reshape)}
    return Partition(graph, tuple(runs), network, storages, on_cpu, tuple(owners))


def why_not_on_npu(node: Node, target: Target) -> str | None:
    """Found by trying, so that what is accepted and what can be generated never differ."""
    try:
        layers_alone(node, target)
    except Unsupported as reason:
        return why_on_cpu(node) or str(reason)
    return UNCHECKED if has_unchecked_indices(node) else None


def layers_alone(node: Node, target: Target) -> list[Layer]:
    """What the NPU would do for this operator, were it the whole graph."""
    within(Limit.ELEMENT, not why_on_cpu(node))
    context = backend_of(target).context(target)
    alone = lower_with_origins(graph_of(node), context.lower).graph
    select(
        context,
        alone,
        alone.nodes,
        {x: _whole(context, x, _storage(x)) for x in (*alone.inputs, *alone.outputs)},
    )
    context.finish_run()
    return context.layers


def graph_of(node: Node, results: Mapping[int, Node] | None = None) -> Graph:
    """With this operator alone and, for a call, its results."""
    b = Builder(x.name for x in node.inputs if x.is_constant)
    b.focus(node.name, node.sources)
    given = {x: x if x.is_constant else b.input("operand", x.type) for x in dict.fromkeys(node.inputs)}
    made = b.add(operator(node), *(given[x] for x in node.inputs), like=node.type)
    return b.finish([result(b, made, index, x.type) for index, x in results.items()] if results else [made])


def _alternating(nodes: Sequence[Node], on_cpu: dict[Node, str]) -> list[tuple[Node, ...]]:
    return [tuple(run) for _, run in groupby(nodes, on_cpu.__contains__)]


def _is_npu_work(nodes: Sequence[Node], on_cpu: dict[Node, str]) -> bool:
    return nodes[0] not in on_cpu and not all(isinstance(node.op, Reshape) for node in nodes)


def _shared_storages(
    graph: Graph, shares: Sequence[tuple[bool, tuple[Node, ...]]], outputs: set[Node]
) -> dict[Node, Storage]:
    storages = {node: _storage(node) for node in graph.inputs}
    for on_npu, nodes in shares:
        inside = set(nodes)
        for node in (x for x in nodes if not isinstance(x.op, MultiResult)):
            is_view = isinstance(node.op, Reshape) and node.inputs[0] in storages
            # On the NPU a reader may be a mere view, which is looked through only later.
            is_alone = bool(node.inputs) and graph.only_user(node.inputs[0]) is node
            if (is_view and not on_npu) or ((is_alone or not on_npu) and _overwrites(graph, node, storages)):
                storages[node] = storages[node.inputs[0]]
            elif not on_npu or node in outputs or not inside.issuperset(graph.users[node]):
                storages[node] = _storage(node)
    return storages


def _overwrites(graph: Graph, node: Node, storages: Mapping[Node, Storage]) -> bool:
    """Whether it is a scatter into a tensor that nothing needs afterwards."""
    if not isinstance(node.op, Scatter) or (data := storages.get(node.inputs[0])) is None:
        return False
    later = graph.nodes[graph.nodes.index(node) + 1 :]
    needed = (*node.inputs[1:], *(x for user in later for x in user.inputs), *graph.outputs)
    return all(storages.get(x) is not data for x in needed)


def _storage(node: Node) -> Storage:
    return Storage(node.label, as_box(node.shape), node.dtype.size, shared=True)


def _whole(c: Context, node: Node, storage: Storage) -> View:
    return View.whole(storage, c.element(node.dtype), node.shape)


def _select_run(
    c: Context, lowered: Lowered, nodes: Sequence[Node], storages: dict[Node, Storage]
) -> list[Node]:
    """Returns the operator of each layer."""
    inside = set(nodes)
    primitives = [x for x in lowered.graph.nodes if lowered.origins[x] in inside]
    results = [node for node in nodes if node in storages]
    # Operands come last: a result that lowers to nothing at all is the same primitive node as its operand.
    crossing = [*results, *(x for node in nodes for x in node.inputs if x in storages and x not in inside)]
    shared = {lowered.values[x]: _whole(c, x, storages[x]) for x in crossing}
    owners = [lowered.origins[x] for x in select(c, lowered.graph, primitives, shared)]
    for node in results:
        value = lowered.values[node]
        made = c.constant(value.array) if value.is_constant else shared[value]
        if made.storage is not storages[node]:
            c.copy(made, _whole(c, node, storages[node]))
            owners += [node] * (len(c.layers) - len(owners))
    return [owners[first] for first in c.finish_run()]


def _host_step(graph: Graph, node: Node, storages: dict[Node, Storage], cpu: Cpu) -> HostStep:
    """A call writes its results, which are then no work."""
    if isinstance(node.op, Result):
        return HostStep(node, (storages[node],), ())
    results = results_of(graph, node)
    reads = tuple(dict.fromkeys(storages[x] for x in node.inputs if not x.is_constant))
    writes = [storages[x] for x in results.values() or [node] if storages[x] not in reads]
    if (room := _working_bytes(node, results, cpu)) > 0:
        writes.append(Storage(node.label, Box(1, 1, room), 1, shared=True))
    return HostStep(node, reads, tuple(writes))


def _working_bytes(node: Node, results: Mapping[int, Node], cpu: Cpu) -> int:
    """What the primitives of an operator need between them, scratch included, beside its own tensors."""
    alone = graph_of(node, results)
    ends = [*alone.inputs, *alone.outputs]
    if isinstance(node.op, Reshape):
        return 0
    # With its ends set apart below the arena, all that the linker finds room for is the rest.
    offsets = {x: -sum(y.type.bytes for y in ends[: i + 1]) for i, x in enumerate(ends)}
    return link(Placed(alone, offsets), "", cpu).program.arena_bytes
