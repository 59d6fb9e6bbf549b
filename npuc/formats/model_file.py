"""What the rest of npuc may ask of a model's file, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from npuc.formats.custom import CustomOperators
from npuc.formats.reference import Reference
from npuc.formats.selection import Selection
from npuc.ir import Graph, Interface, Shape
from npuc.ops import Placed

# A fixed size, or the symbol of an open one, which is empty if it has no name. None for an unknown rank.
Declared = Sequence[int | str] | None


@dataclass(frozen=True)
class ModelFile(ABC):
    # Whether `reference` runs the file itself, and not what npuc has made of it.
    has_own_reference: ClassVar[bool] = True

    path: Path
    content: bytes
    selection: Selection
    custom: CustomOperators

    @abstractmethod
    def read(self, input_shapes: Mapping[str, Shape]) -> Graph:
        """The selected part. The ports keep the file's names, order and layout."""

    @abstractmethod
    def reference(self, interface: Interface) -> Reference:
        """An outside runtime on the file itself, so that a fault in npuc's reader cannot hide."""

    @abstractmethod
    def declared_inputs(self) -> dict[str, Declared]:
        """The sizes of the whole model's inputs."""

    @abstractmethod
    def dead_operators(self) -> list[tuple[str, str]]:
        """The kind and label of each one on which no output depends. `read` drops them."""

    def skipped_activations(self) -> list[str]:
        """The labels of the operators whose fused activation neither the format's runtimes nor npuc apply."""
        return []

    def properties(self) -> Mapping[str, str]:
        """The texts that the file holds about the model, by their keys."""
        return {}

    def weight_files(self) -> list[Path]:
        """The other files that the model reads."""
        return []

    def metadata(self) -> Mapping[str, bytes]:
        """Named entries that firmware may read from the file."""
        return {key: text.encode() for key, text in self.properties().items()}

    def self_contained(self) -> bytes:
        """The same model in one file."""
        return self.content

    def is_compiled(self) -> bool:
        """Whether it holds code for an NPU."""
        return False

    def read_placed(self) -> Placed:
        """Only for a format that `holds_npu_code`."""
        raise NotImplementedError

    def resolver(self) -> list[str] | None:
        """The kernels that firmware has to register to run it, if its runtime has such a list."""
        return None
