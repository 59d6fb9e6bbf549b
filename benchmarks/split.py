"""One model over two NPUs, beside each of them alone. All figures are estimates."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks._corpus import corpus
from benchmarks._table import Table

LEAST_SHARE = 0.9
OVER = "ethos-u55-256", "ethos-u55-128"


def run() -> Iterator[Table]:
    import npuc

    table = Table(
        f"MobileNetV2 over {' and '.join(OVER)}",
        f"at least {LEAST_SHARE:.0%} of the sum of their separate throughputs",
        ["Runs on", "Frames a second", "Latency, ms", "Share of the sum"],
        "Estimates, which leave out that the NPUs may compete for one flash.",
    )
    with tempfile.TemporaryDirectory() as folder:
        model, output = corpus() / "imagenet_mobilenetv2/model_int8.tflite", Path(folder, "net.pipeline.json")
        report = npuc.split(model, over=OVER, output=output, check={"simulate": 1}).report
    total = sum(x["estimated_frames_per_second"] for x in report["alone"])
    for row in (*report["alone"], report):
        rate = row["estimated_frames_per_second"]
        cells = f"{rate:.1f}", f"{row['estimated_latency_ms']:.1f}", f"{rate / total:.2f}"
        if row is report:
            table.add(
                ", then ".join(x["target"] for x in row["parts"]), *cells, met=rate >= LEAST_SHARE * total
            )
        else:
            table.note(row["target"], *cells)
    yield table
