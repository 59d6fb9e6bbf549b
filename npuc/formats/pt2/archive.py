"""The zip archive of a .pt2 file. Members are read by fixed names, and none is ever unpickled."""

import io
import json
import math
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from npuc.errors import InputError
from npuc.ir import Array, Shape, require
from npuc.limits import (
    MAX_FILE_BYTES,
    MAX_NODES,
    MAX_PROGRAM_BYTES,
    MAX_WEIGHTS,
    require_tensor,
    require_within,
)

HOW_TO_EXPORT = (
    "With PyTorch 2.9 or later, call torch.export.save(torch.export.export(model.eval(), (example,)), "
    "'model.pt2')."
)
_SCHEMA = 8
FLOAT32 = 7
_COMPLEX = (9, 10, 11)
_STORED: dict[int, Any] = {
    1: np.uint8,
    2: np.int8,
    3: np.int16,
    4: np.int32,
    5: np.int64,
    6: np.float16,
    FLOAT32: np.float32,
    8: np.float64,
    12: np.bool_,
    13: ml_dtypes.bfloat16,
}
# The configs of tensors, each beside the files that it names.
_CONFIGS = ("data/weights/{}_weights_config.json", "data/constants/{}_constants_config.json")


def computed_as(code: int) -> np.dtype[Any]:
    """The type that stands for one of PyTorch's. Every float is float32."""
    if code not in _STORED:
        raise InputError(f"It has tensors of PyTorch's type number {code}, such as complex ones. Use floats.")
    stored = np.dtype(_STORED[code])
    return stored if stored.kind in "iub" else np.dtype(np.float32)


@dataclass(frozen=True)
class Meta:
    """What a program says of one tensor."""

    code: int
    shape: Shape
    strides: Shape

    @staticmethod
    def of(record: Any) -> "Meta":
        if any("as_int" not in size for size in record["sizes"]):
            raise InputError("Its shapes are dynamic. Export it without dynamic_shapes.")
        shape, strides = (tuple(int(x["as_int"]) for x in record[key]) for key in ("sizes", "strides"))
        require(len(shape) == len(strides) and min((*shape, *strides), default=0) >= 0, "a shape is wrong")
        require_tensor(shape, "A tensor")
        return Meta(record["dtype"], shape, strides)

    @property
    def dtype(self) -> np.dtype[Any]:
        return computed_as(self.code)

    @property
    def is_complex(self) -> bool:
        return self.code in _COMPLEX

    @property
    def is_contiguous(self) -> bool:
        dense = (math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))
        return all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense, strict=True))


class Archive:
    """Raises IllFormed, or what JSON of the wrong form gives, for one that is damaged."""

    def __init__(self, content: bytes) -> None:
        if not content.startswith(b"PK"):
            raise InputError(f"It is a pickle, which npuc never opens. {HOW_TO_EXPORT}")
        members = []
        with suppress(zipfile.BadZipFile, NotImplementedError, OSError):
            self._zip = zipfile.ZipFile(io.BytesIO(content))
            members = self._zip.infolist()
        # In one that is cut short, zipfile may find the archive of sample inputs instead.
        if all(x.header_offset for x in members):
            raise InputError("It starts as a zip archive, but is cut short or damaged. Copy it again.")
        require_within(len(members), MAX_NODES, "The archive", "members")
        require_within(sum(x.file_size for x in members), MAX_FILE_BYTES, "Unpacked, the archive", "bytes")
        # The one top folder may have any name.
        self._members = {x.filename.partition("/")[2]: x for x in members}
        name = self._model_name()
        self.program = self._json(f"models/{name}.json")
        if (major := self.program["schema_version"]["major"]) != _SCHEMA:
            raise InputError(f"Its schema has version {major}, and npuc reads {_SCHEMA}. {HOW_TO_EXPORT}")
        self._tensors = {
            tensor: (path.rpartition("/")[0], entry)
            for path in (pattern.format(name) for pattern in _CONFIGS)
            for tensor, entry in self._json(path)["config"].items()
        }
        self._elements = 0

    def tensor(self, name: str) -> Array:
        """A parameter, buffer or constant. Its file is a storage, of which it is a view."""
        folder, entry = self._tensors[name]
        if entry["use_pickle"]:
            raise InputError(
                f"'{name}' is pickled, as tensor subclasses are, and npuc never opens a pickle. "
                "Export the model with plain tensors, before any such quantization."
            )
        meta, offset = Meta.of(entry["tensor_meta"]), int(entry["tensor_meta"]["storage_offset"]["as_int"])
        dtype, self._elements = meta.dtype, self._elements + math.prod(meta.shape)
        require_within(self._elements, MAX_WEIGHTS, "The model", "weights")
        content = self._read(f"{folder}/{entry['path_name']}")
        if not content or not math.prod(meta.shape):
            return np.zeros(meta.shape, dtype)
        storage = np.frombuffer(content, _STORED[meta.code])
        last = offset + sum(
            (size - 1) * stride for size, stride in zip(meta.shape, meta.strides, strict=True)
        )
        require(0 <= offset <= last < storage.size, f"'{name}' lies outside its file")
        steps = [
            stride * storage.itemsize * (size > 1)
            for size, stride in zip(meta.shape, meta.strides, strict=True)
        ]
        with np.errstate(all="ignore"):
            return np.lib.stride_tricks.as_strided(storage[offset:], meta.shape, steps).astype(dtype, "C")

    def _model_name(self) -> str:
        names = [
            x[len("models/") : -len(".json")]
            for x in self._members
            if x.startswith("models/") and x.endswith(".json")
        ]
        is_old = any(x.filename.endswith("serialized_exported_program.json") for x in self._zip.infolist())
        if is_old or any(f"data/weights/{name}.pt" in self._members for name in names):
            raise InputError(
                f"It has the layout of PyTorch 2.8 or before, with pickled weights. {HOW_TO_EXPORT}"
            )
        if "data.pkl" in self._members:
            raise InputError(
                f"It is a checkpoint or TorchScript: pickles, which npuc never opens. {HOW_TO_EXPORT}"
            )
        if not names:
            raise InputError(f"It is a zip archive, but holds no exported program. {HOW_TO_EXPORT}")
        if "model" not in names and len(names) > 1:
            raise InputError(f"It holds {len(names)} programs. Save the one to compile on its own.")
        require(self._read("byteorder").strip() == b"little", "it is not little-endian")
        return "model" if "model" in names else names[0]

    def _json(self, name: str) -> Any:
        require(name in self._members, f"it lacks {name}")
        require_within(self._members[name].file_size, MAX_PROGRAM_BYTES, f"Its {name}", "bytes")
        return json.loads(self._read(name))

    def _read(self, name: str) -> bytes:
        require(name in self._members, f"it lacks {name}")
        try:
            return self._zip.read(self._members[name])
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
            raise ValueError(f"cannot unpack {name}: {error}") from None
