"""Runs a compiled model on the host."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal

from npuc.api.arguments import PathLike, built_with, code_files
from npuc.api.results import GateFailure, Result, as_json, as_npy, as_npz
from npuc.artifact import load_artifact
from npuc.check.comparison import compare
from npuc.check.gates import require_distinct_names
from npuc.check.tasks.task import Task, subject_of
from npuc.check.user_metrics import Metric
from npuc.config.loader import from_flags
from npuc.errors import InputError, naming, suggest
from npuc.execution.custom import bind, operators_of, start_named
from npuc.execution.executable import Executable, blaming_file, open_executable
from npuc.execution.graph_engines import NumpyEngine
from npuc.execution.program_engines import FirmwareEngine, StepTime
from npuc.execution.running import choose_engine, run_data
from npuc.execution.scoring import on_gpu
from npuc.execution.session import Session
from npuc.execution.split_model import is_manifest, open_split
from npuc.execution.tensor_dump import Dump
from npuc.files import check_writable, user_path, write_files
from npuc.ir import Array
from npuc.ops.passed_through import require_computable
from npuc.pipeline.outcome import judge
from npuc.progress import SILENT, Progress
from npuc.report.ci_files import CiFiles
from npuc.report.document import report
from npuc.report.failure import why_failed
from npuc.report.targets import entry, side_by_side
from npuc.report.trace import chrome_trace
from npuc.source.datasets import input_specs, load_data
from npuc.source.input_files import all_inputs
from npuc.source.source import Source
from npuc.targets import target_files

_SESSION_ENGINES = ("numpy", "c", "executor")
_DUMP_INDEX = "index.json"


def run(
    file: PathLike,
    data: PathLike,
    *,
    output: PathLike | None = None,
    raw: bool = False,
    target: PathLike | None = None,
    trace: PathLike | None = None,
    dump_tensors: PathLike | None = None,
    engine: Literal["numpy", "c", "gpu"] = "numpy",
    on_times: Callable[[list[StepTime]], None] | None = None,
    custom: Mapping[str, PathLike] | None = None,
    config: PathLike | None = None,
    progress: Progress = SILENT,
) -> dict[str, Array]:
    """The outputs for each sample, by name. With `output`, also writes them as an .npz file.

    The engine "c" gives `on_times` the measured time of each step.
    """
    _check_engine(engine, bool(dump_tensors), bool(on_times))
    path, samples = user_path(file), user_path(data)
    npz, timeline, folder = (user_path(x) if x else None for x in (output, trace, dump_tensors))
    inputs = [path, samples, *_inside(samples), *(target_files(target) if target else ())]
    _check_outputs([x for x in (npz, timeline, folder and folder / _DUMP_INDEX) if x], inputs)
    if is_manifest(path):
        from npuc.api.splitting import run_split

        if target or trace or dump_tensors or on_times or custom or config:
            raise InputError(
                f"{path} lists several artifacts, and these options are for one artifact. Run a part."
            )
        return run_split(open_split(path), samples, npz, raw, engine, inputs, progress)
    executable = open_executable(path, target)
    require_computable(executable.graph, "Running this model")
    workers = start_named(executable.graph, custom, config, progress)
    executable = bind(executable, operators_of(built_with(executable).custom_operators, workers))
    inputs += code_files(workers, config)
    dump = Dump(executable) if folder else None
    timed = FirmwareEngine(executable) if engine == "c" else None
    with blaming_file(path):
        files = {timeline: as_json(chrome_trace(executable))} if timeline else {}
        settings = built_with(executable)
        chosen = timed or choose_engine(executable, settings.check.simulate, dump)
        if engine == "gpu":
            chosen = on_gpu(executable, chosen, settings.check.simulate)
        arrays = run_data(executable, chosen, samples, settings.preprocess, raw, dump, progress)
    if folder and dump:
        files |= _dump_files(dump, folder)
    write_files(files | ({npz: as_npz(arrays)} if npz else {}), inputs=inputs)
    if timed and on_times:
        on_times(timed.times())
    return arrays


def load(
    file: PathLike,
    *,
    engine: Literal["numpy", "c", "executor"] = "numpy",
    custom: Mapping[str, PathLike] | None = None,
    config: PathLike | None = None,
) -> Session:
    """A compiled model to call sample by sample. The "executor" gives the same bits without simulating."""
    if engine not in _SESSION_ENGINES:
        raise InputError(f"There is no engine '{engine}'. {suggest(str(engine), _SESSION_ENGINES)}")
    executable = open_executable(path := user_path(file))
    require_computable(executable.graph, "Running this model")
    workers = start_named(executable.graph, custom, config, SILENT)
    executable = bind(executable, operators_of(built_with(executable).custom_operators, workers))
    if engine == "executor" and executable.build is None:
        raise InputError(f"{path} does not say what its NPU code computes. Use the engine 'numpy'.")
    if engine == "executor":
        return Session(executable.graph, NumpyEngine(executable.graph))
    with blaming_file(path):
        chosen = FirmwareEngine(executable) if engine == "c" else choose_engine(executable, 0, None)
    return Session(executable.graph, chosen)


def verify(
    artifact: PathLike,
    model: PathLike,
    data: PathLike,
    *,
    custom: Mapping[str, PathLike] | None = None,
    config: PathLike | None = None,
    metrics: Sequence[Metric] = (),
    junit: PathLike | None = None,
    summary: PathLike | None = None,
    progress: Progress = SILENT,
    **options: Any,
) -> Result:
    """Holds an artifact to the gates that it was built with, or to `gates=`, on other data."""
    require_distinct_names(metrics)
    path = user_path(artifact)
    if is_manifest(path):
        from npuc.api.splitting import verify_split

        if custom or config or junit or summary:
            raise InputError(f"{path} lists several artifacts, and these options are for one. Use --json.")
        return verify_split(open_split(path), user_path(model), user_path(data), metrics, options, progress)
    stored = load_artifact(path)
    with blaming_file(path):
        loaded = Executable.of(stored)
    settings = built_with(loaded, options)
    workers = start_named(loaded.graph, custom, config, progress)
    operators = operators_of(settings.custom_operators, workers)
    given = from_flags({"model": model, "data": data, "junit": junit, "summary": summary})
    inputs = [path, *code_files(workers, config), *all_inputs(given)] if junit or summary else []
    ci = CiFiles(Path(model).name, inputs, given.junit, given.summary)
    ci.check()
    loaded, source = bind(loaded, operators), Source.open(user_path(model), settings, operators)
    warnings = []
    if source.sha256 != stored.build.model_sha256:
        warnings.append(f"{model} is not the file that this artifact was compiled from.")
    samples = load_data(
        user_path(data), [*input_specs(loaded.graph), *source.output_specs(loaded.graph)], settings.preprocess
    )
    task = None
    if settings.task.kind:
        task = Task(subject_of(settings, source, loaded.graph), samples, settings.task.labels)
    # With another model, that is the likeliest cause of any failure.
    with naming(warnings[0].rstrip(".")) if warnings else nullcontext(), blaming_file(path):
        comparison = compare(loaded, source, samples, settings.check, progress, metrics, task)
    outcome = judge(settings, loaded, comparison, [*warnings, *samples.warnings])
    document = report(outcome)
    result = Result(document, ci.write(side_by_side([entry(document["target"], document)])))
    if outcome.failures:
        raise GateFailure(why_failed(outcome), result)
    return result


def _check_engine(engine: str, dumps: bool, times: bool) -> None:
    if engine not in (engines := ("numpy", "c", "gpu")):
        raise InputError(f"There is no engine '{engine}'. {suggest(str(engine), engines)}")
    if engine != "numpy" and dumps:
        name = engine.upper()
        raise InputError(
            f"The {name} engine does not record tensors. Leave out --dump-tensors, or --engine {engine}."
        )
    if engine != "c" and times:
        raise InputError("Only the C engine measures time. Give engine='c', or leave out on_times.")


def _check_outputs(paths: Sequence[Path], inputs: Iterable[Path]) -> None:
    check_writable(paths, inputs)
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("Two of the results would go to the same file. Give each its own name.")


def _dump_files(dump: Dump, folder: Path) -> dict[Path, bytes]:
    arrays, index = dump.files()
    files = {folder / path: as_npy(array) for path, array in arrays.items()}
    return files | {folder / _DUMP_INDEX: as_json({"tensors": index})}


def _inside(path: Path) -> Iterable[Path]:
    return path.rglob("*") if path.is_dir() else ()
