"""Better accuracy from the same number formats, learnt from calibration samples."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

from npuc.ir import Array, DType, Graph, Node
from npuc.ir.regions import flattened
from npuc.primitives.weight_types import WeightType
from npuc.quant.error.fake_quantizer import FakeQuantizer
from npuc.quant.error.stacks import Sample, has_float_weights
from npuc.quant.quantizer import quantize
from npuc.quant.ranges import Range, Scheme
from npuc.quant.refine.channel_steps import channel_steps, with_steps
from npuc.quant.refine.equalization import factors_of
from npuc.quant.refine.evidence import Evidence
from npuc.quant.refine.fitting import Fitter
from npuc.quant.refine.headroom import with_headroom
from npuc.quant.refine.holdout import Verdict
from npuc.quant.refine.profile import last_axis
from npuc.quant.refine.regions import Place, entries, weighted_regions, with_regions
from npuc.quant.refine.tensors import TensorRefiner, Tensors
from npuc.quant.rounding import Levels
from npuc.quant.widths import wide_tensors

STEPS = ("equalize", "ranges", "scores", "rounding", "bias")
# About this much of nearest rounding's error is left once the weights are fitted.
FITTED_ERROR = 0.3
# Of the samples for fitting weights, one in so many decides what is kept.
_DECIDING_EVERY = 4


@dataclass(frozen=True)
class Choices:
    # The names of the tensors that are int16.
    wide: frozenset[str] = frozenset()
    # Weight bits, from 2 to 8 and not always whole, by the name of the weighted node.
    bits: Mapping[str, float] = field(default_factory=dict)
    # By name, the layers that stay in floats, and those whose weight type takes the place of their bits.
    formats: Mapping[str, WeightType] = field(default_factory=dict)
    # The layers whose bits are those of the median channel, since each has a step by its effect.
    by_effect: frozenset[str] = frozenset()

    def __hash__(self) -> int:
        return hash(
            (self.wide, self.by_effect, frozenset(self.bits.items()), frozenset(self.formats.items()))
        )


class Refined(NamedTuple):
    graph: Graph
    # The float graph whose tensors it stands for, with their channels as the refinements scaled them.
    original: Graph
    verdicts: tuple[Verdict, ...]


class Refiner:
    """A sample holds the graph's own input tensors. The `pinned` tensors keep their ranges as given.

    Nothing is measured or fitted until a graph is asked for, and nothing twice.
    """

    def __init__(
        self,
        graph: Graph,
        ranges: Mapping[str, Range],
        samples: Sequence[Sample],
        scheme: Scheme,
        *,
        mixing: bool = False,
        steps: Collection[str] = STEPS,
        pinned: Collection[str] = (),
    ) -> None:
        self.graph, self._given, self._scheme, self._mixing = graph, ranges, scheme, mixing
        self._pinned = set(pinned)
        self._steps = set(steps) if len(samples) > 1 and graph.inputs else set()
        self._evidence = Evidence(graph, samples, self._pinned)
        self._unpromoted: dict[Scheme, Tensors] = {}
        self._refined: dict[Choices, Refined] = {}
        # The float graph and the ranges that each of those was quantized from.
        self._fitted: dict[Choices, Tensors] = {}
        self._inner: dict[tuple[Place, Scheme], Refiner] = {}

    def plain(self, choices: Choices) -> Refined:
        """Quick: weights are rounded to the nearest level."""
        tensors = self._tensors(choices)
        nearest, _ = self._nearest(choices, tensors)
        return Refined(self._quantized(choices, nearest), tensors.graph, tensors.verdicts)

    def unrefined(self, choices: Choices) -> Graph:
        """Quicker still, for its types and sizes: no sample is run."""
        return self._quantized(choices, Tensors(self.graph, self._given, self._given))

    def quantize(self, choices: Choices) -> Refined:
        """With fitted weights and biases."""
        if choices not in self._refined:
            made, fitted = self._fit_weights(choices)
            if (whole := self._refine_regions(choices, fitted)) is not fitted:
                made = Refined(self._quantized(choices, whole), made.original, whole.verdicts)
            self._refined[choices], self._fitted[choices] = made, whole
        return self._refined[choices]

    def _scheme_of(self, choices: Choices) -> Scheme:
        """To promote every tensor gives just what asking for 16 bits does."""
        is_all = choices.wide and wide_tensors(self.graph, choices.wide) == _floats(self.graph)
        return self._scheme.at(DType.INT16) if is_all else self._scheme

    def _tensors(self, choices: Choices) -> Tensors:
        if not self._steps:
            return Tensors(self.graph, self._given, self._given)
        scheme, weight_error = self._scheme_of(choices), FITTED_ERROR if "rounding" in self._steps else 1.0
        plainly = partial(self._quantized, Choices(), scheme=scheme)
        refiner = TensorRefiner(self._evidence, self._given, scheme, self._pinned, weight_error, plainly)
        if scheme not in self._unpromoted:
            self._unpromoted[scheme] = refiner.run(self._steps)
        return refiner.relaxed(self._unpromoted[scheme], choices.wide if scheme.dtype is DType.INT8 else ())

    def _fit_weights(self, choices: Choices) -> tuple[Refined, Tensors]:
        tensors, steps = self._tensors(choices), [x for x in ("rounding", "bias") if x in self._steps]
        (nearest, stepped), evidence = self._nearest(choices, tensors), self._evidence
        graph, plain = tensors.graph, self._quantized(choices, nearest)
        if not steps or not any(map(has_float_weights, graph.nodes)):
            return Refined(plain, graph, tensors.verdicts), nearest
        held = evidence.some(evidence.held, max(evidence.room // _DECIDING_EVERY, 1))
        fit, fake = evidence.some(evidence.fit, evidence.room - len(held)), FakeQuantizer(graph, plain)
        levels = {
            x: Levels.of(8 if x in stepped else choices.bits.get(x.name, 8), choices.formats.get(x.name))
            for x in filter(has_float_weights, fake.layers)
        }
        fitted = replace(tensors, graph=Fitter(graph, fake, levels, steps, fit, held).run())
        quantized = self._quantized(choices, fitted)
        noises = (evidence.holdout.noise(graph, x) for x in (plain, quantized))
        verdict = Verdict.of(" and ".join(steps), *noises)
        kept = replace(fitted if verdict.kept else nearest, verdicts=(*tensors.verdicts, verdict))
        return Refined(quantized if verdict.kept else plain, graph, kept.verdicts), kept

    def _refine_regions(self, choices: Choices, tensors: Tensors) -> Tensors:
        """Each on the inputs that reach it. It is 16 bits wide if any result is, as in the quantizer."""
        if not (self._steps and (regions := weighted_regions(self.graph))):
            return tensors
        nodes, wide = {x.name: x for x in self.graph.nodes}, wide_tensors(self.graph, choices.wide)
        ranges, verdicts, scheme = dict[str, Range](), list(tensors.verdicts), self._scheme_of(choices)
        for place, region in regions.items():
            node = nodes[place[0]]
            is_wide = not wide.isdisjoint(self.graph.users[node])
            inner = self._refiner_of(place, region, scheme.at(DType.INT16) if is_wide else scheme)
            verdicts += (
                replace(x, step=f"{x.step} in '{node.label}'") for x in inner.quantize(choices).verdicts
            )
            regions[place] = inner._fitted[choices].graph
            ranges |= inner._fitted_ranges(choices)
        merged = ({**each, **ranges} for each in (tensors.ranges, tensors.unclipped))
        return Tensors(
            with_regions(tensors.graph, regions), next(merged), next(merged), verdicts=tuple(verdicts)
        )

    def _fitted_ranges(self, choices: Choices) -> dict[str, Range]:
        """Of this graph's tensors alone, each for the width that it has."""
        made, is_narrow = self._fitted[choices], self._scheme.dtype is DType.INT8
        wide = wide_tensors(made.graph, choices.wide)
        return {
            x.name: (made.ranges if is_narrow and x not in wide else made.unclipped)[x.name]
            for x in flattened(made.graph).nodes
            if x.name in made.ranges
        }

    def _refiner_of(self, place: Place, region: Graph, scheme: Scheme) -> "Refiner":
        """The graph around it decides how its inputs and outputs are stored, and what they are for."""
        if (place, scheme) not in self._inner:
            pinned = self._pinned | {x.name for x in (*region.inputs, *region.outputs)}
            samples, steps = self._entries[place], self._steps - {"scores"}
            self._inner[place, scheme] = Refiner(
                region, self._given, samples, scheme, mixing=self._mixing, steps=steps, pinned=pinned
            )
        return self._inner[place, scheme]

    @cached_property
    def _entries(self) -> Mapping[Place, Sequence[Sample]]:
        return entries(self.graph, self._evidence.samples)

    def _nearest(self, choices: Choices, tensors: Tensors) -> tuple[Tensors, Collection[Node]]:
        """For nearest rounding, and the layers whose channels have steps by their effects."""
        graph = tensors.graph
        names = choices.by_effect & choices.bits.keys() if self._steps and self._scheme.per_channel else ()
        own = {x.name: x for x in self.graph.nodes if x.name in names}
        steps = {
            x: self._channel_steps(x, own[x.name], choices.bits[x.name], tensors)
            for x in graph.nodes
            if x.name in own and has_float_weights(x) and graph.only_user(x.inputs[1])
        }
        stepped = replace(tensors, graph=with_steps(graph, steps)) if steps else tensors
        return stepped, steps.keys()

    def _channel_steps(self, layer: Node, own: Node, bits: float, tensors: Tensors) -> Array:
        """`own` is the layer as it was before its channels were rescaled."""
        evidence, x = self._evidence, own.inputs[0]
        seen, factors = evidence.profile, tensors.factors
        before, after = (
            1.0 if factors is None else factors_of(y, evidence.ties, seen, factors)[0] for y in (x, own)
        )
        power = seen[x].power * before**2 if seen[x].shape == last_axis(x) else seen[x].power.mean()
        # A channel that never passed its clamp may do so on other samples.
        active = seen[own].active + 1 / len(evidence.samples)
        return channel_steps(layer, bits, evidence.importance[own].everywhere * active / after**2, power)

    def _quantized(self, choices: Choices, tensors: Tensors, scheme: Scheme | None = None) -> Graph:
        scheme, graph = scheme or self._scheme_of(choices), tensors.graph
        wide = _floats(graph) if scheme.dtype is DType.INT16 else wide_tensors(graph, choices.wide)
        roomy = with_headroom(graph, tensors.unclipped, [x for x in wide if x.name not in self._pinned])
        return quantize(
            graph,
            {**tensors.ranges, **roomy},
            per_channel=scheme.per_channel,
            symmetric=scheme.symmetric,
            dtype=scheme.dtype,
            wide=choices.wide,
            mixing=self._mixing,
            bits=choices.bits,
            formats=choices.formats,
        )


def _floats(graph: Graph) -> set[Node]:
    return {x for x in (*graph.inputs, *graph.nodes) if x.dtype.is_float}
