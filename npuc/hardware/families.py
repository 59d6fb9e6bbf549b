"""What npuc can do with the command streams of each family of NPUs."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from npuc.hardware.evidence import Evidence, Use
from npuc.hardware.hazards import Hazards
from npuc.hardware.limits import MAX_EXTENT
from npuc.hardware.memory import Memory
from npuc.hardware.npus import NPUS, U85_NPUS, StreamError
from npuc.hardware.operations import Operation, Stream
from npuc.hardware.payload import unwrap
from npuc.hardware.rules import Violation
from npuc.hardware.u55.checker import check
from npuc.hardware.u55.decode import decode
from npuc.hardware.u55.encode import encode
from npuc.hardware.u55.hazards import U55Hazards
from npuc.hardware.u55.simulator import Simulator as U55Simulator
from npuc.hardware.u55.uses import USES as U55_USES
from npuc.hardware.u85.checker import check as check_u85
from npuc.hardware.u85.decode import decode as decode_u85
from npuc.hardware.u85.encode import encode as encode_u85
from npuc.hardware.u85.hazards import U85Hazards
from npuc.hardware.u85.simulator import U85Simulator
from npuc.hardware.u85.uses import USES as U85_USES
from npuc.targets import Target


class Checker(Protocol):
    def __call__(self, stream: Stream, *, aliased: bool) -> Sequence[Violation]:
        """The rules that the stream breaks. If `aliased`, the fast scratch is the arena itself."""


class Simulator(Protocol):
    # A sentence for each guess about the hardware on which a run has relied.
    assumptions: set[str]

    def run(self, memory: Memory, after: Callable[[int], None] | None = None) -> None:
        """Calls `after` with the index of each operation that it finishes. Raises StreamError at a fault."""


@dataclass(frozen=True)
class Family:
    """NPUs that share a register set."""

    name: str
    accelerators: Collection[str]
    decode: Callable[[bytes], Stream]
    # Gives the stream and its driver payload. It takes the family's own kind of `Npu`.
    encode: Callable[[Any, Iterable[Operation]], tuple[Stream, bytes]]
    check: Checker
    hazards: type[Hazards]
    simulator: Callable[[Stream], Simulator]
    # The uses of the hardware that no stream of Vela's shows.
    uses: tuple[Use, ...] = ()
    # Of a plain matrix that one operation multiplies by. A family without that operation has 0.
    most_matrix_rows: int = 0


U55 = Family("Ethos-U55 and U65", tuple(NPUS), decode, encode, check, U55Hazards, U55Simulator, U55_USES)
U85 = Family(
    "Ethos-U85",
    tuple(U85_NPUS),
    decode_u85,
    encode_u85,
    check_u85,
    U85Hazards,
    U85Simulator,
    U85_USES,
    MAX_EXTENT,
)
FAMILIES = (U55, U85)


def family_of(accelerator: str) -> Family:
    for family in FAMILIES:
        if accelerator in family.accelerators:
            return family
    raise StreamError(f"there are no commands for {accelerator}, which is no NPU")


def decode_any(payload: bytes) -> Stream:
    """For whichever NPU the payload names."""
    return family_of(unwrap(payload)[0].name).decode(payload)


def uses_of(accelerator: str) -> tuple[Use, ...]:
    """Its family's table of evidence. A CPU has none."""
    return next((family.uses for family in FAMILIES if accelerator in family.accelerators), ())


def allows(target: Target, use: Use) -> bool:
    """Whether code for the target may make this use of the hardware. One that its family lacks is usual."""
    if use not in uses_of(target.accelerator):
        return True
    return use.name not in target.avoid and (
        use.evidence is Evidence.DOCUMENTED or use.name in target.confirmed
    )
