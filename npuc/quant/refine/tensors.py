"""The refinements that rescale channels and choose ranges. They come before the weights are fitted."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from npuc.ir import Array, DType, Graph, Node
from npuc.ops import UNBOUNDED, Clamping
from npuc.passes.savings.siblings import find_siblings
from npuc.quant.error.stacks import stacked
from npuc.quant.ranges import Range, Scheme
from npuc.quant.refine.equalization import Equalizer, factors_of, rescaled, rescaled_ranges
from npuc.quant.refine.evidence import Evidence
from npuc.quant.refine.holdout import Verdict, sure_gain_db
from npuc.quant.refine.input_levels import off_the_ties, on_own_levels
from npuc.quant.refine.profile import Profile
from npuc.quant.refine.range_fitting import adjustable, fit_range
from npuc.quant.refine.scores import Scores, find_scores, fit_scores, levelled
from npuc.quant.widths import wide_tensors

# So many samples show whether an input has levels of its own.
_INPUT_SAMPLES = 16
# Shares of the usual harm of clipping, for a model whose peaks lie where they hardly matter.
_BOLDER = (1 / 8, 1 / 64)


@dataclass(frozen=True)
class Tensors:
    """A float graph, with the ranges that its tensors take at 8 bits and at 16."""

    graph: Graph
    ranges: Mapping[str, Range]
    unclipped: Mapping[str, Range]
    # How the graph came to be, if its channels were rescaled or its scores levelled.
    equalizer: Equalizer | None = None
    factors: Array | None = None
    scores: Sequence[Scores] = ()
    verdicts: tuple[Verdict, ...] = ()


@dataclass(frozen=True)
class TensorRefiner:
    evidence: Evidence
    given: Mapping[str, Range]
    scheme: Scheme
    pinned: Collection[str]
    # The share of nearest rounding's error that the weights will be left with.
    weight_error: float
    quantize: Callable[[Tensors], Graph]

    def run(self, steps: Collection[str]) -> Tensors:
        """The steps are first made from some samples and tried on the others, and then made from all."""
        graph, is_narrow = self.evidence.graph, self.scheme.dtype is DType.INT8
        able = {
            "equalize": "equalize" in steps and self._can_equalize(),
            "ranges": "ranges" in steps and is_narrow and bool(adjustable(graph, self._fixed())),
        }
        tensors = Tensors(graph, self.given, self.given)
        verdicts, caution = self._try([step for step, is_able in able.items() if is_able])
        for verdict in verdicts:
            made = (
                self._step(verdict.step, tensors, self.evidence.profile, caution) if verdict.kept else tensors
            )
            tensors = replace(made, verdicts=(*made.verdicts, replace(verdict, kept=made is not tensors)))
        if "ranges" in steps and is_narrow:
            tensors = self._fit_inputs(tensors)
        if "scores" in steps and is_narrow:
            tensors = self._cut_scores(tensors)
        return self._kept_together(tensors)

    def relaxed(self, tensors: Tensors, wide: Collection[str]) -> Tensors:
        """Equalization serves 8-bit tensors, so it is taken back around those that are promoted."""
        if not wide or tensors.equalizer is None or tensors.factors is None:
            return tensors
        graph, ties, before = self.evidence.graph, self.evidence.ties, tensors.factors
        factors = tensors.equalizer.relaxed(before, wide_tensors(graph, wide) - wide_tensors(graph, ()))
        spans, changed = rescaled_ranges(self.given, ties, self.evidence.profile, factors), factors != before
        moved = {x.name: spans[x.name] for x, own in ties.factors.items() if changed[0, own].any()}
        made = levelled(rescaled(graph, ties, factors[0]), tensors.scores)
        ranges, unclipped = {**tensors.ranges, **moved}, {**tensors.unclipped, **moved}
        return self._kept_together(replace(tensors, graph=made, ranges=ranges, unclipped=unclipped))

    def _try(self, steps: Sequence[str]) -> tuple[list[Verdict], float]:
        """Also gives the caution to fit ranges with.

        Even the plain ranges are those of the fitted samples here, so that the others can exceed them.
        """
        evidence, verdicts, caution = self.evidence, list[Verdict](), 1.0
        if not steps:
            return verdicts, caution
        seen = {x: channels.of(evidence.fit) for x, channels in evidence.profile.items()}
        shrunk = {
            x.name: self.given[x.name].moved(evidence.profile[x].span, seen[x].span)
            for x in seen
            if x.name in self.given and x.name not in self.pinned
        }
        tensors = Tensors(evidence.graph, ranges := {**self.given, **shrunk}, ranges)
        noise = self._noise(tensors)
        for step in steps:
            caution = self._caution(tensors, seen) if step == "ranges" else caution
            option = self._step(step, tensors, seen, caution)
            verdicts.append(
                Verdict.of(step, noise, after := noise if option is tensors else self._noise(option))
            )
            if verdicts[-1].kept:
                tensors, noise = option, after
        return verdicts, caution

    def _caution(self, tensors: Tensors, seen: Profile) -> float:
        """Deeper cuts have to gain beyond doubt. They take the fitted samples' peaks, so all testify."""
        if (many := self.evidence.many) is None:
            return 1.0

        def noise(caution: float) -> Array:
            option = self._fit_ranges(tensors, seen, caution)
            return many.noise(option.graph, self.quantize(option), self.weight_error)

        usual = noise(1.0)
        gains = {caution: sure_gain_db(usual, noise(caution)) for caution in _BOLDER}
        return max({1.0: 0.0, **gains}.items(), key=lambda pair: pair[1])[0]

    def _noise(self, tensors: Tensors) -> Array:
        return self.evidence.holdout.noise(tensors.graph, self.quantize(tensors), self.weight_error)

    def _step(self, step: str, tensors: Tensors, seen: Profile, caution: float) -> Tensors:
        return (
            self._equalize(tensors, seen) if step == "equalize" else self._fit_ranges(tensors, seen, caution)
        )

    def _can_equalize(self) -> bool:
        """In an 8-bit graph, tensors that are 16 bits wide anyway have nothing to gain."""
        graph, ties = self.evidence.graph, self.evidence.ties
        if self.scheme.dtype is DType.INT16:
            return bool((ties.free & ~ties.capped).any())
        wide = wide_tensors(graph, ())
        return any(ties.free[own].any() for x, own in ties.factors.items() if x not in wide)

    def _equalize(self, tensors: Tensors, seen: Profile) -> Tensors:
        graph, ties, importance = self.evidence.graph, self.evidence.ties, self.evidence.importance
        equalizer = Equalizer(graph, ties, seen, importance, self.scheme, self.weight_error)
        if ((factors := equalizer.factors())[0] == 1).all():
            return tensors
        made, ranges = rescaled(graph, ties, factors[0]), rescaled_ranges(tensors.ranges, ties, seen, factors)
        return replace(
            tensors, graph=made, ranges=ranges, unclipped=ranges, equalizer=equalizer, factors=factors
        )

    def _fit_ranges(self, tensors: Tensors, seen: Profile, caution: float) -> Tensors:
        evidence, ranges = self.evidence, dict(tensors.ranges)
        factors = np.ones((2, len(evidence.ties.free))) if tensors.factors is None else tensors.factors
        for x, shrinks in adjustable(evidence.graph, self._fixed()).items():
            own, given = factors_of(x, evidence.ties, seen, factors), ranges[x.name]
            importance = evidence.importance[x]._replace(clipping=caution * evidence.importance[x].clipping)
            fitted = fit_range(given, seen[x], importance, own, shrinks, self.scheme)
            bounds = x.op.bounds if isinstance(x.op, Clamping) else UNBOUNDED
            ranges[x.name] = Range(*np.clip([fitted.low, fitted.high], bounds.low, bounds.high).tolist())
        return replace(tensors, ranges=ranges)

    def _fit_inputs(self, tensors: Tensors) -> Tensors:
        ranges, samples = dict(tensors.ranges), self.evidence.some(self.evidence.fit, _INPUT_SAMPLES)
        for x, values in zip(tensors.graph.inputs, stacked(samples), strict=True):
            if not x.dtype.is_float or x.name in self.pinned:
                continue
            if exact := on_own_levels(values, ranges[x.name], self.scheme):
                ranges[x.name] = exact
            elif Range.of(values) == ranges[x.name]:
                ranges[x.name] = off_the_ties(values, ranges[x.name], self.scheme)
        return replace(tensors, ranges=ranges)

    def _cut_scores(self, tensors: Tensors) -> Tensors:
        evidence, found = self.evidence, []
        for softmax, chain in find_scores(evidence.graph, self._fixed()).items():
            drawn, given = evidence.profile[chain[-1]].drawn, tensors.ranges[chain[-1].name]
            rows = drawn[evidence.fit], drawn[evidence.held]
            if scores := fit_scores(evidence.graph, softmax, chain, given, self.scheme, *rows):
                found.append(scores)
        if not found:
            return tensors
        before, after = (sum(scores.noises[i] for scores in found) for i in (0, 1))
        return replace(
            tensors,
            graph=levelled(tensors.graph, found),
            ranges={**tensors.ranges, **{x.name: each.cut for each in found for x in each.tensors}},
            unclipped={**tensors.unclipped, **{x.name: each.full for each in found for x in each.tensors}},
            scores=found,
            verdicts=(
                *tensors.verdicts,
                Verdict("scores", True, 10 * math.log10(before / max(after, 1e-30))),
            ),
        )

    def _fixed(self) -> set[Node]:
        graph = self.evidence.graph
        return wide_tensors(graph, ()) | {x for x in graph.nodes if x.name in self.pinned}

    def _kept_together(self, tensors: Tensors) -> Tensors:
        """Sibling layers that were given one range, so that they can merge, still have one."""
        given, ranges = self.given, dict(tensors.ranges)
        for family in find_siblings(self.evidence.graph, lambda layer: layer.dtype):
            for side in (family.layers, [layer.inputs[0] for layer in family.layers]):
                names = [x.name for x in side]
                if all(x in given and x not in self.pinned and given[x] == given[names[0]] for x in names):
                    ranges |= dict.fromkeys(names, reduce(Range.__or__, (tensors.ranges[x] for x in names)))
        return replace(tensors, ranges=ranges)
