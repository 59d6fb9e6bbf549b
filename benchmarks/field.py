"""Models that people deploy, as they are: does the first command work, is it exact, and how does Vela do?"""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np

import npuc
from benchmarks._corpus import corpus
from benchmarks._streams import Figures, figures_of
from benchmarks._table import Table
from npuc.artifact import load_artifact
from npuc.backend.generator import Goal
from npuc.backend.link import link
from npuc.backend.native.generate import NativeCompiler
from npuc.backend.vela.driver import run_vela
from npuc.formats.tflite.npu import ETHOS_U
from npuc.formats.tflite.reader import read_placed
from npuc.formats.tflite.source import parse
from npuc.ops import Placed
from npuc.targets import Target, load_target

_TARGET = "ethos-u55-128"
_COMPILED = ("vendor/*.tflite", "cases/*_by_vela.tflite")
_MEAN_ARENA = 0.8
# Beside the NPU's own operator, those that only keep a state.
_NO_CPU_WORK = (ETHOS_U, "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")

_Report = dict[str, Any]


class _Ratios(NamedTuple):
    """npuc's figures over Vela's."""

    # Both by default.
    arena: float
    cycles: float
    flash: float
    # The goal `memory`, over the smaller of Vela's two modes.
    smallest_arena: float
    # The goal `speed` within the arena of Vela's default.
    fastest_cycles: float
    fastest_flash: float


class _Pair(NamedTuple):
    name: str
    arena: int
    ratios: _Ratios
    # npuc's and Vela's.
    on_cpu: tuple[int, int]
    is_int8: bool
    has_lstm: bool

    @property
    def has_goal(self) -> bool:
        return self.is_int8 and not any(self.on_cpu)


def run() -> Iterator[Table]:
    models = {path.parent.name: path for path in sorted(corpus().glob("*/model_*int8.tflite"))}
    models |= {path.stem: path for path in _files("models/*")}
    cases = {path.stem: path for path in _files("cases/*") if path not in _files(*_COMPILED)}
    reports: dict[str, _Report | None] = {}
    pairs = []
    with tempfile.TemporaryDirectory() as folder:
        artifact = Path(folder, "model.npu")
        for name, path in (models | cases).items():
            reports[name] = ours = _by_default(path, artifact)
            if name in models and ours and (pair := _beside_vela(name, path, ours, artifact)):
                pairs.append(pair)
        streams = [_runs(path, Path(folder)) for path in _files(*_COMPILED)]
    yield _against_vela(pairs)
    yield _first_time(reports, streams)


def _files(*patterns: str) -> list[Path]:
    return [path for pattern in patterns for path in sorted((corpus().parent / "field").glob(pattern))]


def _by_default(source: Path, artifact: Path) -> _Report | None:
    try:
        return dict(npuc.compile(source, target=_TARGET, output=artifact, schedule={"cache": False}).report)
    except npuc.NpucError:
        return None


def _beside_vela(name: str, source: Path, ours: _Report, artifact: Path) -> _Pair | None:
    """None unless the NPU gets some of the model's own integers."""
    if not (ours["came_quantized"] and ours["estimated_cycles"]):
        return None
    target, content = load_target(_TARGET), source.read_bytes()
    by_vela = [run_vela(content, target, mode)[0] for mode in ("Performance", "Size")]
    default, size = (_figures(read_placed(x), target) for x in by_vela)
    compiler = NativeCompiler(load_artifact(artifact).graph, target)
    smallest, fastest = (
        _figures(compiler.compile(goal).placed, target)
        for goal in (Goal("memory"), Goal("speed", default.arena))
    )
    ratios = _Ratios(
        ours["sram_bytes"] / default.arena,
        ours["estimated_cycles"] / default.cycles,
        ours["flash_bytes"] / default.flash,
        smallest.arena / min(default.arena, size.arena),
        fastest.cycles / default.cycles,
        fastest.flash / default.flash,
    )
    model, left = parse(content), sum(x.kind not in _NO_CPU_WORK for x in parse(by_vela[0]).operations)
    return _Pair(
        name,
        ours["sram_bytes"],
        ratios,
        (ours["cpu_ops"], left),
        is_int8=all(x.element == "int8" for x in model.inputs),
        has_lstm=any("LSTM" in x.kind for x in model.operations),
    )


def _figures(placed: Placed, target: Target) -> Figures:
    return figures_of(link(placed, target.accelerator).program, target)


