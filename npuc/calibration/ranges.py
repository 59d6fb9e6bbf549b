"""Measures the range of every float tensor, in one pass over the samples."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from npuc.calibration.observers import Clipping, MinMax, MovingAverage, Observer
from npuc.calibration.packing import Packed
from npuc.calibration.reach import forced, reaching, region_name
from npuc.errors import InputError, suggest
from npuc.ir import Array, Graph, Node, State
from npuc.lower import Feedback, trace
from npuc.ops.control import Loop, is_counted
from npuc.passes.batching import Batched, batch_sharing, batch_with_holders, host_batch_size, in_groups
from npuc.quant.clipping import by_divergence, by_percentile, by_squared_error
from npuc.quant.error.fast_floats import evaluate_quickly
from npuc.quant.masks import Masks
from npuc.quant.ranges import Range

METHODS = ("minmax", "moving_average", "percentile", "kl", "mse")

# Sees each float tensor, with a first axis that counts samples.
Watcher = Callable[[Node, Array], None]


def calibrate(
    graph: Graph,
    samples: Iterable[Sequence[Array]],
    method: str = "minmax",
    *,
    percentile: float = 99.999,
    momentum: float = 0.9,
    carried: Sequence[State] = (),
    watchers: Sequence[Watcher] = (),
) -> dict[str, Range]:
    """The range of each float input and operation, by name. A sample holds the graph's own input tensors.

    The `carried` states are taken from the first sample only, and then fed back. Without any, many samples
    run at once.
    """
    measurement = Measurement(graph, method, percentile, momentum)
    measurement.add(samples, carried, watchers)
    return measurement.ranges()


class Measurement:
    """What the samples so far have shown. Those of other jobs can be merged in, but for a moving average."""

    def __init__(self, graph: Graph, method: str, percentile: float, momentum: float) -> None:
        observer = _observer_factory(method, percentile, momentum)
        self._observers = {node: observer() for node in (*graph.inputs, *graph.nodes) if node.dtype.is_float}
        self.graph, self._masks, self.count = graph, Masks(graph), 0
        # For each region: the samples that reach it and, while there are none, those that do not.
        self._regions = {
            (node, index): [Measurement(region, method, percentile, momentum) for _ in range(2)]
            for node in graph.nodes
            for index, region in enumerate(node.op.subgraphs if node.op else ())
        }

    def add(
        self,
        samples: Iterable[Sequence[Array]],
        carried: Sequence[State] = (),
        watchers: Sequence[Watcher] = (),
        elsewhere: int = 0,
    ) -> None:
        """`elsewhere` counts the earlier samples that other jobs have, for the number in a message."""
        graph, feedback = self.graph, Feedback(self.graph, carried)
        for group in in_groups(samples, 1 if carried else host_batch_size(graph)):
            wide = batch_with_holders(graph, len(group))
            inputs = feedback.into(_joined(wide.graph.inputs, group))
            feedback.take(self._add_group(wide, inputs, len(group), watchers, elsewhere))

    def _add_group(
        self,
        wide: Batched,
        inputs: Sequence[Array],
        n: int,
        watchers: Sequence[Watcher] = (),
        elsewhere: int = 0,
    ) -> list[Array]:
        """Runs the graph as it is batched for `n` samples, and gives its outputs."""
        controls = dict.fromkeys(node for node, _ in self._regions)
        operands = {x: [x.data] * n for node in controls for x in node.inputs}
        held, outputs = defaultdict(list), {x: x.data for x in wide.graph.outputs}
        for node, holder in wide.holders.items():
            held[holder].append(node)
        for holder, made in trace(wide.graph, inputs, evaluate_quickly):
            if holder in outputs:
                outputs[holder] = made
            for node in held.get(holder, ()):
                values = _of_each_sample(node, made, n)
                if node in operands:
                    operands[node] = list(values)
                if node in self._observers:
                    seen = self._masks.moderate(node, values)
                    self._observers[node].add(seen, _extremes(node, seen, elsewhere + self.count))
                    for watch in watchers:
                        watch(node, values)
        for node in controls:
            calls = [list(map(np.asarray, x)) for x in zip(*(operands[x] for x in node.inputs), strict=True)]
            self._add_calls(node, calls)
        self.count += n
        return [np.asarray(outputs[x]) for x in wide.graph.outputs]

    def _add_calls(self, node: Node, calls: Sequence[Sequence[Array]]) -> None:
        """In a loop with a fixed count, all samples take each step together."""
        if not (isinstance(node.op, Loop) and is_counted(node)):
            for operands in calls:
                self._add_inside(node, operands)
            return
        body, condition = self._regions[node, 0][0], calls[0][0]
        wide = batch_sharing(body.graph, len(calls), body.graph.inputs[:2])
        carried = _joined(wide.graph.inputs[2:], [operands[1:] for operands in calls])
        for step in range(node.op.limit):
            _, *carried = body._add_group(wide, [np.array(step, np.int32), condition, *carried], len(calls))

    def _add_inside(self, node: Node, operands: Sequence[Array]) -> None:
        for index, inputs in enumerate(reaching(node, operands)):
            reached, passed = self._regions[node, index]
            reached.add(inputs)
            if not reached.count and (instead := forced(node, index, operands)) is not None:
                passed.add([instead])

    def unreached(self) -> Iterator[str]:
        """The regions that no sample reaches, other than those inside one of them."""
        for (node, index), (reached, _) in self._regions.items():
            yield from reached.unreached() if reached.count else [region_name(node, index)]

    def ranges(self) -> dict[str, Range]:
        if not self.count:
            raise InputError("There are no samples to calibrate on. Give at least one with --data.")
        ranges = self._masks.deepen({node.name: each.result() for node, each in self._observers.items()})
        for (node, index), (reached, passed) in self._regions.items():
            if not (reached.count or passed.count):
                raise InputError(
                    f"No calibration sample reaches {region_name(node, index)}, and it cannot run on the "
                    "others. Add samples that reach it."
                )
            ranges |= (reached if reached.count else passed).ranges()
        return ranges

    def packed(self) -> Packed:
        tensors = {name: each.packed() for name, each in self._mergeable() if self.count}
        inner = {"regions": [each.packed() for each in self._inner()]} if self._regions else {}
        return {"samples": self.count, "masked": self._masks.packed(), "tensors": tensors, **inner}

    def merge(self, packed: Packed) -> None:
        if packed["samples"]:
            self.count += packed["samples"]
            self._masks.merge(packed["masked"])
            for name, observer in self._mergeable():
                observer.merge(packed["tensors"][name])
            for each, part in zip(self._inner(), packed.get("regions", ()), strict=True):
                each.merge(part)

    def _inner(self) -> list["Measurement"]:
        return [each for pair in self._regions.values() for each in pair]

    def _mergeable(self) -> Iterator[tuple[str, MinMax]]:
        for node, observer in self._observers.items():
            assert isinstance(observer, MinMax)
            yield node.name, observer


def _joined(inputs: Sequence[Node], group: Sequence[Sequence[Array]]) -> list[Array]:
    """The samples, as these inputs of a batched graph take them."""
    return [np.stack(xs).reshape(x.shape) for x, *xs in zip(inputs, *group, strict=True)]


def _of_each_sample(node: Node, held: Array, n: int) -> Array:
    """With a first axis that counts the samples, even where they share one value."""
    each = held.reshape(-1, *node.shape)
    return each if len(each) == n else np.broadcast_to(each, (n, *node.shape))


def _observer_factory(method: str, percentile: float, momentum: float) -> Callable[[], Observer]:
    match method:
        case "minmax":
            return MinMax
        case "moving_average":
            return partial(MovingAverage, momentum)
        case "percentile":
            return partial(Clipping, partial(by_percentile, percentile=percentile))
        case "kl":
            return partial(Clipping, by_divergence)
        case "mse":
            return partial(Clipping, by_squared_error)
    raise InputError(f"There is no calibration method '{method}'. {suggest(method, METHODS)}")


def _extremes(node: Node, values: Array, earlier: int) -> Range:
    extremes = Range.of(values)
    if math.isfinite(extremes.low) and math.isfinite(extremes.high):
        return extremes
    index = next(i for i, x in enumerate(values) if not np.isfinite(x).all())
    sample, fault = earlier + index + 1, "NaN" if np.isnan(values[index]).any() else "infinity"
    subject = f"The node '{node.label}' gives" if node.op else f"The input '{node.label}' holds"
    raise InputError(
        f"{subject} {fault} on calibration sample {sample}, so it has no range to quantize. "
        "Check that the data is preprocessed as it was in training, and that the weights are finite."
    )
