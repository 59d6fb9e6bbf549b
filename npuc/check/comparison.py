"""Compares an artifact with the model that it was made from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from npuc.check.changes import ChangedSample, Changes
from npuc.check.gates import GateResult, judge_metrics
from npuc.check.label_faults import LabelFaults
from npuc.check.metrics import OutputScore, Scorer, selected
from npuc.check.nonfinite import origin_in_artifact, origin_in_source
from npuc.check.paths import Paths, compare_paths
from npuc.check.tasks.task import Task, TaskRun, TaskScore
from npuc.check.user_metrics import Metric
from npuc.config import Check
from npuc.data import Samples
from npuc.errors import InputError, InternalError
from npuc.execution.engine import Engine, Relay, Tensors, count_calls, run_samples
from npuc.execution.executable import Executable
from npuc.execution.program_engines import Simulation, SimulatorEngine
from npuc.execution.scoring import scoring_engine
from npuc.ir import Array, Graph, Port
from npuc.lower import Feedback
from npuc.progress import Progress
from npuc.source.expected import Expected
from npuc.source.loop import ReferenceLoop
from npuc.source.misfits import Misfits
from npuc.source.source import Source
from npuc.stages.after import before_selection
from npuc.stages.detection import about_detections, before_detection, float_detector


@dataclass(frozen=True)
class Comparison:
    reference: str
    samples: int
    synthetic: bool
    scores: tuple[OutputScore, ...]
    # None when the simulator does not cover the NPU.
    simulation: Simulation | None
    # Whether each side fed its own state back.
    closed_loop: bool = False
    warnings: tuple[str, ...] = ()
    # How the user's own metrics fared.
    metrics: tuple[GateResult, ...] = ()
    changed: tuple[ChangedSample, ...] = ()
    # Why the reference's integers need not be the NPU's. Empty if they have to be.
    other_arithmetic: str = ""
    task: TaskScore | None = None
    paths: Paths | None = None


def compare(
    executable: Executable,
    source: Source,
    samples: Samples,
    settings: Check,
    progress: Progress,
    metrics: Sequence[Metric] = (),
    task: Task | None = None,
) -> Comparison:
    """The first few samples run in the simulator, and the rest in the fastest engine."""
    graph, detector = (
        before_detection(executable.graph),
        float_detector(source.stages.detect, executable.graph),
    )
    simulator, engine = _engines(executable, len(samples), settings)
    reference, ports = ReferenceLoop(source, graph), graph.interface.single.visible.outputs
    closed_loop = bool(graph.states) and settings.consecutive
    # First, since it holds the source's loops to their limit. The reference would never leave an endless one.
    paths = compare_paths(graph, source, samples, closed_loop)
    scorers = [Scorer(port.scored, len(samples) if closed_loop else 0) for port in ports]
    changes = Changes([port.scored for port in ports], samples)
    given = Expected(graph, samples, closed_loop)
    misfits, label_faults = Misfits(graph), LabelFaults(scorers, samples)
    results = run_samples(
        engine, executable.graph, samples, Feedback(executable.graph) if closed_loop else None
    )
    task_run = TaskRun(task) if task and not samples.synthetic else None
    warnings = dict[str, None]()
    values = _values(executable, samples, closed_loop, settings)
    kept: tuple[list[Tensors], list[Tensors]] = [], []
    for index, (sample, final) in enumerate(progress.track(results, len(samples), "Checking")):
        if not (index and closed_loop):
            reference.restart()
        expected, got = given.applied(sample, reference.run(sample)), next(values)[1] if values else final
        if graph.is_quantized:  # Float sums differ in their last bits between the program and the executor.
            _require_selected(ports, got, final, index)
        label = None if samples.labels is None else int(samples.labels[index])
        for scorer in scorers:
            _require_comparable(scorer.name, expected[scorer.name], got[scorer.name])
            _require_finite(scorer.name, expected, got, graph, source, sample, index)
            scorer.add(expected[scorer.name], got[scorer.name], label)
        changes.add(index, expected, got)
        misfits.add(sample)
        label_faults.add(expected)
        detected = detector(expected) if detector else {}
        warnings |= dict.fromkeys(about_detections(detected) if detected and not samples.synthetic else ())
        if task_run:
            task_run.add(
                index, sample, expected | detected, {**got, **{name: final[name] for name in detected}}
            )
        if metrics:
            shaped = {port.name: expected[port.name].reshape(got[port.name].shape) for port in ports}
            kept[0].append(
                {name: x for name, x in (selected(ports, shaped) | detected).items() if name in final}
            )
            kept[1].append(final)
    scores = tuple(scorer.score() for scorer in scorers)
    judged = () if samples.synthetic else metrics
    return Comparison(
        given.reference_name(reference.name, len(ports)),
        len(samples),
        samples.synthetic,
        scores,
        simulator.simulation(len(samples)) if simulator else None,
        closed_loop,
        (
            *reference.warnings,
            *given.warnings,
            *(() if samples.synthetic else misfits.warnings),
            *label_faults.warnings,
            *warnings,
        ),
        tuple(judge_metrics(judged, [metric.measure(*kept, samples.labels) for metric in judged])),
        () if samples.synthetic else tuple(changes.worst),
        other_arithmetic=reference.other_arithmetic,
        task=task_run.score() if task_run else None,
        paths=paths,
    )


def _engines(executable: Executable, samples: int, settings: Check) -> tuple[SimulatorEngine | None, Engine]:
    """The simulator, if it can follow the streams, and the engine for all the samples."""
    graph = executable.graph
    calls, proofs = count_calls(graph, samples), count_calls(graph, settings.simulate)
    if executable.streams is None:
        return None, scoring_engine(settings.engine, graph, calls)
    simulator = SimulatorEngine(executable, executable.streams, proofs)
    return simulator, Relay(simulator, proofs, scoring_engine(settings.engine, graph, calls - proofs))


def _values(
    executable: Executable, samples: Samples, closed_loop: bool, settings: Check
) -> Iterator[tuple[Tensors, Tensors]] | None:
    """The results before any argmax, peak suppression or detection. Those are what is scored.

    Indices alone would leave no error to measure, and a near tie among peaks would count as a large one.
    """
    if (graph := before_selection(before_detection(executable.graph))) is executable.graph:
        return None
    engine = scoring_engine(settings.engine, graph, count_calls(graph, len(samples)))
    return run_samples(engine, graph, samples, Feedback(graph) if closed_loop else None)


def _require_selected(ports: Sequence[Port], values: Tensors, final: Tensors, sample: int) -> None:
    """Scores say something of the artifact only if it selects from those values as numpy does."""
    for port in (port for port in ports if port.after and port.after.selects):
        given, made = values[port.name], final[port.name]
        agrees = made == selected([port], values)[port.name]
        if port.after and port.after.sigmoid:
            # The device finds peaks ahead of the sigmoid, whose rounding makes ties.
            agrees |= (made == given) | (made == 0)
        if not agrees.all():
            raise InternalError(f"The stages of '{port.name}' select other values on sample {sample}.")


def _require_comparable(name: str, expected: Array, got: Array) -> None:
    if expected.size != got.size:
        raise InputError(
            f"The model's output '{name}' has {expected.size} values, but the compiled one has "
            f"{got.size}. Give the model that was compiled."
        )


def _require_finite(
    name: str, expected: Tensors, got: Tensors, graph: Graph, source: Source, sample: Tensors, index: int
) -> None:
    if not np.isfinite(expected[name]).all():
        where = origin_in_source(source, graph.interface, sample)
        raise InputError(
            f"The model's own output '{name}' holds NaN or infinity for sample {index}, so there is "
            f"nothing to compare with. {f'{where} ' if where else ''}Check the data and its preprocessing."
        )
    if not np.isfinite(got[name]).all():
        where = origin_in_artifact(graph, sample)
        raise InputError(
            f"The compiled output '{name}' holds NaN or infinity for sample {index}, and the model's own "
            f"does not. {f'{where} ' if where else ''}Use a wider precision, such as float32."
        )
