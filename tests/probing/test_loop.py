"""probe, a simulated board, tune. This tests the firmware and the fitting, and says nothing of silicon."""

import random
import re
from functools import cache

import numpy as np
import pytest

import npuc
from npuc.api import probing as api
from npuc.hardware.families import family_of
from npuc.probing import cases
from npuc.probing.fit import estimates
from npuc.probing.log import findings, read_run
from npuc.probing.use_cases import USE_GRAPHS
from npuc.progress import SILENT
from npuc.targets import list_targets, load_target
from tests.backend.native.harness import Built
from tests.firmware.projects import WITH_DRIVER, cmake
from tests.hardware.checked_streams import vela_streams
from tests.probing.board import DONE, FAILED, RUNNING, altered, run_on_board
from tests.random_graphs import random_graph

NAME = "ethos-u55-128"
TARGET = load_target(NAME)
HIDDEN = altered(
    TARGET,
    {
        "step_cycles": 4.9,
        "decode_cycles": 3.1,
        "output_scale": 1.4,
        "operation_cycles": 70,
        "copy_cycles": 25,
    },
    sram={"clock_scale": 0.6, "read_latency": 55},
    flash={"clock_scale": 0.04, "read_latency": 400},
)
SABOTAGE = {"zero-stride": DONE, "exchanged-strides": RUNNING, "wide-extremes": FAILED}


@cache
def probe_for(name):
    return cases.make_probe(load_target(name), SILENT)


@pytest.fixture(scope="module", autouse=True)
def _compiled_once():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(api, "make_probe", lambda target, _: probe_for(target.name))
        yield


def log_of(folder, name, hidden, sabotage):
    # An SDK's own hooks, which must still link.
    (folder / "sdk.c").write_text(
        "void ethosu_inference_begin(void) {}\nvoid ethosu_inference_end(void) {}\n"
    )
    options = f"-DNPUC_STARTUP={folder / 'sdk.c'}", "-DCMAKE_C_FLAGS_DEBUG=-DNPUC_PROBE_POLLS=99"
    build = cmake(npuc.probe(name, folder / "probe"), WITH_DRIVER, *options)
    (folder / "probe.log").write_text(run_on_board(build / "probe", hidden, sabotage))
    return folder / "probe.log"


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return log_of(tmp_path_factory.mktemp("probe"), NAME, HIDDEN, SABOTAGE)


@pytest.fixture(scope="module")
def tuned(log):
    return npuc.tune(log, NAME, log.with_name("board.yaml"))


def worst_error(target, hidden, streams):
    return np.abs(estimates(target, streams) / estimates(hidden, streams) - 1).max()


def test_every_use_has_a_case():
    assert {
        use.name for x in list_targets() if x.has_npu for use in family_of(x.accelerator).uses
    } <= USE_GRAPHS.keys()


def test_what_is_wrong_hangs_or_faults_is_avoided_and_stops_no_other_case(tuned):
    results = {use["name"]: use["result"] for use in tuned.report["uses"] if use["result"] != "ok"}
    assert results == {"zero-stride": "wrong", "exchanged-strides": "hang", "wide-extremes": "fault"}
    board = load_target(tuned.files[0])
    assert set(board.avoid) == SABOTAGE.keys() and "overlapping-columns" in board.confirmed
    assert not SABOTAGE.keys() & set(board.confirmed) and not tuned.report["warnings"]


def test_the_fit_predicts_whole_models(tuned):
    assert tuned.report["mean_error_before"] > 0.3 and tuned.report["mean_error_after"] < 0.02
    streams = [x for seed in range(3) for x in Built(random_graph(seed), effort="quick").streams.values()]
    assert (
        worst_error(load_target(tuned.files[0]), HIDDEN, streams)
        < 0.05
        < worst_error(TARGET, HIDDEN, streams)
    )


@pytest.mark.corpus
def test_the_fit_predicts_real_models_with_a_fast_scratch(corpus, tmp_path):
    name = "ethos-u65-256"
    hidden = altered(
        load_target(name),
        {"step_cycles": 4.5, "output_scale": 0.8, "operation_cycles": 90},
        sram={"clock_scale": 0.5},
        dram={"clock_scale": 0.1, "read_latency": 300, "write_latency": 400},
    )
    (board,) = npuc.tune(log_of(tmp_path, name, hidden, {}), name, tmp_path / "board.yaml").files
    models = sorted(corpus.glob("tiny_*/model_int8.tflite"))
    streams = [x for path in models for x in vela_streams(path.read_bytes(), name, "Performance")]
    assert worst_error(load_target(board), hidden, streams) < 0.05
    assert not load_target(board).avoid


