"""What to do next, worked out from one build's report and settings."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

import yaml

from npuc.backend.native import NativeGenerator
from npuc.check.gates import GateResult
from npuc.check.metrics import decibels
from npuc.config import Config
from npuc.files.schema import validate
from npuc.files.settings import merge
from npuc.ops import Detect, Result
from npuc.pipeline.outcome import Outcome
from npuc.pipeline.remedies import Attempt, Change, Remedy, for_accuracy, thins, without_floats
from npuc.report.capacity import is_capacity, roomier_boards
from npuc.report.failure import search_notes
from npuc.report.remedies import TITLES, about_attempt, about_budget, about_clipping, lines

_NAMED = 3
_LONGEST_NAME = 48
# What is worth a word in a build that passed: a share of the cycles, and an arena over its lower bound.
_WAITING_SHARE = 0.35
_ROOMY_ARENA = 1.2


@dataclass(frozen=True)
class Advice:
    # accuracy, sram, flash, fast_scratch, cpu, data or speed.
    topic: str
    # Whether it is about a gate or a budget that failed.
    failed: bool
    title: str
    text: str
    # Lines of YAML for the config. None if no setting helps.
    config: str | None = None
    # What a build with that change reached, which the text says too. None if there was none.
    tried: str | None = None


def advise(outcome: Outcome, document: dict[str, Any]) -> list[dict[str, Any]]:
    """Failures come first, and of each topic the most promising step."""
    return list(map(asdict, _consistent(_Adviser(outcome, document).all())))


def _consistent(advice: Iterable[Advice]) -> Iterator[Advice]:
    """Leaves out what would give a key another value than earlier advice does."""
    given: dict[str, Any] = {}
    for each in advice:
        settings = yaml.safe_load(each.config or "{}")
        if merge(given, settings) == merge(settings, given):
            given = merge(given, settings)
            yield each


class _Adviser:
    def __init__(self, outcome: Outcome, document: dict[str, Any]) -> None:
        build = outcome.executable.build
        assert build is not None
        self.outcome, self.report, self.config = outcome, document, build.config
        self.layers: list[dict[str, Any]] = document["layers"]
        self.settings = validate(Config, build.config, "the artifact's config")
        self.remedies = outcome.diagnosis.remedies if outcome.diagnosis else ()
        self.from_float = not document["came_quantized"]
        self.can_search = self.from_float and self.config["data"] is not None
        has_native = outcome.executable.target.has_npu
        self.could_be_native = has_native and build.codegen != NativeGenerator.name

    def all(self) -> Iterator[Advice]:
        failed = {gate.gate for gate in self.outcome.failures}
        if self.outcome.is_inaccurate:
            yield from list(self._accuracy()) or [self._out_of_reach()]
        budgets = {"sram": self._sram, "flash": self._flash, "fast_scratch": self._fast}
        steps = [step for budget, find in budgets.items() if budget in failed for step in find()]
        # Another target may be the answer to two budgets.
        yield from {(step.title, step.config): step for step in steps}.values()
        yield from self._data()
        yield from self._cpu()
        if not failed:
            yield from self._savings()

    def _accuracy(self) -> Iterator[Advice]:
        """The one remedy that passed, or else the likeliest that was not tried."""
        diagnosis = self.outcome.diagnosis
        if diagnosis and diagnosis.clipped:
            attempt = diagnosis.remedies[0].attempt
            text = about_clipping(diagnosis.clipped) + (f" {about_attempt(attempt)}" if attempt else "")
            yield Advice("accuracy", True, TITLES[Change.WIDER_RANGES], text, tried=_tried(attempt))
        elif self.from_float:
            remedies = self.remedies if diagnosis else for_accuracy(self.settings)
            for remedy in islice((x for x in remedies if x.attempt is None or x.attempt.passed), 1):
                text = f"{self._cause(remedy)} {about_attempt(remedy.attempt)}".strip()
                title, config = TITLES[remedy.change], lines(remedy.settings)
                yield Advice("accuracy", True, title, text, config, _tried(remedy.attempt))

    def _cause(self, remedy: Remedy) -> str:
        if remedy.change is Change.FULL_WEIGHTS:
            return _limit("weights", self._noise("weights"))
        if remedy.change in (Change.SEARCH, Change.INT16):
            return " ".join([*search_notes(self.outcome), _limit("results", self._noise("activation"))])
        return about_budget(remedy, self.config)

    def _searching(self, topic: str, title: str, text: str) -> Iterator[Advice]:
        """`precision: auto` for a budget, unless it was tried and failed."""
        attempt = next((x.attempt for x in self.remedies if x.change is Change.SEARCH), None)
        if attempt is None or attempt.passed:
            text = f"{text.strip()} {about_attempt(attempt)}"
            yield Advice(topic, True, title, text, "precision: auto", _tried(attempt))

    def _out_of_reach(self) -> Advice:
        if not self.from_float:
            text = (
                "The model came quantized, and npuc keeps its scales. Two runtimes just round differently. "
                "Compile the float model, or loosen the gate."
            )
        else:
            limits = _limit("weights", self._noise("weights")), _limit("results", self._noise("activation"))
            text = " ".join([*search_notes(self.outcome), *filter(None, limits)])
            if tried := [(x.attempt, x.settings) for x in self.remedies if x.attempt]:
                attempt, settings = max(tried, key=lambda each: each[0].sqnr_db)
                text += f" The best other settings are {json.dumps(settings)}. {about_attempt(attempt)}"
            text += " The NPU has no wider weights than 8 bits, nor wider results than 16."
            text += " Loosen the gate, train the model for quantization, or give up the NPU with float32."
        return Advice("accuracy", True, "No setting reaches this gate on the NPU", text.strip())

    def _noise(self, of: str) -> Counter[str]:
        """What each layer's rounding adds to the output that it harms most."""
        noise: Counter[str] = Counter()
        for layer in self.layers:
            if layer[of]:
                noise[layer["name"]] += 10 ** (-min(layer[of]["output_sqnr_db"].values()) / 10)
        return noise

    def _sram(self) -> Iterator[Advice]:
        gate = next(gate for gate in self.outcome.failures if gate.gate == "sram")
        size, budget, config = gate.value, gate.limit, self.config

        def step(title: str, text: str, setting: str) -> Advice:
            return Advice("sram", True, title, text, setting)

        if budget != config["sram"]:
            # Only `verify` can set one that the build never saw.
            yield step("Compile for this budget", "The schedule was made without it.", f"sram: {budget}")
            return
        if self.could_be_native:
            text = (
                "It cuts layers into stripes and lets results overwrite their operands, to meet the budget."
            )
            yield step("Use the native code generator", text, "codegen: native")
        if config["batch"] > 1:
            yield step("Take one sample a call", f"The arena holds {config['batch']} at once.", "batch: 1")
        if self.from_float and config["precision"] not in ("auto", "int8"):
            text = f"Tensors in {config['precision']} take at least twice the bytes of int8."
            yield from self._searching("sram", "Widen only the tensors that need it", text)
        peak = self.report["sram_peak"] or self.layers
        sizes = Counter({x["name"]: x.get("bytes") or x.get("result_bytes", 0) for x in peak})
        what = "Alive at the peak are" if self.report["sram_peak"] else "The largest tensors are"
        text = (
            f"No schedule that was found needs fewer than {size:,} bytes. {what} {_largest(sizes)}. "
            "For less, the model needs a smaller input or fewer channels there."
        )
        yield self._more_room(gate, "Raise the budget to the smallest arena found", text)

    def _flash(self) -> Iterator[Advice]:
        gate = next(gate for gate in self.outcome.failures if gate.gate == "flash")
        sizes = Counter({x["name"]: x["flash_bytes"] or x["constant_bytes"] for x in self.layers})
        largest = f"The largest constants are those of {_largest(sizes)}." if +sizes else ""
        if self.can_search and self.config["precision"] != "auto":
            text = f"The search takes bits from the weights that need them least. {largest}"
            yield from self._searching("flash", "Let npuc thin the weights", text)
        why = "" if self.from_float else "The model came quantized, so npuc cannot thin its weights. "
        text = f"{why}This build needs {gate.value:,} bytes. {largest}"
        yield self._more_room(gate, "Raise the budget", text.strip())

    def _more_room(self, gate: GateResult, title: str, text: str) -> Advice:
        if not is_capacity(gate, self.outcome.executable.target):
            return Advice(gate.gate, True, title, text, f"{gate.gate}: {gate.value}")
        if boards := roomier_boards(self.outcome):
            return Advice(gate.gate, True, "Choose a target with more room", text, f"target: {boards[0]}")
        return Advice(gate.gate, True, "No built-in board has room for this model", text)

    def _fast(self) -> Iterator[Advice]:
        text = f"This build needs {self.report['fast_scratch_bytes']:,} bytes. Raise the target's fast_bytes."
        yield Advice("fast_scratch", True, "The dedicated SRAM is too small", text)

    def _data(self) -> Iterator[Advice]:
        if self.report["sizing_only"]:
            text = "The ranges come from noise, so the sizes hold but the answers mean nothing."
            yield Advice("data", False, "Calibrate on real samples", text, "data: calib.npz")
        elif self.report["synthetic_samples"]:
            text = "Only noise was run through this build, so no accuracy gate applied."
            yield Advice("data", False, "Check on real samples", text, "eval_data: eval.npz")

    def _cpu(self) -> Iterator[Advice]:
        if not self.report["cpu_operators"]:
            return
        from npuc.backend.native.partition import why_not_on_npu

        executable = self.outcome.executable
        reasons = executable.build.on_cpu if executable.build else {}
        # A call speaks for its results, and only a CPU can suppress boxes.
        nodes = [
            x for x in executable.graph.nodes if x.name in reasons and not isinstance(x.op, Result | Detect)
        ]
        movable = [x for x in nodes if self.could_be_native and why_not_on_npu(x, executable.target) is None]
        if movable:
            text = f"It runs {_names(x.label for x in movable)} on the NPU, which Vela does not."
            yield Advice("cpu", False, "Use the native code generator", text, "codegen: native")
        rest = [x for x in nodes if x not in movable]
        floats = [x for x in rest if any(y.dtype.is_float for y in (x, *x.inputs))]
        if floats and (advice := self._about_floats(_names(x.label for x in floats))):
            yield advice
            rest = [x for x in rest if x not in floats]
        # One node of the model can become several operators, each with its own reason.
        causes: dict[str, list[str]] = {}
        for reason in dict.fromkeys(reasons[x.name] for x in rest):
            names = _names(x.label for x in rest if reasons[x.name] == reason)
            causes.setdefault(names, []).append(reason.rstrip("."))
        for names, each in causes.items():
            text = f"The reason: {'; '.join(each)}. Change the model there, or 'cut' that part off."
            yield Advice("cpu", False, f"No setting moves {names} to the NPU", text)

    def _about_floats(self, names: str) -> Advice | None:
        """None if they are in floats for want of an integer form."""
        search = self.outcome.quantized and self.outcome.quantized.search
        if search and any(rule.precision == "float32" for rule in search.rules):
            text = f"With integers in {names}, even of 16 bits, a gate fails on the calibration data."
            return Advice("cpu", False, "The gates need the float layers", text)
        tried = (x for x in self.remedies if x.change is Change.NO_FLOAT_RULES)
        if (remedy := next(tried, None) or without_floats(self.settings)) is None:
            return None
        attempt, text = remedy.attempt, f"The config keeps {names} in floats, which only the CPU has."
        if attempt and (attempt.has_floats or not attempt.passed):
            return Advice(
                "cpu",
                False,
                "The gates need the float layers",
                f"{text} Without those rules, integers alone do not meet the gates.",
            )
        if self.outcome.is_inaccurate:
            return Advice("cpu", False, "Some layers are in floats", text)
        text = f"{text} {about_attempt(attempt)}"
        return Advice("cpu", False, TITLES[remedy.change], text, lines(remedy.settings), _tried(attempt))

    def _savings(self) -> Iterator[Advice]:
        size, bound, config = self.report["sram_bytes"], self.report["sram_lower_bound_bytes"], self.config
        if bound and size > _ROOMY_ARENA * bound and config["goal"] != "memory" and config["sram"] is None:
            text = (
                f"With no budget, {size - bound:,} of its {size:,} bytes go to speed, mostly to fetch "
                "weights ahead. A smaller arena costs some cycles."
            )
            yield Advice("sram", False, "The arena can be smaller", text, "goal: memory")
        cycles, target = self.report["cycles_by_bound"] or {}, self.outcome.executable.target
        memory = target.constants
        share = cycles.get(memory, 0) / (sum(cycles.values()) or 1)
        sizes = Counter({x["name"]: x["flash_bytes"] for x in self.layers if x["bound"] == memory})
        is_free = self.can_search and not thins(self.settings.quantize) and memory != target.arena
        # Where the search had to choose anything, the gates or the budget leave nothing to give away.
        search = self.outcome.quantized and self.outcome.quantized.search
        if share > _WAITING_SHARE and +sizes and is_free and not (search and search.rules):
            text = (
                f"Flash bounds {share:.0%} of the cycles, most of all for the weights of {_largest(sizes)}. "
                "Fewer bits compress better; the gates will tell what they cost in accuracy."
            )
            yield Advice(
                "speed", False, "Thinner weights would be faster", text, "quantize:\n  weight_bits: 6"
            )


def _tried(attempt: Attempt | None) -> str | None:
    return about_attempt(attempt) if attempt else None


def _limit(what: str, noise: Counter[str]) -> str:
    if not noise:
        return ""
    worst = ", ".join(f"{_quoted(name)} ({decibels(1, x):.1f} dB)" for name, x in noise.most_common(_NAMED))
    return (
        f"Rounding the {what} alone leaves about {decibels(1, noise.total()):.1f} dB, most of all at {worst}."
    )


def _largest(sizes: Counter[str]) -> str:
    return ", ".join(f"{_quoted(name)} ({size:,} bytes)" for name, size in (+sizes).most_common(_NAMED))


def _quoted(name: str) -> str:
    """Converters join the names of all that they fused. The start is enough to filter the table by."""
    return f"'{name}'" if len(name) <= _LONGEST_NAME else f"'{name[:_LONGEST_NAME]}...'"


def _names(names: Iterable[str]) -> str:
    quoted = list(map(_quoted, dict.fromkeys(names)))
    more = f" and {len(quoted) - _NAMED} more" if len(quoted) > _NAMED else ""
    return ", ".join(quoted[:_NAMED]) + more
