"""Builds a config for each of its targets, and writes the files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from npuc.api.arguments import PathLike, artifact_path, beside, build_settings
from npuc.api.results import GateFailure, Result, as_json
from npuc.check.user_metrics import Metric
from npuc.config import Config
from npuc.debug.debugger import Debugger
from npuc.errors import GateError, InputError, NpucError
from npuc.files import check_writable, write_files
from npuc.pipeline.build import build
from npuc.pipeline.config import with_capacities
from npuc.pipeline.outcome import Outcome
from npuc.pipeline.shared import Shared
from npuc.progress import SILENT, Progress
from npuc.report.ci_files import CiFiles
from npuc.report.document import Document, report
from npuc.report.failure import obstacles, why_failed
from npuc.report.html import page
from npuc.report.targets import entry, side_by_side
from npuc.source.input_files import all_inputs, named_inputs
from npuc.targets import load_target
from npuc.targets.vela_ini import VelaChoice


class _Files(NamedTuple):
    artifact: Path
    report: Path
    page: Path
    failed_report: Path
    failed_page: Path
    tflite: Path
    choices: Path

    @staticmethod
    def of(artifact: Path) -> "_Files":
        reports = (f"{name}.{form}" for name in ("report", "failed.report") for form in ("json", "html"))
        endings = (*reports, "ethosu.tflite", "choices.yaml")
        return _Files(artifact, *(beside(artifact, ending) for ending in endings))


@dataclass(frozen=True)
class _Job:
    target: str
    config: Config
    files: _Files


def compile(
    model: PathLike | None = None,
    *,
    config: PathLike | None = None,
    sets: Sequence[str] = (),
    metrics: Sequence[Metric] = (),
    progress: Progress = SILENT,
    **options: Any,
) -> Result:
    """Builds and checks an artifact for each target. Then raises `GateFailure` if any failed."""
    return _compile_all(build_settings(model, config, options, sets, metrics), metrics, progress)


def _compile_all(config: Config, metrics: Sequence[Metric], progress: Progress) -> Result:
    jobs = _jobs(config)
    is_for_ci = config.junit or config.summary or config.depfile
    inputs = all_inputs(config) if is_for_ci else named_inputs(config)
    model, artifacts = config.model.name if config.model else "model", [job.files.artifact for job in jobs]
    ci = CiFiles(model, inputs, config.junit, config.summary, config.depfile, artifacts)
    ci.check([path for job in jobs for path in (*job.files, job.config.debug.snapshot) if path])
    # Earlier choices may be this build's own config.
    check_writable([path for job in jobs for path in job.files if path != job.files.choices], inputs)

    errors: dict[str, Exception] = {}
    entries, shared = [], Shared()
    for job in jobs:
        if config.debug.dump_before or config.debug.dump_after:
            shared = Shared()  # so that each target's dumps are complete
        if len(jobs) > 1:
            progress.log(f"Building for {job.target}.")
        try:
            result = _compile(job, inputs, metrics, progress, shared)
            entries.append(entry(job.target, result.report, result.files))
        except GateFailure as failure:
            errors[job.target] = failure
            entries.append(entry(job.target, failure.result.report, failure.result.files, str(failure)))
        except Exception as error:  # Raised below, once the other targets have had their turn.
            errors[job.target] = error
            entries.append(entry(job.target, None, (), _message(error)))
    document = side_by_side(entries)
    files = (*(Path(file) for each in entries for file in each["files"]), *ci.write(document))
    return _conclude(document, files, errors)


def _conclude(document: Document, files: tuple[Path, ...], errors: dict[str, Exception]) -> Result:
    """A fault, or bad input that stops every target alike, is raised as it is."""
    entries, raised = document["targets"], list(errors.values())
    if fault := next((x for x in raised if not isinstance(x, GateError | InputError)), None):
        raise fault
    is_alike = len(raised) == len(entries) and len(set(map(str, raised))) == 1
    if is_alike and isinstance(raised[0], InputError):
        raise raised[0]
    if len(entries) == 1:
        result, lines = Result(entries[0]["report"], files), list(map(str, raised))
    else:
        result = Result(document, files)
        lines = [f"{len(errors)} of {len(entries)} targets.", *(f"  {x}: {why}" for x, why in errors.items())]
    if errors:
        raise GateFailure("\n".join(lines), result)
    return result


def _jobs(config: Config) -> list[_Job]:
    output, snapshot = artifact_path(config), config.debug.snapshot
    check_writable([snapshot] if snapshot and not snapshot.name else [])
    if len(config.targets) == 1:
        only = load_target(config.only_target)
        return [_Job(only.name, with_capacities(config, only), _Files.of(output))]
    jobs: dict[str, _Job] = {}
    for target in config.targets:
        loaded = load_target(target)
        name = loaded.name
        tag = re.sub(r"[^a-z0-9_-]", "_", name.lower())
        if tag in jobs:
            raise InputError(
                f"The targets {jobs[tag].config.target} and {target} would share the files named '{tag}'. "
                "List each target once, and give each its own name."
            )
        debug = config.debug
        places = {
            "dump_dir": debug.dump_dir and debug.dump_dir / tag,
            "snapshot": debug.snapshot and debug.snapshot.with_stem(f"{debug.snapshot.stem}.{tag}"),
        }
        # What was chosen from a Vela configuration is now part of the target.
        changes = dict.fromkeys(VelaChoice._fields) | {
            "target": target,
            "debug": debug.model_copy(update=places),
        }
        own = with_capacities(config.model_copy(update=changes), loaded)
        jobs[tag] = _Job(name, own, _Files.of(beside(output, f"{tag}.npu")))
    return list(jobs.values())


def _compile(
    job: _Job, inputs: list[Path], metrics: Sequence[Metric], progress: Progress, shared: Shared
) -> Result:
    config, paths = job.config, job.files
    debugger = Debugger(config, paths.artifact, inputs, progress)
    with debugger.watching():
        made = build(config, debugger.log, metrics, debugger, shared)
    outcome, inputs = made.outcome, inputs + made.data_files
    if outcome.failures and not config.no_gate:
        document = report(outcome)
        files = {paths.failed_report: as_json(document), paths.failed_page: page(document)}
        write_files(files, inputs=inputs)
        raise GateFailure(why_failed(outcome, tuple(files)), Result(document, tuple(files)))
    document = report(_warn_of_failures(outcome))
    files = {paths.artifact: made.content, paths.report: as_json(document), paths.page: page(document)}
    if made.ethosu_tflite is not None:
        files[paths.tflite] = made.ethosu_tflite
    if made.choices is not None:
        files[paths.choices] = made.choices.encode()
    # Earlier choices are stale, unless they are this build's own config.
    is_config = config.file is not None and config.file.resolve() == paths.choices.resolve()
    stale = [paths.failed_report, paths.failed_page, paths.tflite, *(() if is_config else [paths.choices])]
    # These tell of the earlier artifact, and are written anew once every target is built.
    stale += filter(None, (config.junit, config.summary))
    write_files(files, remove=stale, inputs=inputs)
    return Result(document, tuple(files))


def _message(error: Exception) -> str:
    return str(error) if isinstance(error, NpucError) else f"Fault in npuc: {error!r}"


def _warn_of_failures(outcome: Outcome) -> Outcome:
    failures = (f"{failure}." for failure in outcome.failures)
    return replace(outcome, warnings=(*outcome.warnings, *failures, *obstacles(outcome)))
