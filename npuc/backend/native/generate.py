"""From a quantized graph to a placed one."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from npuc.artifact.schedule import ScheduleRecord
from npuc.backend.generator import Goal
from npuc.backend.native.arrivals import arrivals_of, with_arrivals
from npuc.backend.native.attention import BlockSizes, block_sizes
from npuc.backend.native.backends import backend_of
from npuc.backend.native.cache import SavedSearch
from npuc.backend.native.layout import layouts, rough_cycles
from npuc.backend.native.partition import Partition, Run, partition
from npuc.backend.native.record import record
from npuc.backend.native.schedule import Schedule, Scheduler
from npuc.backend.native.search import EFFORTS, Effort, Search, planners_for
from npuc.backend.native.sharing import leaders
from npuc.backend.native.usage import usage_of
from npuc.backend.native.walks import Walker
from npuc.hardware.evidence import RING_WRAP
from npuc.hardware.families import allows
from npuc.hardware.limits import ALIGNMENT
from npuc.ir import Graph, Node, Rebuilder
from npuc.ops import NpuCall, Placed
from npuc.ops.results import result
from npuc.passes.functions import merge_tables
from npuc.targets import Target


@dataclass(frozen=True)
class NativeResult:
    placed: Placed
    # Why each node that runs on the CPU does so, by its name.
    on_cpu: dict[str, str]
    # The most bytes of the arena that this schedule has in use at once, and what they hold then.
    lower_bound: int
    peak: tuple[tuple[str, int], ...]
    record: ScheduleRecord


def compile_native(
    graph: Graph, target: Target, goal: Goal, cache_folder: Path | None = None
) -> NativeResult:
    """If no schedule meets the goal's budget, the result is the smallest one; the caller has to check.

    The outcomes of searches are kept in `cache_folder`.
    """
    return NativeCompiler(graph, target, cache_folder).compile(goal)


class NativeCompiler:
    """Compiles one graph for any number of goals. What does not depend on the goal is worked out once."""

    def __init__(self, graph: Graph, target: Target, cache_folder: Path | None = None) -> None:
        self.graph, self.target, self._folder, self._merged = graph, target, cache_folder, merge_tables(graph)
        self._scheduler, self._planners = cache(self._make_scheduler), cache(planners_for)

    def compile(self, goal: Goal) -> NativeResult:
        effort = EFFORTS[goal.effort]
        blocks = block_sizes(self._merged, goal, self.target.fast_bytes)
        scheduler = self._scheduler(effort, blocks, goal.stream_input)
        saved = SavedSearch(self._folder, self.graph, self.target, goal) if self._folder else None
        if not (schedule := saved.replay(scheduler) if saved else None):
            schedule = Search(scheduler, self._planners(scheduler, effort), goal).run()
            if saved:
                saved.store(schedule)
        parts = scheduler.partition
        return NativeResult(
            _placed(parts, schedule, self.target),
            {node.name: reason for node, reason in parts.on_cpu.items()},
            schedule.arena.lower_bound,
            schedule.arena.peak,
            record(schedule, parts.owners),
        )

    def _make_scheduler(self, effort: Effort, blocks: BlockSizes, streams: bool) -> Scheduler:
        target = self.target
        tuner = backend_of(target).tuner(target)
        parts = partition(self._merged, effort.beam_width, partial(rough_cycles, tuner), target, blocks)
        parts = with_arrivals(parts, target) if streams else parts
        tuner.share_weights(leaders(parts.network.steps, tuner.order_follows_stride))
        usage = usage_of(parts.network)
        walker = Walker(parts.network, usage, allows(target, RING_WRAP))
        return Scheduler(parts, walker, layouts(parts.network, usage, tuner), tuner, effort.packing_attempts)


def _placed(parts: Partition, schedule: Schedule, target: Target) -> Placed:
    b, payloads = Rebuilder(parts.graph), iter(schedule.payloads)
    streamed = arrivals_of(parts, schedule, payloads) if parts.network.is_streamed else None
    outside = [parts.graph.inputs[streamed.input]] if streamed else []
    # A runtime takes an empty buffer for a missing one.
    constants = b.constant(
        np.frombuffer(schedule.constants or bytes(ALIGNMENT), np.uint8), name="npu/constants"
    )
    for run in parts.runs:
        if not run.on_npu:
            for node in run.nodes:
                b.new[node] = b.keep(node, [b.new[x] for x in node.inputs])
            continue
        results = [node for node in run.nodes if node in parts.storages and _leaves(node, run, parts.graph)]
        call = NpuCall(
            tuple(x.type for x in results), schedule.arena_bytes, schedule.fast_bytes if target.fast else None
        )
        b.focus("npu", (source for node in run.nodes for source in node.sources))
        payload = b.constant(np.frombuffer(next(payloads), np.uint8), name="npu/commands")
        made = b.add(
            call, payload, constants, *(b.new[x] for x in dict.fromkeys(_operands(run)) if x not in outside)
        )
        for index, node in enumerate(results):
            b.focus(node.name, node.sources)
            result(b, made, index)
            b.new[node] = b.rename_last(node.name)
    offsets = {
        b.new[x]: schedule.arena.offsets[storage]
        for x, storage in parts.storages.items()
        if x in b.new and x not in outside
    }
    return Placed(b.result(), offsets, self_contained=True, streamed=streamed, checks=parts.checks)


def _leaves(node: Node, run: Run, graph: Graph) -> bool:
    return node in graph.outputs or not all(user in run.nodes for user in graph.users[node])


def _operands(run: Run) -> Iterator[Node]:
    inside = set(run.nodes)
    return (x for node in run.nodes for x in node.inputs if x not in inside and not x.is_constant)
