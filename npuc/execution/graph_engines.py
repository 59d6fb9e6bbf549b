"""Engines that compute a graph on this computer, whatever target it is meant for."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from npuc.backend.link import link
from npuc.errors import InputError, InternalError
from npuc.execution.batches import join
from npuc.execution.engine import Call, Engine
from npuc.files.cache import cache_folder
from npuc.ir import DType, Graph
from npuc.ir.regions import flattened
from npuc.lower import evaluate, lower
from npuc.ops import CustomCall, Operator, PassedThrough, Placed
from npuc.passes.batching import batch, host_batch_size, in_groups
from npuc.runtime.engine import CMachine
from npuc.targets import load_target

# Fewer calls do not pay for batching the graph.
_WORTH_BATCHING = 8
# Less work than this in numpy does not pay for linking a program and loading the C runtime.
_WORTH_C_SECONDS = 0.5
# On this computer C has no vector path for 16-bit data, and takes at least this long for a multiply-add.
_WIDE_PRODUCT_SECONDS = 1e-9
# Each thread has a copy of the weights, and takes a few calls at a time so that it is seldom started.
_MOST_THREADS = 16
_CALLS_PER_THREAD = 4


class NumpyEngine:
    """The definition of the results. `calls` is how many are to come."""

    assumptions = ()

    def __init__(self, graph: Graph, calls: int = 1) -> None:
        self._graph, self._runnable = graph, dict[int, Graph]()
        is_batchable = graph.interface.batch == 1 and calls >= _WORTH_BATCHING
        rounds = -(-calls // host_batch_size(graph)) if is_batchable else 0
        self.width = -(-calls // rounds) if rounds else 1

    def prepare(self, calls: int) -> Graph:
        """The graph that `run` evaluates for that many calls. A short group is filled up."""
        if (n := 1 if calls == 1 else self.width) not in self._runnable:
            graph = batch(self._graph, n)
            self._runnable[n] = lower(graph) if graph.is_quantized else graph
        return self._runnable[n]

    def run(self, calls: Sequence[Call]) -> Sequence[Call]:
        graph, n = self.prepare(len(calls)), self.width
        if len(calls) == 1:
            return [evaluate(graph, calls[0])]
        inputs = [join(values, n).reshape(x.shape) for x, *values in zip(graph.inputs, *calls, strict=True)]
        outputs = zip(evaluate(graph, inputs), self._graph.outputs, strict=True)
        stacks = [values.reshape(n, *x.shape) for values, x in outputs]
        return [[stack[index, ...] for stack in stacks] for index in range(len(calls))]


class CEngine:
    """The C runtime's CPU kernels, on every core."""

    assumptions = ()

    def __init__(self, graph: Graph) -> None:
        host, threads = load_target("cpu"), min(os.cpu_count() or 1, _MOST_THREADS)
        plain = replace(graph, states=(), interface=replace(graph.interface, buffers=()))
        self._program = link(Placed(plain, {}), host.accelerator, host.cpu).program
        self._machines = [CMachine(self._program, cache_folder())]
        self.width = threads * _CALLS_PER_THREAD

    def run(self, calls: Sequence[Call]) -> Sequence[Call]:
        first, *others = in_groups(calls, _CALLS_PER_THREAD)
        while len(self._machines) <= len(others):
            self._machines.append(CMachine(self._program, cache_folder()))
        with ThreadPoolExecutor(_MOST_THREADS) as pool:
            elsewhere = pool.map(_run_each, self._machines[1:], others)
            return [*_run_each(self._machines[0], first), *(x for share in elsewhere for x in share)]


class FastestEngine:
    """Starts in numpy. If much is left to do, it holds the C engine to those results and keeps the quicker.

    Which that is depends on the kernels that the graph needs. Either way, the results are the same.
    """

    assumptions = ()

    def __init__(self, graph: Graph, calls: int) -> None:
        self._graph, self._calls, self._numpy = graph, calls, NumpyEngine(graph, calls)
        self._chosen: Engine | None = None

    @property
    def width(self) -> int:
        return (self._chosen or self._numpy).width

    def run(self, calls: Sequence[Call]) -> Sequence[Call]:
        if self._chosen:
            return self._chosen.run(calls)
        self._numpy.prepare(len(calls))
        expected, seconds = _timed(self._numpy, calls)
        is_long = seconds * (self._calls - len(calls)) > _WORTH_C_SECONDS
        may_win = _wide_products(self._graph) * _WIDE_PRODUCT_SECONDS < seconds
        rival = _c_engine(self._graph) if is_long and may_win else None
        if rival:
            got, its_seconds = _timed(rival, calls[: rival.width])
            require_same("C", got, expected)
            rival = rival if its_seconds < seconds else None
        self._chosen = rival or self._numpy
        return expected


def require_same(engine: str, got: Sequence[Call], expected: Sequence[Call]) -> None:
    """Holds an engine to numpy, on as many calls as both have made."""
    for made, wanted in zip(got, expected, strict=False):
        if not all(map(np.array_equal, made, wanted)):
            raise InternalError(f"The {engine} engine and the numpy executor give different results.")


def _c_engine(graph: Graph) -> CEngine | None:
    """None without a C compiler. Some operators on integers compute in floats, which only lowering shows."""
    if _needs_numpy(flattened(graph)) or _needs_numpy(flattened(lower(graph))):
        return None
    try:
        return CEngine(graph)
    except InputError:
        return None


def _wide_products(graph: Graph) -> int:
    wide = (node for node in graph.nodes if node.inputs and node.inputs[0].dtype is DType.INT16)
    return sum(node.op.multiply_adds(node) for node in wide if isinstance(node.op, Operator))


def _needs_numpy(graph: Graph) -> bool:
    """For floats, whose last bits differ in C, and for the user's own code."""
    return any(
        node.dtype.is_float or isinstance(node.op, CustomCall | PassedThrough)
        for node in (*graph.inputs, *graph.nodes)
    )


def _timed(engine: Engine, calls: Sequence[Call]) -> tuple[Sequence[Call], float]:
    """The results, and the CPU seconds for each call."""
    start = time.process_time()
    return engine.run(calls), (time.process_time() - start) / len(calls)


def _run_each(machine: CMachine, calls: Sequence[Call]) -> list[Call]:
    return [machine.run(call) for call in calls]
