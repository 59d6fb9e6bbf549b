"""The data.yaml of a data set in the YOLO layout."""

import os
from pathlib import Path
from typing import Any

from npuc.errors import InputError
from npuc.files import user_path
from npuc.files.settings import load_yaml

_SUFFIXES = (".yaml", ".yml")
# From an image: its split, images/, and the data set's own folder.
_LEVELS = 3


def split_folder(path: Path, split: str) -> Path:
    """The images of `train` or `val` if `path` is a data.yaml, and otherwise `path`."""
    if path.suffix.lower() not in _SUFFIXES or os.path.isdir(path):
        return path
    settings = load_yaml(path, "data set")
    if not isinstance(name := settings.get(split), str):
        raise InputError(f"{path} needs '{split}:' with one folder of images, such as images/{split}.")
    root = user_path(str(settings.get("path") or "."), path.parent)
    # Roboflow writes ../train/images for a folder beside the file, and `path` is often another computer's.
    places = [
        user_path(x, folder) for folder in (root, path.parent) for x in (name, name.removeprefix("../"))
    ]
    if (found := next(filter(os.path.isdir, places), None)) is None:
        raise InputError(f"{path} has '{split}: {name}', but {places[0]} is not a folder.")
    return found


def has_splits(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not os.path.isdir(path)


def description_near(image: Path) -> tuple[Path | None, dict[str, Any]]:
    """The data.yaml above an image, and what it holds."""
    for folder in image.absolute().parents[:_LEVELS]:
        for path in filter(os.path.isfile, (folder / f"data{suffix}" for suffix in _SUFFIXES)):
            return path, load_yaml(path, "data set")
    return None, {}


def class_names(description: dict[str, Any], path: Path | None) -> dict[int, str]:
    names = description.get("names") or {}
    names = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(names, dict) or not all(str(key).isdecimal() and len(str(key)) < 10 for key in names):
        raise InputError(f"In {path}, 'names' has to be a list, or lines such as '0: person'.")
    return {int(key): str(key if name is None else name) for key, name in names.items()}
