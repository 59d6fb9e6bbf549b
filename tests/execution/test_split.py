"""One model over several processors gives the uncut model's bits."""

import json
import random
import re
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import npuc
from npuc.artifact import load_artifact
from npuc.backend.balancing import Processor, Share, balance
from npuc.config.detect import DetectStage
from npuc.errors import InputError
from npuc.execution.split_model import open_split
from npuc.ir import verify
from npuc.limits import MAX_SETTINGS_BYTES
from npuc.lower import Executor
from npuc.passes.cutting import joined, part_of
from npuc.stages.detection import before_detection, with_detection
from tests import qemu
from tests.fuzz import damage
from tests.random_graphs import random_graph, random_inputs
from tests.stages.test_detection import graph_of, table

OVER = ["ethos-u55-128", "ethos-u55-256"]
# Two threads stand for the cores. The first part makes frames of one value, and the last prints its results.
CORES = """
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include "npuc.h"
npuc_status net_part1_run(long), net_part2_run(long);
void net_next_frame(const npuc_model *model)
{
    static int frame;
    npuc_tensor x;
    npuc_input(model, 0, &x);
    memset(x.data, 20 * frame++ - 100, x.bytes);
}
void net_use_results(const npuc_model *model)
{
    npuc_tensor y;
    npuc_output(model, 0, &y);
    for (size_t i = 0; i < y.bytes; i++) printf("%d ", ((int8_t *)y.data)[i]);
}
static void *first(void *none) { net_part1_run(9); return none; }
int main(void)
{
    pthread_t core;
    pthread_create(&core, NULL, first, NULL);
    return net_part2_run(9) || pthread_join(core, NULL);
}
"""


@pytest.fixture(scope="module")
def few(samples, tmp_path_factory):
    path = tmp_path_factory.mktemp("few") / "few.npy"
    np.save(path, np.load(samples / "eval.npz")["image"][:3].transpose(0, 2, 3, 1))
    return path


@pytest.fixture(scope="module")
def int8(digits, tmp_path_factory):
    return npuc.export(digits, "tflite", tmp_path_factory.mktemp("int8") / "digits.tflite")


@pytest.fixture(scope="module")
def made(int8, few, tmp_path_factory):
    output = tmp_path_factory.mktemp("split") / "net.pipeline.json"
    return npuc.split(int8, over=OVER, eval_data=few, output=output)


@pytest.mark.parametrize("seed", range(6))
def test_parts_cut_anywhere_join_into_the_same_function(seed):
    graph = random_graph(seed, operators=8)
    inputs, count = random_inputs(graph, 0), len(graph.nodes)
    edges = [0, *sorted(np.random.default_rng(seed).choice(np.arange(1, count), 2, replace=False)), count]
    parts = [part_of(graph, start, end) for start, end in pairwise(edges)]
    tensors = inputs
    for part in parts:
        verify(part)
        tensors = Executor(part).run_raw(tensors)
    np.testing.assert_equal(tensors, Executor(graph).run_raw(inputs))
    np.testing.assert_equal(Executor(joined(parts)).run_raw(inputs), tensors)


def test_the_joined_parts_of_a_detector_still_give_the_heads_to_score():
    plain = graph_of({"out": table(0).swapaxes(1, 2)})
    graph = with_detection(plain, DetectStage(head="yolov8"))
    whole = joined([part_of(graph, 0, 1), part_of(graph, 1, len(graph.nodes))])
    assert before_detection(whole).interface.outputs == plain.interface.outputs


def test_the_cut_weighs_speed_crossing_bytes_and_memory():
    def processor(pace, handover=(0,) * 7, **more):
        return Processor(pace * np.arange(7.0), np.array(handover, float), np.arange(7), **more)

    assert balance([processor(1), processor(2)]) == [Share(0, 0, 4), Share(1, 4, 6)]
    costly = (0, 9, 9, 0, 9, 9, 0)
    assert balance([processor(1, costly), processor(2, costly)]) == [Share(0, 0, 3), Share(1, 3, 6)]
    assert balance([processor(1, flash=2), processor(2)]) == [Share(0, 0, 2), Share(1, 2, 6)]
    assert balance([processor(1, too_large=[(0, 1)]), processor(2)]) == [Share(1, 0, 2), Share(0, 2, 6)]
    assert balance([processor(1, flash=2), processor(2, flash=3)]) is None


def test_it_beats_either_npu_and_gives_the_same_bits(made, int8, few, tmp_path):
    report, manifest = made.report, made.files[0]
    assert sorted(part["target"] for part in report["parts"]) == OVER
    assert report["estimated_frames_per_second"] > report["best_single"]["estimated_frames_per_second"]
    assert report["estimated_latency_ms"] == pytest.approx(
        sum(x["estimated_total_ms"] for x in report["parts"])
    )
    assert npuc.inspect(manifest)["parts"] == report["parts"]
    npuc.compile(int8, output=tmp_path / "uncut.npu")
    np.testing.assert_equal(npuc.run(manifest, few), npuc.run(tmp_path / "uncut.npu", few))
    assert npuc.verify(manifest, int8, few).report["outputs"] == report["outputs"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"over": OVER, "sets": ["schedule.stream_input=on"]}, "has no .* schedule.stream_input"),
        ({"over": ["cortex-m55", OVER[0]], "precision": "float32"}, "would stand idle"),
    ],
)
def test_what_a_later_part_cannot_have_is_refused(samples, options, message):
    with pytest.raises(InputError, match=message):
        npuc.split(samples / "digits.onnx", **options)


