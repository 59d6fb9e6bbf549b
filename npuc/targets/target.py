"""The schema of a target."""

import re
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from npuc.errors import suggest
from npuc.files.schema import Section, Size
from npuc.targets.cpu import Cpu
from npuc.targets.timing import Timing, u85_timing

Family = Literal["u55", "u65", "u85", "none"]
# Those of Arm's reference systems, or any other.
MemoryName = Literal["sram", "flash", "dram"] | str


class Product(NamedTuple):
    """The sizes in which an NPU is built, and the widths of its buses."""

    macs: tuple[int, ...]
    port_bytes: int
    address_bits: int


PRODUCTS = {
    "u55": Product((32, 64, 128, 256), 8, 32),
    "u65": Product((256, 512), 16, 40),
    "u85": Product((128, 256, 512, 1024, 2048), 16, 40),
}
# What these keys are on a target without an NPU.
_NO_NPU: dict[str, Any] = {
    "macs": 0,
    "memories": {},
    "constants": "flash",
    "arena": "sram",
    "arena_bytes": None,
    "fast": None,
    "fast_bytes": None,
    "timing": Timing(),
}
# A report names what limits a layer by one of these, or by a memory.
_UNITS = ("macs", "output", "decode", "cpu")
SRAM_PORT, EXTERNAL_PORT = 0, 1


class Memory(Section):
    """A memory as the NPU sees it through its bus."""

    clock_scale: float = Field(gt=0, description="Bandwidth, as a share of what a port can carry.")
    ports: int = Field(default=1, gt=0, description="Bus ports that reach this memory.")
    burst_bytes: int = Field(gt=0, description="The shortest transfer that reaches full bandwidth.")
    read_latency: int = Field(ge=0, description="NPU cycles until a read is answered.")
    write_latency: int = Field(ge=0, description="NPU cycles until a write is acknowledged.")
    max_reads: int = Field(default=1, gt=0, description="Reads that may be in flight at once.")
    max_writes: int = Field(default=1, ge=0, description="Writes that may be in flight at once.")
    bytes: Size | None = Field(default=None, description="Its capacity, which is the default budget.")
    axi: int | None = Field(
        default=None, ge=SRAM_PORT, le=EXTERNAL_PORT, description="Which of the NPU's two buses reaches it."
    )


