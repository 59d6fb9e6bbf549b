"""Runs the graph that each step leaves, and stops at the first step that changes the result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from npuc.check.metrics import decibels
from npuc.check.nonfinite import origin
from npuc.errors import InternalError
from npuc.execution.engine import Tensors
from npuc.ir import Array, Graph
from npuc.lower import Executor, evaluate
from npuc.source.loop import ReferenceLoop
from npuc.source.source import Source

# Reordered float32 arithmetic leaves about 100 dB.
_FLOAT_DB = 70.0
# Between quantizers, a last bit can tip a rounding, and later layers amplify that.
_PARTLY_QUANTIZED_DB = 20.0


@dataclass(frozen=True)
class Change:
    step: str
    before: Graph
    after: Graph


def check(change: Change, samples: Sequence[Tensors], log: Callable[[str], None]) -> None:
    """Graphs that are all integers must agree bit for bit."""
    exact = _is_integer(change.before) and _is_integer(change.after)
    wanted, got = (results(graph, samples, exact) for graph in (change.before, change.after))
    is_quantized = change.before.is_quantized or change.after.is_quantized
    least = np.inf if exact else _PARTLY_QUANTIZED_DB if is_quantized else _FLOAT_DB
    name, sqnr = worst(wanted, got)
    log(f"Numerics after {change.step}: {_in_words(name, sqnr)}.")
    # Quantization is meant to change the result, and the gates judge by how much.
    if sqnr >= least or change.step == "quantize":
        return
    rule = "it must be the same bit for bit" if exact else f"rounding would leave over {least:.0f} dB"
    nonfinite = next(filter(None, (origin(change.after, sample) for sample in samples)), None)
    raise InternalError(
        f"Pass '{change.step}' is the first to change the result: the output '{name}' has an SQNR of "
        f"{sqnr:.1f} dB against the graph before, where {rule}. {f'{nonfinite} ' if nonfinite else ''}"
        f"See it with --dump-before {change.step} --dump-after {change.step}."
    )


def check_reader(
    source: Source, graph: Graph, samples: Sequence[Tensors], log: Callable[[str], None]
) -> None:
    """Holds the graph as read to the outside runtime. Quantized kernels round in ways of their own."""
    reference, wanted = ReferenceLoop(source, graph), []
    for sample in samples:
        reference.restart()
        wanted.append(reference.run(sample))
    name, sqnr = worst(wanted, results(graph, samples))
    log(f"Numerics after read: {_in_words(name, sqnr)}, against {reference.name}.")
    # With integer weights alone, LiteRT quantizes activations as it runs.
    is_float = not (graph.is_quantized or any(x.type.quant for x in graph.constants))
    if sqnr < _FLOAT_DB and is_float:
        raise InternalError(
            f"The step 'read' is the first to change the result: the output '{name}' has an SQNR of "
            f"{sqnr:.1f} dB against {reference.name}. See the graph with --dump-after read."
        )


def _in_words(name: str, sqnr: float) -> str:
    return "the same" if sqnr == np.inf else f"{sqnr:.1f} dB at {name!r}"


def results(graph: Graph, samples: Sequence[Tensors], exact: bool = False) -> list[dict[str, Array]]:
    """Unless `exact`, quantized operators compute on real numbers, as a partly quantized graph needs."""
    executor = Executor(graph)
    if exact:
        return [executor.run(sample) for sample in samples]
    return [executor.from_device(evaluate(graph, executor.to_device(sample))) for sample in samples]


def worst(wanted: Sequence[Tensors], got: Sequence[Tensors]) -> tuple[str, float]:
    """The output with the lowest SQNR, and that in dB."""
    scores = {name: _sqnr(_joined(wanted, name), _joined(got, name)) for name in got[0]}
    return min(scores.items(), key=lambda item: item[1])


def _joined(outputs: Sequence[Tensors], name: str) -> Array:
    return np.concatenate([each[name].ravel() for each in outputs]).astype(np.float64)


def _sqnr(wanted: Array, got: Array) -> float:
    """What was not finite before is the model's doing, and not the step's."""
    finite = np.isfinite(wanted)
    wanted, got = wanted[finite], got[finite]
    if not np.isfinite(got).all():
        return -np.inf
    noise = float(np.square(wanted - got).sum())
    return decibels(float(np.square(wanted).sum()), noise) if noise else np.inf


def _is_integer(graph: Graph) -> bool:
    return graph.is_quantized and not any(x.dtype.is_float for x in (*graph.inputs, *graph.nodes))
