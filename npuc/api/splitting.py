"""One model over several processors."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from npuc.api.arguments import PathLike, build_settings, built_with
from npuc.api.results import GateFailure, Result, as_json, as_npz
from npuc.check.budgets import judge_budgets
from npuc.check.comparison import compare
from npuc.check.tasks.task import Task, subject_of
from npuc.check.user_metrics import Metric
from npuc.errors import InputError
from npuc.execution.engine import Engine, run_samples
from npuc.execution.executable import Executable, blaming_file
from npuc.execution.program_engines import FirmwareEngine
from npuc.execution.running import choose_engine, run_data
from npuc.execution.scoring import on_gpu
from npuc.execution.split_model import ENDING, Chain, SplitModel, manifest_of
from npuc.files import check_writable, user_path, write_files
from npuc.ir import Array
from npuc.limits import MAX_PARTS
from npuc.pipeline.outcome import judge
from npuc.progress import SILENT, Progress
from npuc.report.document import Document, describe
from npuc.report.split import alone, describe_split, failures, verdict
from npuc.source.datasets import input_specs, load_data
from npuc.source.input_files import named_inputs
from npuc.source.source import Source
from npuc.workflows import splitting


def split(
    model: PathLike | None = None,
    *,
    over: Sequence[PathLike],
    output: PathLike | None = None,
    config: PathLike | None = None,
    sets: Sequence[str] = (),
    metrics: Sequence[Metric] = (),
    progress: Progress = SILENT,
    **options: Any,
) -> Result:
    """Writes an artifact for each target in `over`, a manifest that lists them in order, and a report."""
    if isinstance(over, str | Path) or not 2 <= len(over) <= MAX_PARTS:
        raise InputError(f"A model is split over 2 to {MAX_PARTS} targets. Give --over once for each.")
    settings = build_settings(model, config, options | {"target": list(map(str, over))}, sets, metrics)
    manifest = user_path(output) if output else Path("build", Path(settings.model or "model").stem + ENDING)
    if not manifest.name.endswith(ENDING):
        raise InputError(f"The manifest's name has to end in {ENDING}, and {manifest} does not.")
    stem, inputs = manifest.name.removesuffix(ENDING), named_inputs(settings)
    *paths, report = (
        manifest.with_name(f"{stem}.{x}")
        for x in (*(f"part{i + 1}.npu" for i in range(len(over))), "pipeline.report.json")
    )
    check_writable([manifest, report, *paths], inputs)

    made = splitting.split(settings, metrics, _layer_cycles, progress)
    document = describe_split([x.executable for x in made.parts], [x.name for x in paths]) | alone(made.alone)
    document |= verdict(made.whole.outcome, [x.budgets for x in made.parts])
    if (failed := list(failures(document))) and not settings.no_gate:
        raise GateFailure(" ".join([*failed, "Nothing was written."]), Result(document, ()))
    document["warnings"] += failed
    parts = {path: x.artifact.to_bytes() for path, x in zip(paths, made.parts, strict=True)}
    files = {manifest: manifest_of(parts), **parts, report: as_json(document)}
    write_files(files, inputs=inputs + made.whole.data_files)
    return Result(document, tuple(files))


def inspect_split(model: SplitModel) -> Document:
    return describe_split(model.parts, [path.name for path in model.files[1:]])


def run_split(
    model: SplitModel,
    data: Path,
    output: Path | None,
    raw: bool,
    engine: str,
    inputs: list[Path],
    progress: Progress,
) -> dict[str, Array]:
    settings = built_with(model.whole)
    chain: Engine = Chain(
        [
            FirmwareEngine(x) if engine == "c" else choose_engine(x, settings.check.simulate, None)
            for x in model.parts
        ]
    )
    if engine == "gpu":
        chain = on_gpu(model.whole, chain, settings.check.simulate)
    with blaming_file(model.files[0]):
        arrays = run_data(model.whole, chain, data, settings.preprocess, raw, None, progress)
    write_files({output: as_npz(arrays)} if output else {}, inputs=[*inputs, *model.files])
    return arrays


def verify_split(
    model: SplitModel,
    source: Path,
    data: Path,
    metrics: Sequence[Metric],
    options: dict[str, Any],
    progress: Progress,
) -> Result:
    """Each part's program has to equal its graph on the first samples. The uncut graph scores them all."""
    whole, settings = replace(model.whole, streams=None), built_with(model.whole, options)
    opened = Source.open(source, settings)
    samples = load_data(
        data, [*input_specs(whole.graph), *opened.output_specs(whole.graph)], settings.preprocess
    )
    chain = Chain([choose_engine(part, settings.check.simulate, None) for part in model.parts])
    for _ in run_samples(chain, whole.graph, islice(samples, settings.check.simulate)):
        pass
    warnings = list(samples.warnings)
    if opened.sha256 != model.artifacts[0].build.model_sha256:
        warnings.append(f"{source} is not the file that this model was split from.")
    task = (
        Task(subject_of(settings, opened, whole.graph), samples, settings.task.labels)
        if settings.task.kind
        else None
    )
    comparison = compare(whole, opened, samples, settings.check, progress, metrics, task)
    outcome = judge(settings, whole, comparison, warnings)
    budgets = [
        judge_budgets(built_with(x, options).budgets, x.target, x.program, y.build)
        for x, y in zip(model.parts, model.artifacts, strict=True)
    ]
    result = Result(inspect_split(model) | verdict(outcome, budgets), ())
    if failed := list(failures(result.report)):
        raise GateFailure(" ".join(failed), result)
    return result


def _layer_cycles(executable: Executable) -> dict[str, float | None]:
    return {layer["tensor"]: layer["estimated_cycles"] for layer in describe(executable)["layers"]}
