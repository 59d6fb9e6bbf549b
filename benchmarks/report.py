"""What the report adds to a build of MobileNetV2."""

import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks._corpus import MODELS
from benchmarks._table import Table

MOST_SHARE, MOST_BYTES = 0.15, 3_000_000
IMAGES = 10


def run() -> Iterator[Table]:
    from npuc.config.loader import load_config
    from npuc.pipeline.build import build
    from npuc.progress import Progress
    from npuc.report.document import report
    from npuc.report.html import page

    model = MODELS["imagenet_mobilenetv2"]
    with tempfile.TemporaryDirectory() as folder:
        for image in sorted(model.data("calib").rglob("*.[jJ][pP]*[gG]"))[:IMAGES]:
            shutil.copy(image, Path(folder))
        options = {"model": model.path, "data": folder, "preprocess": model.preprocess, "precision": "int8"}
        config = load_config(None, options, ["quantize.refine=off", "schedule.cache=false"])
        start = time.process_time()
        outcome = build(config, Progress()).outcome
    built = time.process_time()
    document = report(outcome)
    json.dumps(document, indent=2)
    size = len(page(document))
    seconds = time.process_time() - built
    share = seconds / (built - start)

    target = f"under {MOST_SHARE:.0%} of the build, and under {MOST_BYTES / 1e6:g} MB"
    columns = ["Model", "Build CPU s", "JSON and HTML CPU s", "Share", "HTML bytes"]
    method = f"The build has {IMAGES} images and no refinements, which makes the report's share large."
    table = Table("The report", target, columns, method)
    cells = f"{built - start:.1f}", f"{seconds:.2f}", f"{share:.1%}", f"{size:,}"
    table.add(model.name, *cells, met=share < MOST_SHARE and size < MOST_BYTES)
    yield table
