"""Each kind of task, on outputs whose figures are worked out by hand or by the field's own library."""

import contextlib
import io
import json
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from npuc.check.tasks.base import Subject
from npuc.check.tasks.precision_recall import AveragePrecision
from npuc.check.tasks.table import TASK_KINDS
from npuc.check.tasks.task import Task, TaskRun
from npuc.check.tasks.text import edit_distance
from npuc.config.task import TaskSettings
from npuc.data import InputSpec, Preprocess, load_samples
from npuc.data.boxes import LabelledBoxes
from npuc.errors import InputError
from npuc.ir import Builder, DType, TensorType
from npuc.stages.geometry import Geometry

SIDE = 8
SPEC = InputSpec("image", (1, SIDE, SIDE, 3), np.dtype(np.float32), channels_first=False)


def images(folder, count, size=(SIDE, SIDE), **preprocess):
    (folder / "images").mkdir(exist_ok=True)
    for index in range(count):
        Image.new("RGB", size, (index, 99, 200)).save(folder / "images" / f"{index}.png")
    return load_samples(folder / "images", [SPEC], Preprocess(**preprocess))


def judged(samples, before, after, properties=dict, **settings):
    """`before` and `after` hold the one output of each sample."""
    b, settings = Builder(), TaskSettings(**settings)
    b.input("image", TensorType(DType.FLOAT32, SPEC.shape))
    graph = b.finish([b.input("y", TensorType(DType.FLOAT32, np.shape(before[0])))])
    subject = Subject(settings, graph, Geometry("image", SIDE, SIDE, False), None, properties)
    run = TaskRun(Task(subject, samples, settings.labels))
    for index, (sample, *pair) in enumerate(zip(samples, before, after, strict=True)):
        run.add(index, sample, *({"y": np.float32(x)} for x in pair))
    return run.score()


def pair(score, metric):
    return pytest.approx(tuple(score.document[metric].values()))


def test_classification(tmp_path):
    images(tmp_path, 4)
    (tmp_path / "images/labels.csv").write_text("0.png,0\n1.png,1\n2.png,1\n3.png,6\n")
    falling = np.arange(7.0)[::-1]
    before = [falling, np.eye(7)[1], np.eye(7)[1], falling]
    after = [falling, falling, np.roll(falling, 2), falling]
    gates = {"top1": 0.25, "top1_drop": 0.49, "top5_drop": 0.25}
    score = judged(images(tmp_path, 4), before, after, kind="classification", gates=gates)
    assert (pair(score, "top1"), pair(score, "top5")) == ((0.75, 0.25), (0.75, 0.5))
    assert score.document["classes_lost"] == [{"class": 1, "samples": 2, "before": 1, "after": 0}]
    assert [x["file"] for x in score.document["changed"]] == ["2.png", "1.png"]
    assert [(x.gate, x.passed) for x in score.gates] == [
        ("task.top1", True),
        ("task.top1_drop", False),
        ("task.top5_drop", True),
    ]


def random_boxes(rng, count):
    corners = rng.uniform(0, 0.6, (count, 2))
    return np.hstack([corners, corners + rng.uniform(0.1, 0.4, (count, 2))])


def test_map_equals_pycocotools_on_the_whole_set(tmp_path):
    """With crowds, empty images, and scores that tie as quantized ones do."""
    rng, count, size = np.random.default_rng(0), 30, np.array([40, 20] * 2)
    truths, results, rows = [], [], np.zeros((count, 1, 12, 6))
    for image in range(count):
        boxes, labels = random_boxes(rng, image % 5), rng.integers(0, 3, image % 5)
        found = np.vstack([boxes + rng.normal(0, 0.02, boxes.shape), random_boxes(rng, 3)]).clip(0, 1)
        table = np.float32(np.column_stack([found, rng.integers(1, 9, len(found)) / 8, [*labels, 0, 1, 2]]))
        rows[image, 0, : len(table)] = table
        for entries, corners, classes in ((truths, boxes, labels), (results, table[:, :4], table[:, 5])):
            for at, (box, label) in enumerate(zip(corners * size, classes, strict=True)):
                entry = {
                    "image_id": image,
                    "category_id": 10 * int(label) + 1,
                    "id": len(entries) + 1,
                    "area": 1,
                }
                entry |= {"bbox": [*box[:2], *(box[2:] - box[:2])], "iscrowd": int(len(entries) % 9 == 0)}
                entries.append(entry | {"score": float(table[at, 4])})
    listed = [{"id": i, "file_name": f"{i}.png", "width": 40, "height": 20} for i in range(count)]
    categories = [{"id": x, "name": f"kind {x}"} for x in (1, 11, 21)]
    path = tmp_path / "coco.json"
    path.write_text(
        json.dumps({"info": {}, "images": listed, "categories": categories, "annotations": truths})
    )
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(path)
        evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    score = judged(images(tmp_path, count, (40, 20)), rows, rows, kind="detection", labels=path)
    assert 0.2 < evaluation.stats[0] < evaluation.stats[1] < 0.9
    assert (pair(score, "map"), pair(score, "map50")) == tuple((x, x) for x in evaluation.stats[:2])
    assert score.document["class_names"]["1"] == "kind 11"


