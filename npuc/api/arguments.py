"""What the public functions make of their arguments."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from npuc.check.gates import require_distinct_names
from npuc.check.user_metrics import Metric
from npuc.config import Config
from npuc.config.loader import load_config
from npuc.execution.custom import Workers
from npuc.execution.executable import Executable
from npuc.execution.scoring import require_engine
from npuc.files import check_writable, user_path
from npuc.files.schema import validate
from npuc.files.settings import merge

PathLike = str | Path


def load_settings(
    model: PathLike | None, config: PathLike | None, options: dict[str, Any], sets: Sequence[str]
) -> Config:
    return load_config(None if config is None else Path(config), {"model": model, **options}, sets)


def build_settings(
    model: PathLike | None,
    config: PathLike | None,
    options: dict[str, Any],
    sets: Sequence[str],
    metrics: Sequence[Metric],
) -> Config:
    """For a function that builds and checks. What would stop the check stops it now."""
    settings = load_settings(model, config, options, sets)
    require_distinct_names(metrics)
    require_engine(settings.check.engine)
    return settings


def artifact_path(config: Config) -> Path:
    path = config.output or Path("build", f"{Path(config.model or 'model').stem}.npu")
    # A path such as "." has no name from which to make those of the other files.
    check_writable([] if path.name else [path])
    return path


def beside(artifact: Path, ending: str) -> Path:
    return artifact.with_name(f"{artifact.name.removesuffix('.npu')}.{ending}")


def built_with(executable: Executable, options: dict[str, Any] | None = None) -> Config:
    stored = executable.build.config if executable.build else {}
    return validate(Config, merge(stored, options or {}), "the artifact's config")


def code_files(workers: Workers, config: PathLike | None) -> list[Path]:
    return [*(x.source.path for x in workers.values()), *([user_path(config)] if config else [])]
