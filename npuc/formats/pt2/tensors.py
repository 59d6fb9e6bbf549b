"""Tensors as PyTorch has them: they can be written in place, also through a view."""

from collections.abc import Callable
from typing import Any

import numpy as np

from npuc.errors import InputError
from npuc.ir import Array, Shape


class Unsupported(Exception):
    """Says what about a call npuc cannot translate."""


class Tensor:
    """`name` is that of the ONNX value which it holds now."""

    def __init__(self, name: str, shape: Shape, dtype: np.dtype[Any], stored: Array | None = None) -> None:
        """`stored` is its value in the archive, if it has one."""
        self._name, self.shape, self.dtype, self.stored = name, shape, dtype, stored
        self.is_contiguous = True

    @property
    def name(self) -> str:
        return self._name

    @property
    def rank(self) -> int:
        return len(self.shape)

    def write(self, name: str) -> None:
        self._name = name


class View(Tensor):
    """Some elements of another tensor. It sees what is written there, and writes through."""

    def __init__(
        self, base: Tensor, shape: Shape, take: Callable[[str], str], put: Callable[[str, str], str] | None
    ) -> None:
        """`take` makes its value from the base's. `put` makes the base's next from its last and this."""
        super().__init__(take(base.name), shape, base.dtype)
        self._base, self._seen, self._take, self._put = base, base.name, take, put

    @property
    def name(self) -> str:
        if (now := self._base.name) != self._seen:
            self._seen, self._name = now, self._take(now)
        return self._name

    def write(self, name: str) -> None:
        if self._put is None:
            raise Unsupported("a write into an expanded or complex tensor")
        self._base.write(self._put(self._base.name, name))
        self._seen, self._name = self._base.name, name


class Complex(Tensor):
    """Two real tensors, since ONNX computes with no complex ones."""

    def __init__(self, real: Tensor, imaginary: Tensor) -> None:
        super().__init__("", real.shape, np.dtype(np.complex64))
        self.real, self.imaginary = real, imaginary

    @property
    def name(self) -> str:
        raise InputError("A complex tensor is one of its results. Give its abs() or torch.view_as_real().")