def test_verify_holds_the_parts_to_a_budget_that_it_is_given(made, int8, few):
    with pytest.raises(npuc.GateFailure, match="In part 2, flash needs") as failure:
        npuc.verify(made.files[0], int8, few, flash=500)
    assert failure.value.result.report["task"] is None


def test_the_commands_print_it(made, npuc_cli, int8, few):
    assert "frames a second" in npuc_cli("inspect", made.files[0]).output
    assert "SQNR" in npuc_cli("verify", made.files[0], int8, "--data", few).output
    assert (
        "one artifact"
        in npuc_cli("run", made.files[0], "--data", few, "-o", "y.npz", "--trace", "t.json", status=2).stderr
    )


def test_each_part_is_held_to_the_budgets(made, npuc_cli, int8):
    command = "split", int8, "--over", OVER[0], "--over", OVER[0], "--json", "--flash"
    total = sum(part["flash_bytes"] for part in made.report["parts"])
    report = json.loads(npuc_cli(*command, int(total * 0.8)).stdout)
    assert report["best_single"] is None and max(x["flash_bytes"] for x in report["parts"]) <= total * 0.8
    shutil.rmtree("build")
    assert re.search(r"In part \d, flash needs", npuc_cli(*command, 500, status=1).stderr)
    assert not Path("build").exists()


def test_parts_that_fit_get_no_warning_that_the_whole_does_not(made, int8, tmp_path):
    room = int(0.8 * sum(part["flash_bytes"] for part in made.report["parts"]))
    target = tmp_path / "small.yaml"
    target.write_text(f"base: {OVER[0]}\nmemories: {{flash: {{bytes: {room}}}}}\n")
    report = npuc.split(int8, over=[target, target], output=tmp_path / "net.pipeline.json").report
    assert report["best_single"] is None
    assert not any("larger than the memories" in warning for warning in report["warnings"])


def test_the_firmware_hands_frames_on(int8, tmp_path):
    qemu.require("cc")
    manifest = tmp_path / "net.pipeline.json"
    npuc.split(int8, over=["cpu", "cpu"], output=manifest)
    folder = npuc.export(manifest, "c", tmp_path / "c", all_kernels=True)
    (folder / "cores.c").write_text(CORES)
    units = [*folder.glob("*.c"), *folder.glob("part*/*_model.c"), *folder.glob("part1/runtime/**/*.c")]
    folders = [f"-I{folder / name}" for name in ("part1", "part2", "part1/runtime")]
    qemu.call("cc", *qemu.STRICT, *folders, *units, "-pthread", "-lm", "-o", tmp_path / "cores")
    shape = load_artifact(tmp_path / "net.part1.npu").program.inputs[0].type.shape
    np.save(
        tmp_path / "frames.npy", np.concatenate([np.full(shape, 20 * i - 100, np.int8) for i in range(9)])
    )
    (expected,) = npuc.run(manifest, tmp_path / "frames.npy", raw=True).values()
    assert list(map(int, qemu.call(tmp_path / "cores").split())) == expected.ravel().tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x | {"version": 2}, "Upgrade npuc"),
        (lambda x: x | {"parts": x["parts"][::-1]}, "does not take what"),
        (lambda x: x | {"parts": x["parts"] * 3}, "parts"),
        (lambda x: x | {"parts": [p | {"sha256": "0"} for p in x["parts"]]}, "is not the part"),
        (lambda x: x | {"parts": [p | {"artifact": f"../{p['artifact']}"} for p in x["parts"]]}, "artifact"),
        (lambda x: x | {"padding": " " * MAX_SETTINGS_BYTES}, "the limit is"),
        (lambda x: [x], "not a manifest"),
    ],
)
def test_a_wrong_manifest_is_refused(made, change, message):
    changed = made.files[0].with_name("changed.pipeline.json")
    changed.write_text(json.dumps(change(json.loads(made.files[0].read_text()))))
    with pytest.raises(InputError, match=message):
        npuc.inspect(changed)


def test_a_manifest_that_an_editor_has_saved_is_read(made):
    changed = made.files[0].with_name("saved.pipeline.json")
    changed.write_bytes(made.files[0].read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert npuc.inspect(changed) == npuc.inspect(made.files[0])


def test_a_damaged_manifest_gives_the_same_parts_or_is_refused(made):
    intact, changed = made.files[0], made.files[0].with_name("damaged.pipeline.json")
    parts, refused = open_split(intact).files[1:], 0
    for dice in map(random.Random, range(150)):
        way = dice.choice([damage.in_json, damage.in_text, damage.in_bytes])
        changed.write_bytes(way(dice, intact.read_bytes()))
        try:
            assert open_split(changed).files[1:] == parts
        except InputError:
            refused += 1
    assert refused > 100
