"""`--precision auto`: the cheapest widths that meet the gates, and the best weights that fit the flash."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from npuc.backend.costs import Costs
from npuc.ir import Graph, Node
from npuc.ir.regions import flattened
from npuc.precision.float_fallback import floats_for, is_modest
from npuc.precision.overrides import Overrides
from npuc.precision.split import SampleSplit
from npuc.precision.thinning import PROBED_BITS, Thinner
from npuc.precision.validation import Validation, Validator
from npuc.precision.widening import Bracket, Promotion, Widener, cycles_by_name
from npuc.primitives.weight_types import WeightType, is_float
from npuc.progress import Progress
from npuc.quant.error.fake_quantizer import FakeQuantizer, Site
from npuc.quant.error.outputs import real_outputs, softened
from npuc.quant.error.sensitivity import Sensitivity
from npuc.quant.error.stacks import elements, is_weighted
from npuc.quant.refine.refiner import Choices, Refined, Refiner
from npuc.quant.widths import wide_tensors

_PROBED_ELEMENTS, _LEAST_PROBED, _MOST_PROBED = 2**25, 4, 64
# Where even 16 bits throughout lack the margin, a candidate may be this much worse than they are.
_NEAR_DB = 0.25
_MOST_REFITS = 4
_MOST_FLOAT_ROUNDS, _RUN_FOR_FLOATS = 3, 8
_FLOAT: WeightType = "float32"
# Flash that may stay unused, as a share of the budget.
_FLASH_SLACK = 0.01
_LEAST_SAVED_SHARE = 0.5
# Flash is ample beyond so many times the plain constants, with room for each operator and for a runtime.
_AMPLE_FACTOR, _AMPLE_BYTES_EACH, _AMPLE_BYTES = 2, 2**13, 2**18
# What doubling all tensors counts for, beside doubling all cycles.
_BYTE_WEIGHTS = {"speed": 0.1, "balanced": 0.1, "memory": 1.0}


class Footprint(NamedTuple):
    sram: int
    flash: int


@dataclass(frozen=True)
class Budgets:
    sram: int | None
    flash: int | None
    goal: str


@dataclass(frozen=True)
class Device:
    """What the search has to know of the target and its code generator."""

    costs: Costs
    # Generates the real code.
    footprint: Callable[[Graph], Footprint]
    mixes_widths: bool
    has_floats: bool


@dataclass(frozen=True)
class Candidate:
    choices: Choices
    refined: Refined
    validation: Validation


class Search:
    """Sees calibration data only."""

    def __init__(
        self,
        refiner: Refiner,
        validator: Validator,
        split: SampleSplit,
        overrides: Overrides,
        budgets: Budgets,
        device: Device,
        progress: Progress,
    ) -> None:
        self._refiner, self._validator, self._split, self._overrides = refiner, validator, split, overrides
        self._budgets, self._device, self._progress = budgets, device, progress
        self._graph, self._tried = refiner.graph, dict[Choices, Candidate]()
        self._footprints: dict[Choices, Footprint] = {}
        # Why a gate or a budget was out of reach.
        self.notes: list[str] = []
        # The budgets for whose sake accuracy was given up.
        self.binding: dict[str, None] = {}

    @property
    def trials(self) -> int:
        return len(self._tried)

    def run(self, start: Choices) -> Candidate:
        narrow = self._try(self._within_flash(start, start))
        if narrow.validation.is_safe:
            return narrow
        found = self._within_sram(narrow)
        if (
            found.validation.failures
            and self._may_use_floats(found)
            and (rescued := self._with_floats(found))
        ):
            found = self._within_sram(self._try(replace(narrow.choices, formats=rescued.choices.formats)))
            found, self.notes = rescued if found.validation.failures else found, []
        # Wide layers compress a little differently, and bring larger tables.
        return self._try(self._within_flash(start, found.choices))

    def _try(self, choices: Choices) -> Candidate:
        if choices not in self._tried:
            refined = self._refiner.quantize(choices)
            validation = self._validator(refined.graph)
            floats = sum(map(is_float, choices.formats.values()))
            verdict = "safe" if validation.is_safe else "fails" if validation.failures else "lacks the margin"
            self._progress.log(
                f"Tried {len(choices.wide)} int16 tensors and {len(choices.bits)} layers under 8 bits"
                f"{f', with {floats} layers in floats' if floats else ''}: "
                f"{validation.sqnr_db:.1f} dB on calibration data, {verdict}."
            )
            self._tried[choices] = Candidate(choices, refined, validation)
        return self._tried[choices]

    def _effects(self, refined: Refined, lacking: Iterable[str] = (), runs: int = 0) -> dict[Site, float]:
        """The noise from each site at the outputs that are `lacking`, or else at all.

        The `runs` largest are run, since errors that floats have to mend are far from small and linear.
        """
        graph, names = softened(refined.original), {name.partition("[")[0] for name in lacking}
        count = min(max(_PROBED_ELEMENTS // elements(graph), _LEAST_PROBED), _MOST_PROBED)
        outputs = real_outputs(graph)
        chosen = [name for name in outputs if names & {name, name.rpartition(":")[0]}] or outputs
        sensitivity = Sensitivity(graph, self._split.some(count), [[x for n in chosen for x in outputs[n]]])
        fake, own = FakeQuantizer(graph, refined.graph), {x.name: x for x in self._floats}
        found = {site: noise[0] for site, (_, noise) in sensitivity.of_sites(fake, fake.sites).items()}
        for site in sorted(found, key=lambda site: -found[site])[:runs]:
            found[site] = sensitivity.by_running(fake, site)[0]
        return {Site(own[x.name], kind): float(noise) for (x, kind), noise in found.items()}

    def _within_sram(self, narrow: Candidate) -> Candidate:
        """While the result does not fit, its largest promoted tensors have to stay narrow."""
        budget = self._budgets.sram
        fixed = wide_tensors(self._graph, narrow.choices.wide | self._overrides.widths.keys())
        free = [x for x in self._floats if x not in fixed]
        if narrow.validation.is_safe or not free:
            return narrow
        if budget and self._footprint(narrow.choices).sram > budget:
            self.binding["sram"] = None
            return narrow
        effects = self._effects(narrow.refined, narrow.validation.lacking)
        noise, widener = (
            {x: effects.get(Site(x, "activation"), 0.0) for x in free},
            self._widener(narrow, free),
        )
        for attempt in range(_MOST_REFITS):
            order = widener.order(noise)
            bracket = Bracket(order, sum(effects.values()), narrow.validation.shortfall_db)
            found = self._widen(narrow, order, bracket, "--sram has room" if attempt else "it may be")
            if not budget or found is narrow or self._footprint(found.choices).sram <= budget:
                return found
            self.binding["sram"] = None
            largest = max(step.size for step in order if _names([step]) <= found.choices.wide)
            small = {x for step in order if 2 * step.size <= largest for x in step.tensors}
            noise = {x: amount for x, amount in noise.items() if x in small}
        self.notes = ["--sram leaves no room for the int16 tensors that the gates need."]
        return narrow

    def _widener(self, narrow: Candidate, free: Sequence[Node]) -> Widener:
        wide = replace(narrow.choices, wide=narrow.choices.wide | {x.name for x in free})
        graphs = narrow.refined.graph, self._refiner.unrefined(wide)
        before, after = (cycles_by_name(g, self._graph, self._device.costs.operator) for g in graphs)
        total = max(sum(before.values()), 1)
        extra = {name: max(cycles - before.get(name, 0), 0) / total for name, cycles in after.items()}
        # Not even 16 bits throughout would fill a budget of twice the arena, as a board's SRAM often is.
        is_tight = self._budgets.sram and 2 * self._footprint(narrow.choices).sram > self._budgets.sram
        byte_weight = _BYTE_WEIGHTS["memory" if is_tight else self._budgets.goal]
        return Widener(self._graph, extra, byte_weight, self._device.mixes_widths)

    def _widen(
        self, narrow: Candidate, order: Sequence[Promotion], bracket: Bracket, which: str
    ) -> Candidate:
        """The shortest good beginning of `order`."""

        def promoted(count: int) -> Candidate:
            return self._try(replace(narrow.choices, wide=narrow.choices.wide | _names(order[:count])))

        self.notes, best = [], narrow
        while count := bracket.guess():
            candidate = promoted(count)
            bracket.narrow(count, candidate.validation.shortfall_db, candidate.validation.is_safe)
            best = candidate if candidate.validation.is_safe else best
        if best.validation.is_safe:
            return best
        best = widest = promoted(len(order))
        self.notes = [
            f"On calibration data, with int16 wherever {which}, {x}." for x in widest.validation.failures
        ]

        def is_near(validation: Validation) -> bool:
            return shortfall(validation) <= 0 and len(validation.failures) <= len(widest.validation.failures)

        def shortfall(validation: Validation) -> float:
            return widest.validation.sqnr_db - _NEAR_DB - validation.sqnr_db

        if is_near(narrow.validation):
            return narrow
        bracket = Bracket(order, bracket.total, shortfall(narrow.validation))
        bracket.narrow(len(order), -_NEAR_DB, True)
        while count := bracket.guess():
            candidate = promoted(count)
            bracket.narrow(count, shortfall(candidate.validation), is_near(candidate.validation))
            best = candidate if is_near(candidate.validation) else best
        return best

    def _may_use_floats(self, found: Candidate) -> bool:
        """Not to make up for a budget, or for fewer bits that the user asked for."""
        is_held_back = found.choices.bits or self.binding
        return self._device.has_floats and not (is_held_back or self._overrides.narrows)

    def _with_floats(self, found: Candidate) -> Candidate | None:
        """The last resort: floats for the layers that still make the most noise, if that meets the gates."""
        settled = self._overrides.bits.keys() | self._overrides.widths.keys()
        wide = found.choices.wide | {x.name for x in self._floats if x.name not in self._overrides.widths}
        found = self._try(replace(found.choices, wide=wide))
        for _ in range(_MOST_FLOAT_ROUNDS):
            effects = self._effects(found.refined, found.validation.lacking, _RUN_FOR_FLOATS)
            names = floats_for(self._graph, effects, found.validation.shortfall_db) - settled
            formats = {**dict.fromkeys(sorted(names), _FLOAT), **found.choices.formats}
            if formats == found.choices.formats or not is_modest(self._graph, formats.keys()):
                return None
            found = self._try(replace(found.choices, formats=formats))
            if not found.validation.failures:
                return found if self._fits(found.choices) else None
        return None

    def _fits(self, choices: Choices) -> bool:
        budgets = self._budgets.sram, self._budgets.flash
        pairs = zip(budgets, self._footprint(choices), strict=True) if any(budgets) else ()
        return all(size <= (budget or size) for budget, size in pairs)

    def _footprint(self, choices: Choices) -> Footprint:
        if choices not in self._footprints:
            self._footprints[choices] = self._device.footprint(self._refiner.quantize(choices).graph)
        return self._footprints[choices]

    def _within_flash(self, start: Choices, choices: Choices) -> Choices:
        """Estimates say which weights lose bits, and the size of the real program says how many."""
        budget = self._budgets.flash
        if budget is None or budget > _most_flash(self._refiner.quantize(choices).graph):
            return choices
        if (size := self._footprint(choices).flash) <= budget or not self._free_layers:
            return choices
        thinner, best = self._thinner(start), None
        first_size, first_saved = size, thinner.saved_by(choices.bits)
        wanted = first_saved + size - budget * (1 - _FLASH_SLACK / 2)
        for attempt in range(3 * _MOST_REFITS):
            fewer = self._thinned(start, choices, thinner.bits_to_save(wanted))
            size = self._footprint(fewer).flash
            self._progress.log(f"With {len(fewer.bits)} layers under 8 bits, flash is {size:,} bytes.")
            if size <= budget and (best is None or size > best[0]):
                best = size, fewer
            is_full = best is not None and best[0] >= budget * (1 - _FLASH_SLACK)
            if (
                is_full
                or (best and attempt >= _MOST_REFITS - 1)
                or (size > budget and thinner.is_all(wanted))
            ):
                break
            # Once several tries have missed, it aims lower and lower.
            slack = _FLASH_SLACK / 2 * 2 ** max(attempt - 1, 0) if best is None else _FLASH_SLACK / 2
            # Estimates count channels that are pruned later, so only a share of what they promise is saved.
            saved = thinner.saved_by(fewer.bits)
            share = min(max((first_size - size) / max(saved - first_saved, 1), _LEAST_SAVED_SHARE), 1.0)
            wanted = saved + (size - budget * (1 - slack)) / share
        if best is None:
            self.notes.append(f"Even with the fewest weight bits, flash needs {size:,} bytes.")
            return choices
        self.binding["flash"] = None
        return best[1]

    @cached_property
    def _floats(self) -> list[Node]:
        return [x for x in (*self._graph.inputs, *self._graph.nodes) if x.dtype.is_float]

    @cached_property
    def _free_layers(self) -> list[Node]:
        return [x for x in self._floats if is_weighted(x) and x.name not in self._overrides.bits]

    def _thinned(self, start: Choices, choices: Choices, bits: Mapping[str, float]) -> Choices:
        """Where the user has set the bits of all layers, no channel may have more."""
        by_effect = start.by_effect.union(name for name in bits if name not in start.bits)
        return replace(choices, bits={**start.bits, **bits}, by_effect=by_effect)

    def _thinner(self, start: Choices) -> Thinner:
        layers = self._free_layers
        names = [x.name for x in layers]
        most = start.bits.get(layers[0].name, 8)

        def at(bits: float) -> Choices:
            return self._thinned(start, start, dict.fromkeys(names if bits < most else (), bits))

        effects = self._effects(
            self._refiner.quantize(self._thinned(start, start, dict.fromkeys(names, PROBED_BITS)))
        )
        noise = {x: effects.get(Site(x, "weights"), 0.0) for x in layers}
        return Thinner(
            noise, most, lambda x: self._refiner.plain(at(x)).graph, self._device.costs.weight_bytes
        )


def _most_flash(graph: Graph) -> int:
    """A generous bound, which spares generating code to see that a board's flash is ample."""
    constants = sum(x.type.bytes for x in flattened(graph).constants)
    return _AMPLE_FACTOR * constants + _AMPLE_BYTES_EACH * len(flattened(graph).nodes) + _AMPLE_BYTES


def _names(steps: Sequence[Promotion]) -> frozenset[str]:
    return frozenset(x.name for step in steps for x in step.tensors)