def _first_time(reports: dict[str, _Report | None], streams: Sequence[bool]) -> Table:
    table = Table(
        "Deployed models, with no option and no data",
        f"each compiles for {_TARGET}, and equals TFLite Micro where that runs it",
        ["Result", "Files", "Which"],
        "The files are the quantized TFLite models of the corpus, and the models and cases of `field/`. "
        "The simulator runs each command stream on random inputs. LiteRT, which rounds differently, "
        "is the reference where TFLite Micro cannot be.",
    )
    names: dict[str, list[str]] = {}
    for name, report in reports.items():
        names.setdefault(_result(report), []).append(name)
    for result, found in sorted(names.items(), key=lambda pair: -len(pair[1])):
        which = "all others" if 2 * len(found) > len(reports) else ", ".join(found)
        is_right = result not in ("refused", "differs from TFLite Micro")
        table.add(result, f"{len(found)} of {len(reports)}", which, met=is_right)
    count = f"{sum(streams)} of {len(streams)}"
    table.add(
        "`inspect` and `run` take it", count, "streams that vendors ship, and one by Vela", met=all(streams)
    )
    return table


def _result(report: _Report | None) -> str:
    if report is None:
        return "refused"
    if not report["came_quantized"]:
        return "compiles; the source is in floats"
    is_equal = all(
        x["max_error"] == 0 or (x["max_error"] is None and x["top1_agreement"] == 1)
        for x in report["outputs"]
    )
    return f"{'equals' if is_equal else 'differs from'} {report['reference'].rpartition(' ')[0]}"


def _against_vela(pairs: Sequence[_Pair]) -> Table:
    table = Table(
        f"Every quantized model, npuc over Vela, for {_TARGET}",
        "on each int8 model that both keep whole on the NPU, the default build takes no more arena and no "
        f"more cycles than Vela's default, and at most {_MEAN_ARENA} of its arena in the geometric mean",
        [
            "Model",
            "Default: bytes of arena",
            *("arena", "cycles", "flash", "Smallest arena", "Fastest in Vela's arena: cycles", "flash"),
            "CPU operators: npuc, Vela",
        ],
        "Both compilers' streams are priced by npuc's cost model, which leaves out work on the CPU, so only "
        "rows with none compare like with like. The 16-bit logistic and tanh of the LSTMs and speaker_id "
        "equal TFLite Micro's bit for bit, which takes more operations and wider tensors than Vela's "
        "approximation. On the corpus's int8 models the "
        "gain in flash is nearly all the dead channels of tiny_vww_mobilenetv1.",
    )
    for pair in pairs:
        cells = pair.name, f"{pair.arena:,}", *_cells(pair.ratios), "{}, {}".format(*pair.on_cpu)
        if pair.has_goal:
            table.add(*cells, met=max(pair.ratios.arena, pair.ratios.cycles) <= 1, known=pair.has_lstm)
        else:
            table.note(*cells)
    with_goal = [pair for pair in pairs if pair.has_goal]
    means, label = _middle(with_goal, geometric_mean), f"Geometric mean of the {len(with_goal)} with a goal"
    table.add(label, "", *_cells(means), "", met=means.arena <= _MEAN_ARENA)
    table.note(f"Median of all {len(pairs)}", "", *_cells(_middle(pairs, median)), "")
    means = _middle(pairs, geometric_mean)
    table.note(f"Geometric mean of all {len(pairs)}", "", *_cells(means), "")
    table.headline(
        f"Default build over Vela's default, geometric mean of {len(pairs)} quantized models on {_TARGET}",
        f"{means.arena:.2f} of the arena, {means.cycles:.2f} of the estimated cycles",
    )
    return table


def _middle(pairs: Sequence[_Pair], of: Callable[[Iterable[float]], float]) -> _Ratios:
    return _Ratios(*map(of, zip(*(pair.ratios for pair in pairs), strict=True)))


def _cells(ratios: _Ratios) -> list[str]:
    return [f"{ratio:.2f}" for ratio in ratios]


def _runs(path: Path, folder: Path) -> bool:
    """A file that another compiler made, on an input of zeros."""
    inputs = {x.name: np.zeros((1, *x.shape), x.element) for x in parse(path.read_bytes()).inputs}
    np.savez(folder / "data.npz", **inputs)
    try:
        npuc.inspect(path)
        npuc.run(path, folder / "data.npz", raw=True)
    except npuc.NpucError:
        return False
    return True
