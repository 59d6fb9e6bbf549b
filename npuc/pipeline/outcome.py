"""The verdict on an artifact."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from npuc.check.budgets import about_capacities, judge_budgets
from npuc.check.comparison import Comparison
from npuc.check.default_gate import gates_of
from npuc.check.gates import GateResult, about_scores, judge_accuracy, require_outputs
from npuc.check.metrics import with_parts
from npuc.check.probabilities import probability_outputs
from npuc.config import Config
from npuc.execution.executable import Executable
from npuc.ops.passed_through import passed_through
from npuc.stages.detection import before_detection

# Commands that only read an artifact need not load the quantizer and the back end.
if TYPE_CHECKING:
    from npuc.pipeline.diagnosis import Diagnosis
    from npuc.pipeline.quantizing import Quantized
    from npuc.quant.error.analysis import Analysis


@dataclass(frozen=True)
class Outcome:
    """An artifact, and how it fared."""

    executable: Executable
    comparison: Comparison
    gates: tuple[GateResult, ...]
    warnings: tuple[str, ...]
    # Of a build from a float model.
    quantized: Quantized | None = None
    analysis: Analysis | None = None
    diagnosis: Diagnosis | None = None

    @property
    def failures(self) -> list[GateResult]:
        return [gate for gate in self.gates if not gate.passed]

    @property
    def passed(self) -> bool | None:
        """None when there was nothing real to check against."""
        if self.failures:
            return False
        return None if self.comparison.synthetic else True

    @property
    def is_judged(self) -> bool:
        """Whether any gate on accuracy applied."""
        return not all(gate.is_budget for gate in self.gates)

    @property
    def is_inaccurate(self) -> bool:
        return not all(gate.is_budget for gate in self.failures)


def judge(config: Config, executable: Executable, comparison: Comparison, earlier: Iterable[str]) -> Outcome:
    """`earlier` holds the warnings so far."""
    build, warnings = executable.build, [*earlier, *executable.warnings, *comparison.warnings]
    assert build is not None
    gates = judge_budgets(config.budgets, executable.target, executable.program, build)
    warnings += about_capacities(config.budgets, executable.target, executable.program, build)
    if codes := passed_through(executable.graph):
        warnings.append(
            f"Not checked: the custom operator {', '.join(map(repr, codes))}, which is passed through to the "
            ".ethosu.tflite for the firmware to register. All else was checked with placeholders for its "
            "results, so the scores say nothing of the model's real outputs. Nor is its time or its own "
            "memory known."
        )
    if build.synthetic:
        warnings.append(
            "Calibrated on synthetic data: this artifact is good for sizing only, and its answers mean "
            "nothing. Give --data to make one that can be deployed."
        )
    elif comparison.synthetic:
        warnings.append("Checked on synthetic data only, so no accuracy gate applies. Give --eval-data.")
    graph = before_detection(executable.graph)
    scores, probabilities = comparison.scores, probability_outputs(graph)
    require_outputs(config.gates, [score.name for score in with_parts(scores)])
    if not comparison.synthetic:
        # Against a source that came quantized, another arithmetic makes it a comparison between runtimes.
        is_fair = build.data_sha256 is not None or not comparison.other_arithmetic
        applied = gates_of(config, graph, is_exact=is_fair and not build.data_sha256 and graph.is_quantized)
        gates += judge_accuracy(applied, scores, is_fair, False, probabilities)
        warnings += about_scores(scores, gates, comparison.samples)
        gates += comparison.metrics
        if task := comparison.task:
            gates += task.gates
            warnings += task.warnings
    return Outcome(executable, comparison, tuple(gates), tuple(dict.fromkeys(warnings)))