@pytest.mark.slow
def test_the_memory_for_map_does_not_grow_with_the_images():
    rng, precision, held = np.random.default_rng(0), AveragePrecision(), []
    found = LabelledBoxes(random_boxes(rng, 100), np.zeros(100, int), rng.random(100), np.zeros(100, bool))
    for count in (20, 100):
        tracemalloc.start()
        for _ in range(count):
            precision.add(found.where(np.arange(1)), found)
        held.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert held[1] < held[0] + 100 * 100 * 4


def test_without_labels_the_models_own_boxes_serve(tmp_path):
    kept, lost, faint = [0, 0, 4, 4, 0.9, 0], [4, 4, 8, 8, 0.8, 1], [0, 4, 4, 8, 0.1, 1]
    before, after = (
        [[kept, lost, faint]],
        [[[0, 0, 4, 3, 0.9, 0], [4, 0, 8, 4, 0.8, 1], [0, 4, 4, 8, 0.7, 1]]],
    )
    score = judged(images(tmp_path, 1), before, after, kind="detection")
    assert not score.document["labelled"]
    assert pair(score, "map50") == (1, 0.5)
    assert [score.document[f"boxes_{x}"]["after"] for x in ("kept", "lost", "new")] == [0.5, 0.5, 1]
    assert score.document["changed"][0]["before"]["boxes"][1] == {
        "corners": [0.5, 0.5, 1, 1],
        "class": 1,
        "score": 0.8,
    }


@pytest.mark.parametrize(
    ("preprocess", "corners"),
    [
        ({}, [2, 0, 4, 4]),
        ({"fit": "letterbox"}, [2, 2, 4, 4]),
        ({"fit": "letterbox", "anchor": "top_left"}, [2, 0, 4, 2]),
        ({"resize": SIDE, "crop": SIDE}, [0, 0, 4, 4]),
    ],
    ids=str,
)
def test_labels_follow_the_preprocessing(tmp_path, preprocess, corners):
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/0.txt").write_text("1 0.375 0.25 0.25 0.5\n")
    rows = [[[*corners, 0.9, 1]]]
    assert pair(judged(images(tmp_path, 1, (32, 16), **preprocess), rows, rows, kind="detection"), "map") == (
        1,
        1,
    )


def test_segmentation(tmp_path):
    """The image is twice as wide as high, so its mask covers the middle rows of the output."""
    (tmp_path / "masks").mkdir()
    Image.fromarray(np.uint8([[0, 1, 2, 255]] * 2).repeat(8, 0).repeat(8, 1)).save(tmp_path / "masks/0.png")
    before = np.eye(3)[np.array([[2] * 4, [0, 1, 2, 2], [0, 1, 2, 0], [1] * 4])][None]
    after = np.eye(3)[np.array([[2] * 4, [0, 1, 1, 2], [0, 1, 2, 0], [1] * 4])][None]
    samples = images(tmp_path, 2, (32, 16), fit="letterbox")
    score = judged(samples, [before] * 2, [after] * 2, kind="segmentation")
    assert pair(score, "mean_iou") == (1, (1 + 2 / 3 + 1 / 2) / 3)
    assert score.warnings == ("1 of 2 samples have no mask, and are left out of the IoU.",)
    assert score.document["changed"][0]["after"]["mask"].startswith("data:image/png")
    hidden = judged(samples, [before] * 2, [after] * 2, kind="segmentation", pictures=False)
    assert "data:" not in json.dumps(hidden.document)


