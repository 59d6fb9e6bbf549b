"""Finds the boxes that label a data set, in the YOLO layout or in COCO's JSON."""

import os
from collections.abc import Mapping
from pathlib import Path

from npuc.data.beside import files_beside, image_files
from npuc.data.boxes import BoxLabels
from npuc.data.coco_labels import coco_near, read_coco
from npuc.data.samples import Samples
from npuc.data.yolo_labels import read_yolo


def find_boxes(
    samples: Samples, path: Path | None, count: int | None, given: Mapping[int, int]
) -> BoxLabels | None:
    """`count` is that of the model's classes, and `given` the model's class for each of the labels'."""
    images = image_files(samples)
    if path and not os.path.isdir(path):
        return read_coco(path, images, samples, count, given)
    if files := files_beside(samples, path, "labels", ".txt"):
        return read_yolo(files, images, count, given)
    if images and (found := coco_near(next(iter(images.values())).absolute().parent)):
        return read_coco(found, images, samples, count, given)
    return None
