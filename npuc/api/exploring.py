"""Shows what a model can be traded for, before one build is chosen."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from npuc.api.arguments import PathLike, artifact_path, beside, build_settings
from npuc.api.results import Result, as_json
from npuc.check.user_metrics import Metric
from npuc.files import check_writable, write_files
from npuc.progress import SILENT, Progress
from npuc.report.exploration import trade_offs
from npuc.report.exploration_page import trade_offs_page
from npuc.source.input_files import named_inputs
from npuc.workflows import exploring


def explore(
    model: PathLike | None = None,
    *,
    config: PathLike | None = None,
    sets: Sequence[str] = (),
    metrics: Sequence[Metric] = (),
    progress: Progress = SILENT,
    **options: Any,
) -> Result:
    """Writes OUT.explore.json and OUT.explore.html beside where `compile` would write OUT.npu."""
    settings = build_settings(model, config, options, sets, metrics)
    data, page = (beside(artifact_path(settings), f"explore.{x}") for x in ("json", "html"))
    inputs = named_inputs(settings)
    check_writable([data, page], inputs)
    found = exploring.explore(settings, progress, metrics)
    document = trade_offs(Path(settings.model or "model").name, found)
    write_files({data: as_json(document), page: trade_offs_page(document)}, inputs=inputs + found.data_files)
    return Result(document, (data, page))