class Target(Section):
    name: str = Field(min_length=1, description="The name shown in reports and stored in artifacts.")
    description: str = Field(default="", description="One line about the system.")
    family: Family = Field(description="The NPU's product family, or 'none'.")
    macs: int = Field(description="Multiply-accumulates per cycle.")
    clock_hz: int = Field(gt=0, description="The NPU's clock; without one, the CPU's.")
    cpu: Cpu = Field(default=Cpu(), description="The core that runs the CPU steps.")
    memories: dict[MemoryName, Memory] = Field(description="The memories that the NPU can reach.")
    constants: MemoryName = Field(description="The memory that holds weights and commands.")
    arena: MemoryName = Field(description="The memory that holds the arena.")
    arena_bytes: Size | None = Field(default=None, description="The most that the arena can have of it.")
    fast: MemoryName | None = Field(default=None, description="Scratch memory for the NPU alone.")
    fast_bytes: Size | None = Field(default=None, description="The size of that scratch memory.")
    timing: Timing = Field(default=Timing(), description="The pace of the NPU's units, for estimates.")
    confirmed: tuple[str, ...] = Field(
        default=(), description="The uses of the NPU that a board has been seen to compute correctly."
    )
    avoid: tuple[str, ...] = Field(default=(), description="The uses of the NPU that code may not make.")
    sources: dict[str, str] = Field(
        default_factory=dict, description="Where the figures came from, by topic."
    )

    @property
    def has_npu(self) -> bool:
        return self.family != "none"

    @property
    def accelerator(self) -> str:
        """Arm's name for the NPU, such as "ethos-u55-128". Without one, the kind of CPU."""
        if not self.has_npu:
            return self.cpu.name
        return f"ethos-{self.family}-{self.macs}"

    @property
    def cpu_clock_hz(self) -> int:
        return self.cpu.clock_hz or self.clock_hz

    @property
    def working_memory(self) -> MemoryName:
        """Where the NPU keeps its weight buffers and its busiest tensors."""
        return self.fast or self.arena

    @property
    def arena_capacity(self) -> int | None:
        return self.arena_bytes or self._capacity(self.arena)

    @property
    def constants_capacity(self) -> int | None:
        return self._capacity(self.constants)

    def _capacity(self, name: MemoryName) -> int | None:
        return self.memories[name].bytes if self.has_npu else None

    def axi(self, name: MemoryName) -> int:
        """The bus that reaches a memory. Unless the target says, only the working memory is on the first."""
        stated = self.memories[name].axi
        return (SRAM_PORT if name == self.working_memory else EXTERNAL_PORT) if stated is None else stated

    def bytes_per_cycle(self, name: MemoryName) -> float:
        """The peak bandwidth of a memory, per NPU cycle."""
        memory = self.memories[name]
        return PRODUCTS[self.family].port_bytes * memory.ports * memory.clock_scale

    @model_validator(mode="before")
    @classmethod
    def _family_defaults(cls, settings: dict[str, Any]) -> dict[str, Any]:
        family, timing = str(settings.get("family")).lower(), settings.get("timing", {})
        if family == "u85" and isinstance(timing, dict):
            return settings | {"timing": u85_timing(settings.get("macs")) | timing}
        return _NO_NPU | settings if family == "none" else settings

    @field_validator("memories", mode="before")
    @classmethod
    def _check_names(cls, memories: Any) -> Any:
        for name, figures in memories.items() if isinstance(memories, dict) else ():
            if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or name in _UNITS:
                raise ValueError(
                    f"a memory cannot be called {name!r}. Use small letters, digits and underscores, "
                    f"and none of {', '.join(_UNITS)}"
                )
            is_partial = isinstance(figures, dict) and "clock_scale" not in figures
            if is_partial and (others := [x for x in memories if x != name]):
                raise ValueError(
                    f"'{name}' is a new memory. {suggest(name, others)} A new one needs all of its figures"
                )
        return memories

    @model_validator(mode="after")
    def _check_npu(self) -> Self:
        if not self.has_npu:
            if given := [key for key, value in _NO_NPU.items() if getattr(self, key) != value]:
                raise ValueError(
                    f"the family is none, so leave out what describes an NPU: {', '.join(given)}"
                )
            if self.cpu_clock_hz != self.clock_hz:
                raise ValueError("the family is none, so clock_hz is the CPU's: leave out cpu.clock_hz")
        elif self.macs not in PRODUCTS[self.family].macs:
            sizes = ", ".join(map(str, PRODUCTS[self.family].macs))
            raise ValueError(f"macs is {self.macs}, but an Ethos-{self.family.upper()} has one of {sizes}")
        return self

    @model_validator(mode="after")
    def _check_placement(self) -> Self:
        if not self.has_npu:
            return self
        for role, name in (("constants", self.constants), ("arena", self.arena), ("fast", self.fast)):
            if name is not None and name not in self.memories:
                known = ", ".join(self.memories)
                raise ValueError(
                    f"{role} is placed in {name}, which 'memories' does not describe: it has {known}"
                )
        if (self.fast is None) != (self.fast_bytes is None):
            raise ValueError("set both fast and fast_bytes, or turn both off")
        for key, name in (("arena_bytes", self.arena), ("fast_bytes", self.working_memory)):
            if (size := getattr(self, key)) and size > (capacity := self._capacity(name) or size):
                raise ValueError(f"{key} is {size:,}, but {name} has only {capacity:,} bytes")
        if self.arena == self.fast:
            raise ValueError(f"an arena in {self.arena} needs no fast scratch: turn fast and fast_bytes off")
        if self.family == "u55":
            self._check_u55_writes()
        if self.fast is None and (self.arena == "dram" or self.axi(self.arena) == EXTERNAL_PORT):
            raise ValueError(f"an arena in {self.arena} needs scratch memory: set fast and fast_bytes")
        if self.fast is not None and self.constants != self.arena:
            raise ValueError(f"with the arena in {self.arena}, constants must be there too")
        if not self.memories[self.arena].max_writes and self.arena not in ("sram", "dram"):
            raise ValueError(
                f"the arena cannot be in {self.arena}, which takes no writes: its max_writes is 0"
            )
        return self

    def _check_u55_writes(self) -> None:
        for name in (self.arena, self.working_memory):
            if name == "dram" or self.axi(name) == EXTERNAL_PORT:
                raise ValueError(
                    f"an Ethos-U55 can write only to sram on its first bus, and {name} is on the second. "
                    "Arm's documentation of the NPU says that this port, AXI1, is read-only. "
                    "Put the arena on the first bus"
                )