def test_a_mask_of_black_and_white_suits_one_channel(tmp_path):
    (tmp_path / "masks").mkdir()
    Image.fromarray(np.uint8([[0, 255], [0, 255]])).convert("RGB").save(tmp_path / "masks/0.png")
    before, after = np.float32([[0.1, 0.9], [0.2, 0.6]]), np.float32([[0.1, 0.9], [0.2, 0.4]])
    score = judged(images(tmp_path, 1), [before], [after], kind="segmentation")
    assert pair(score, "mean_iou") == (1, (2 / 3 + 1 / 2) / 2)


def test_keypoints(tmp_path):
    np.save(tmp_path / "points.npy", [[[8, 4, 1], [0, 0, 0], [16, 16, 2]]])
    before, after = [[[[2, 4], [7, 7], [8, 8]]]], np.float32([[[[5, 8], [1, 1], [8, 8]]]]) / SIDE
    samples, labels = images(tmp_path, 1, (16, 16)), tmp_path / "points.npy"
    score = judged(
        samples, before, after, kind="keypoints", labels=labels, points="yx", gates={"mean_error_rise": 2}
    )
    assert pair(score, "mean_error") == (0, 2.5)
    assert not score.gates[0].passed


def test_keypoints_from_heat_maps(tmp_path):
    maps = np.zeros((2, 1, 1, 4, 4, 5))
    maps[1, 0, 0, 0, 1, 0] = 1
    assert pair(judged(images(tmp_path, 1), *maps, kind="keypoints"), "mean_error") == (0, 2 / 5)


def test_embedding(tmp_path):
    before, after = ([[np.cos(x), np.sin(x)] for x in angles] for angles in ([0, 0.4, 1, 2], [0, 0.6, 1, 2]))
    score = judged(images(tmp_path, 4), before, after, kind="embedding")
    assert (pair(score, "cosine"), pair(score, "neighbours")) == ((1, (3 + np.cos(0.2)) / 4), (1, 0.75))


@pytest.mark.parametrize("alphabet", ["file", "model"])
def test_text(tmp_path, alphabet):
    images(tmp_path, 2)
    (tmp_path / "images/labels.csv").write_text('file;text\n0.png;"aa b"\n1.png;é\n', encoding="utf-8-sig")
    (tmp_path / "keys.txt").write_text("a\nb\né\n", encoding="utf-8")
    before, after = (
        np.eye(5)[[[1, 0, 1, 1, 4, 2], [3, 3, 0, 0, 0, 0]]],
        np.eye(5)[[[1, 1, 1, 1, 4, 2], [3, 2, 0, 0, 0, 0]]],
    )
    given = (
        {"alphabet": tmp_path / "keys.txt"}
        if alphabet == "file"
        else {"properties": lambda: {"character": "a\nb\né"}}
    )
    score = judged(images(tmp_path, 2), before, after, kind="text", **given)
    assert pair(score, "cer") == (0, 2 / 5)
    assert [(x["before"]["text"], x["after"]["text"]) for x in score.document["changed"]] == [
        ("aa b", "a b"),
        ("é", "éb"),
    ]
    with pytest.raises(InputError, match=r"Set task\.alphabet"):
        judged(images(tmp_path, 2), before, after, kind="text")


@pytest.mark.parametrize(
    ("wanted", "got", "distance"), [("kitten", "sitting", 3), ("", "ab", 2), ("ab", "", 2), ("ab", "xxab", 2)]
)
def test_edit_distance(wanted, got, distance):
    assert edit_distance(list(wanted), list(got)) == distance


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kind": "embedding", "gates": {"cosin": 1}}, "Did you mean 'cosine'"),
        ({"kind": "embedding", "blank": "last"}, "task.blank does not apply"),
        ({"kind": "embedding", "gates": {"neighbours": 1}}, "nothing to measure"),
        ({"kind": "detection"}, "set stages.detect.head"),
        ({"kind": "text"}, r"needs one output of \[steps, classes\], but the model gives 'y' \[3\]"),
    ],
)
def test_a_mistake_is_named(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        judged(images(tmp_path, 1), [[1, 2, 3]], [[1, 2, 3]], **settings)


def test_the_config_offers_every_kind():
    (offered, _) = TaskSettings.model_json_schema()["properties"]["kind"]["anyOf"]
    assert set(offered["enum"]) == TASK_KINDS.keys()