def read(path):
    return findings(read_run(path, TARGET), probe_for(NAME), TARGET)


def test_a_log_reads_the_same_as_a_terminal_saves_it(log, tmp_path):
    lines = [
        "\x1b[2J\xff\x00boot v1.2",
        *log.read_text().splitlines()[:5],
        *log.read_text().splitlines(),
        "bye",
    ]
    stamped = "".join(f"[12:00:{i % 60:02}.123] {line}\r\n" for i, line in enumerate(lines))
    (tmp_path / "saved.log").write_bytes(stamped.encode("latin-1"))
    assert read(tmp_path / "saved.log") == read(log)


def test_a_log_with_a_character_lost_reads_the_same_or_is_refused(log, tmp_path):
    text, whole, refused = log.read_text(), read(log), 0
    for at in random.Random(0).sample(range(len(text)), 200):
        (tmp_path / "bad.log").write_text(text[:at] + text[at + 1 :])
        try:
            assert read(tmp_path / "bad.log") == whole
        except npuc.InputError:
            refused += 1
    assert refused > 150


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text[: len(text) // 2], "is cut short"),
        (lambda text: "Hello, world\n", "no line with 'npuc-probe'"),
        (lambda text: text.replace(NAME, "ethos-u55-256"), "is of an ethos-u55-256"),
        (lambda text: text.replace(" probe=", " probe=0"), "another probe"),
        (lambda text: re.sub(r".*name=pool .*\n", "", text), "the case 'pool'"),
        (lambda text: text.replace("cycles=", "cycles=1", 1), "its sum"),
        (
            lambda text: text.replace("control result=ok", "control result=hang").replace(
                "strides result=hang", "strides result=ok"
            ),
            "nothing unusual",
        ),
    ],
)
def test_a_cut_or_foreign_log_is_refused(npuc_cli, log, tmp_path, change, words):
    (tmp_path / "bad.log").write_text(change(log.read_text()))
    assert words in npuc_cli("tune", "--target", NAME, "bad.log", "-o", "board.yaml", status=2).stderr
    assert not (tmp_path / "board.yaml").exists()


@pytest.mark.parametrize("other", [HIDDEN, TARGET.model_copy(update={"clock_hz": 200_000_000})])
def test_the_log_of_another_board_with_the_same_streams_is_refused(tmp_path, other):
    probe, path = cases.Probe((), ()), tmp_path / "serial.log"
    path.write_text(
        f"npuc-probe begin version=1 npu={NAME} probe={probe.digest(TARGET)}\n"
        "npuc-probe use name=control result=ok wrong_bytes=0\nnpuc-probe end sum=0\n"
    )
    assert findings(read_run(path, TARGET), probe, TARGET)["control"].is_ok
    with pytest.raises(npuc.InputError, match="another probe"):
        findings(read_run(path, other), probe, other)


def test_without_times_the_uses_are_still_listed(npuc_cli, log, tmp_path):
    text = log.read_text()
    cycles = sum(map(int, re.findall(r"cycles=(\d+)", text)))
    text = re.sub(
        r"sum=(\d+)", lambda found: f"sum={int(found[1]) - cycles}", re.sub(r"cycles=\d+", "cycles=0", text)
    )
    (tmp_path / "fast.log").write_text(text)
    result = npuc_cli("tune", "--target", NAME, "fast.log", "-o", "board.yaml")
    assert "nothing was fitted" in result.stderr and "the NPU hung" in result.stdout
    assert load_target(tmp_path / "board.yaml").memories == TARGET.memories


def test_a_cpu_has_nothing_to_probe():
    with pytest.raises(npuc.InputError, match="nothing to probe"):
        cases.make_probe(load_target("cortex-m55"), SILENT)


@pytest.mark.corpus
@pytest.mark.parametrize("name", ["ethos-u55-32", "ethos-u65-512", "ethos-u85-256"])
def test_each_case_makes_its_use_on_other_npus(name):
    names = [use.name for use in family_of(name).uses]
    for use in names:
        (_, content), *_ = cases._use_case(load_target(name), use, names).expected
        assert len(set(content)) > 8
