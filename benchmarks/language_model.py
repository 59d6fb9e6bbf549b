"""A small Llama from one config for a U55 and a U85, and a story told by the C runtime."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import npuc
from benchmarks._corpus import corpus
from benchmarks._table import Table
from npuc.artifact import CpuStep, load_artifact

U55, U85 = "ethos-u55-128", "ethos-u85-256"
LAYERS, TOKENS, FIRST_TOKEN = 5, 24, 1
GOALS = {"sram_bytes": 64 * 1024, "flash_bytes": 400 * 1024, "estimated_cycles": 450_000}
MOST_CPU_STEPS, MOST_PERPLEXITY = 20, 1.03
# SRAM bytes, flash bytes and CPU operators of ExecuTorch 1.5.1, with the cache written by `where`.
EXECUTORCH = 250_208, 531_736, 193
METHOD = (
    "A five-layer Llama with a context of 64, compiled for speed from one config. Perplexity is that of four "
    "stories that calibration did not see. The last column says whether the C runtime, on the simulator, "
    f"tells the same {TOKENS} tokens as the numpy executor; ExecuTorch's figures were recorded once."
)


def run() -> Iterator[Table]:
    model = corpus() / "lm_stories260k"
    table = Table(
        "stories260K, for each token",
        f"perplexity within 3%; on {U55}, 64 KiB of SRAM, 400 KiB of flash, 450,000 cycles and 20 CPU steps",
        ["Build", "SRAM bytes", "Flash bytes", "Estimated cycles", "CPU steps", "Perplexity", "Same story"],
        method=METHOD,
    )
    with tempfile.TemporaryDirectory() as folder:
        result = npuc.compile(
            model / "model_float.onnx",
            target=[U55, U85],
            data=model / "calib.npz",
            eval_data=model / "eval.npz",
            state={f"present_{kind}{i}": f"past_{kind}{i}" for i in range(LAYERS) for kind in "kv"},
            goal="speed",
            sram=GOALS["sram_bytes"],
            task={"kind": "language_model"},
            output=Path(folder, "lm.npu"),
        )
        for entry in result.report["targets"]:
            report, path = entry["report"], Path(folder, f"lm.{entry['target']}.npu")
            steps = sum(isinstance(x, CpuStep) for x in load_artifact(path).program.steps)
            fits = steps <= MOST_CPU_STEPS and all(report[key] <= most for key, most in GOALS.items())
            task, is_same = report["task"], _story(path, "c") == _story(path, "executor")
            is_close = task["perplexity_ratio"]["after"] <= MOST_PERPLEXITY
            table.add(
                entry["target"],
                *(f"{report[key]:,}" for key in GOALS),
                steps,
                "{before:.3f} to {after:.3f}".format(**task["perplexity"]),
                "yes" if is_same else "no",
                met=is_close and is_same and (fits or entry["target"] != U55),
            )
    sram, flash, operators = EXECUTORCH
    table.note(f"ExecuTorch, {U55}", f"{sram:,}", f"{flash:,}", "", operators, "", "")
    yield table


def _story(artifact: Path, engine: str) -> list[int]:
    session, tokens = npuc.load(artifact, engine=engine), [FIRST_TOKEN]
    for position in range(TOKENS):
        tokens.append(int(session.run({"token": tokens[-1], "pos": position})["logits"].argmax()))
    return tokens
