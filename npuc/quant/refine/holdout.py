"""Tries each refinement on samples that it was not fitted to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from npuc.ir import Array, Graph
from npuc.lower import Compute
from npuc.quant.error.fake_quantizer import FakeQuantizer
from npuc.quant.error.outputs import final_softmaxes, real_outputs, softened
from npuc.quant.error.stacks import Sample, chunks, exactly, walk

# With fewer output values than this, luck in rounding would decide, so it is averaged out.
_ENOUGH_VALUES = 1024
# A step that loses more is dropped, however few samples say so.
_MOST_DOUBT_DB = 1.0
# With so few samples, their own spread is in doubt too.
_FEW_SAMPLES = 16
_LEAST_NOISE, _MOST_NOISE = 1e-15, 1e15


@dataclass(frozen=True)
class Verdict:
    """What a step gained in SQNR, on calibration samples that it was not fitted to."""

    step: str
    kept: bool
    gain_db: float

    @staticmethod
    def of(step: str, before: Array, after: Array) -> "Verdict":
        """From the noise of each sample. Steps gain on average, so a loss within chance does not drop one."""
        gain, error_db = _gain_db(before, after)
        return Verdict(step, gain > -min(error_db, _MOST_DOUBT_DB), gain)

    def __str__(self) -> str:
        return f"{self.step}: {self.gain_db:+.1f} dB, {'kept' if self.kept else 'dropped'}"


def sure_gain_db(before: Array, after: Array) -> float:
    """From each sample's noise: the gain, less its standard error, or more of those if samples are few."""
    gain, error_db = _gain_db(before, after)
    return gain - (1 + _FEW_SAMPLES / len(before)) * error_db


def _gain_db(before: Array, after: Array) -> tuple[float, float]:
    """With its standard error."""
    gain = 10 * math.log10(before.sum() / after.sum())
    spread = float((after / after.mean() - before / before.mean()).std())
    error_db = 10 * math.log10(1 + spread / math.sqrt(len(before) - 1)) if len(before) > 1 else 0.0
    return gain, error_db


class Holdout:
    """Compares quantized forms of one function. A comparison runs the samples at most `repeats` times."""

    def __init__(self, graph: Graph, samples: Sequence[Sample], repeats: int) -> None:
        self._graph, self._samples, self._repeats = graph, samples, repeats

    def noise(self, graph: Graph, quantized: Graph, weight_error: float | None = None) -> Array:
        """Of each sample. Each output's counts relative to its own signal.

        With `weight_error`, it is the noise to expect once weights and biases have been fitted.
        """
        values, repeats, jitter = sum(x.size for x in self._expected.values()), 1, None
        if weight_error is not None:
            repeats = max(min(self._repeats, _ENOUGH_VALUES // max(values, 1)), 1)
            jitter = np.random.default_rng(0)
        flat, noise = softened(graph), np.zeros(len(self._samples))
        # The range of the final scores is for a step of its own, and suits only the real temperature.
        exact = {x for softmax in final_softmaxes(flat) for x in (softmax, softmax.inputs[0])}
        sites = {
            x for x in FakeQuantizer(flat, quantized).sites if x.kind == "weights" or x.node not in exact
        }
        fake = FakeQuantizer(flat, quantized, sites, weight_error or 1.0, jitter)
        for _ in range(repeats):
            got = self._run(flat, fake)
            for name, expected in self._expected.items():
                with np.errstate(all="ignore"):
                    if signal := np.square(expected, dtype=np.float64).sum():
                        noise += np.square(got[name] - expected, dtype=np.float64).sum(1) / signal / repeats
        return np.asarray(np.clip(np.nan_to_num(noise, nan=_MOST_NOISE), _LEAST_NOISE, _MOST_NOISE))

    @cached_property
    def _expected(self) -> dict[str, Array]:
        return self._run(softened(self._graph), exactly)

    def _run(self, graph: Graph, compute: Compute) -> dict[str, Array]:
        """The real outputs as [samples, values], by the names of their nodes."""
        parts: dict[str, list[Array]] = {x.name: [] for ends in real_outputs(graph).values() for x in ends}
        for inputs in chunks(graph, self._samples):
            for x, stack in walk(graph, inputs, compute):
                if x.name in parts:
                    parts[x.name].append(x.type.dequantize(stack).reshape(len(stack), -1))
        return {name: np.concatenate(stacks) for name, stacks in parts.items()}
