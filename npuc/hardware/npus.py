"""The configurations in which the NPUs are built."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

BANK_BYTES = 1024
# Product 2, and version 1 of the stream.
_U85_PRODUCT = 2 << 28 | 1 << 4


class StreamError(Exception):
    """A command stream is damaged, breaks a rule of the hardware, or asks for what is not modelled."""


class Box(NamedTuple):
    height: int
    width: int
    depth: int


@dataclass(frozen=True)
class Npu(ABC):
    name: str
    macs: int

    @property
    @abstractmethod
    def config_word(self) -> int:
        """How a payload names it."""

    @property
    @abstractmethod
    def table_address(self) -> int:
        """Where in its own RAM the lookup tables start."""

    @property
    @abstractmethod
    def keeps_tables(self) -> bool:
        """Whether a table outlasts an operation that has none."""

    @property
    @abstractmethod
    def dma_queue(self) -> int:
        """How many copies can be unfinished at once."""


@dataclass(frozen=True)
class U55Npu(Npu):
    """A U55 or a U65, which share one register set."""

    cores: int
    # Of SHRAM, for each core.
    banks: int
    micro_block: Box
    # Banks are handed out in multiples of these: for 8 or 16-bit input, and for 32-bit input.
    input_granules: tuple[int, int]
    # For 32-bit and for 40-bit accumulators.
    accumulator_granules: tuple[int, int]

    @property
    def is_u65(self) -> bool:
        return "u65" in self.name

    @property
    def config_word(self) -> int:
        return self.is_u65 << 28 | self.banks * self.cores << 8 | self.macs.bit_length() - 1

    @property
    def table_address(self) -> int:
        """Lookup tables live in the last two banks."""
        return (self.banks - 2) * BANK_BYTES

    @property
    def keeps_tables(self) -> bool:
        """With only 16 banks, an operation without a table works in the table's banks."""
        return self.banks > 16

    @property
    def dma_queue(self) -> int:
        return 2 if self.is_u65 else 1


@dataclass(frozen=True)
class U85Npu(Npu):
    # Of compressed weights.
    decoders: int
    micro_blocks: tuple[Box, ...]
    # The bytes of its buffers. That for chains holds six blocks.
    input_bytes: int
    accumulator_bytes: int
    output_bytes: int
    chain_bytes: int
    # The bus ports to SRAM, and to external memory.
    ports: tuple[int, int]

    @property
    def config_word(self) -> int:
        counts = {0: self.macs, 8: self.ports[0], 10: self.ports[1], 12: self.decoders}
        return _U85_PRODUCT | sum(count.bit_length() - 1 << place for place, count in counts.items())

    @property
    def table_address(self) -> int:
        return 0

    @property
    def keeps_tables(self) -> bool:
        return True

    @property
    def dma_queue(self) -> int:
        return 4


KERNEL_QUEUE = 2

NPUS = {
    npu.name: npu
    for npu in (
        U55Npu("ethos-u55-32", 32, 1, 16, Box(1, 1, 4), (2, 4), (4, 4)),
        U55Npu("ethos-u55-64", 64, 1, 16, Box(1, 1, 8), (2, 4), (4, 8)),
        U55Npu("ethos-u55-128", 128, 1, 24, Box(1, 2, 8), (4, 8), (8, 12)),
        U55Npu("ethos-u55-256", 256, 1, 48, Box(2, 2, 8), (8, 16), (16, 20)),
        U55Npu("ethos-u65-256", 256, 1, 48, Box(2, 2, 8), (8, 16), (16, 20)),
        U55Npu("ethos-u65-512", 512, 2, 48, Box(2, 2, 8), (8, 16), (16, 20)),
    )
}


def _u85(macs: int, decoders: int, blocks: str, kib: tuple[int, int, int], ports: tuple[int, int]) -> U85Npu:
    micro_blocks = tuple(Box(*map(int, block.split("x"))) for block in blocks.split())
    inputs, accumulators, outputs = (1024 * size for size in kib)
    return U85Npu(
        f"ethos-u85-{macs}", macs, decoders, micro_blocks, inputs, accumulators, outputs, 6 * macs, ports
    )


U85_NPUS = {
    npu.name: npu
    for npu in (
        _u85(128, 1, "1x2x8 1x1x16", (8, 8, 2), (2, 1)),
        _u85(256, 1, "2x2x8 1x4x8 1x2x16", (16, 16, 2), (2, 1)),
        _u85(512, 2, "2x2x16 1x4x16", (16, 32, 4), (2, 1)),
        _u85(1024, 4, "2x2x32 1x4x32 2x4x16", (16, 64, 4), (2, 2)),
        _u85(2048, 4, "2x2x64 1x4x64 4x4x16", (32, 128, 8), (4, 2)),
    )
}

ALL_NPUS: dict[str, Npu] = {**NPUS, **U85_NPUS}


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
