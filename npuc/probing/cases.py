"""Compiles what a probe runs. `tune` does so again, to know which streams a log has timed."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from npuc.artifact import NpuStep, Program, Region
from npuc.backend.generator import Goal
from npuc.backend.link import link
from npuc.backend.native import compile_native
from npuc.errors import InputError, InternalError
from npuc.hardware.evidence import uses_in
from npuc.hardware.families import decode_any, family_of
from npuc.hardware.npus import Npu
from npuc.hardware.operations import Dma, Span, Stream, Wait
from npuc.ir import Graph
from npuc.lower import Executor
from npuc.probing.timing_cases import COPIES, TIMED_GRAPHS
from npuc.probing.use_cases import CONTROL, USE_GRAPHS
from npuc.progress import Progress
from npuc.targets import Target, load_target

# The smallest arena has rolling buffers, which one of the uses is about.
_SMALLEST = Goal("memory", max_slowdown=None, effort="quick")


@dataclass(frozen=True)
class Case:
    name: str
    payload: bytes
    constants: bytes
    arena_bytes: int
    fast_bytes: int
    # For a use of the hardware: the bytes that have to be at these offsets of the arena afterwards.
    expected: tuple[tuple[int, bytes], ...] = ()
    held_out: bool = False

    @property
    def stream(self) -> Stream:
        return decode_any(self.payload)


@dataclass(frozen=True)
class Probe:
    uses: tuple[Case, ...]
    timings: tuple[Case, ...]

    @property
    def cases(self) -> tuple[Case, ...]:
        return self.uses + self.timings

    def digest(self, target: Target) -> str:
        """Two boards can get the same streams, and the times of one say nothing of the other."""
        system = target.model_dump_json(include={"clock_hz", "memories", "constants", "arena", "fast"})
        streams = b"".join(x.payload + x.constants for x in self.cases)
        return hashlib.sha256(system.encode() + streams).hexdigest()[:16]


def make_probe(target: Target, progress: Progress) -> Probe:
    if not target.has_npu:
        raise InputError(f"The target {target.name} has no NPU, so there is nothing to probe. Give another.")
    names = [use.name for use in family_of(target.accelerator).uses]
    uses = [
        _use_case(target, name, names) for name in progress.track([CONTROL, *names], len(names) + 1, "Uses")
    ]
    # A use that the board gets wrong may hang, and would take the measurement with it.
    careful = target.model_copy(update={"avoid": tuple(names)})
    timings = [
        replace(_case(name, _compiled(make(), careful, goal)), held_out=held_out)
        for name, (make, goal, held_out) in progress.track(TIMED_GRAPHS.items(), len(TIMED_GRAPHS), "Timings")
    ]
    return Probe(tuple(uses), (*timings, *copy_cases(target, timings[0].stream.npu)))


def noise(count: int) -> bytes:
    """What the firmware fills the arena with before each case. Its `noise` is the same function."""
    mixed = np.arange(1, count + 1, dtype=np.uint32) * np.uint32(2654435761)
    return ((mixed ^ mixed >> 15) * np.uint32(2246822519) >> 24).astype(np.uint8).tobytes()


def _use_case(target: Target, name: str, names: list[str]) -> Case:
    """It makes that one use. Compiled for Arm's reference memories, it is the same on every board."""
    others = tuple(other for other in names if other != name)
    keys = {"arena": "sram", "fast": None, "fast_bytes": None, "confirmed": (name,), "avoid": others}
    graph = USE_GRAPHS[name]()
    program = _compiled(graph, load_target(target.accelerator).model_copy(update=keys), _SMALLEST)
    case = _case(name, program)
    if {use.name for use in uses_in(case.stream, family_of(target.accelerator).uses)} != {name} - {CONTROL}:
        raise InternalError(f"The probe's case for '{name}' does not make exactly that use.")
    arena = noise(program.arena_bytes)
    inputs = [
        np.frombuffer(arena, x.type.dtype.numpy, x.type.size, x.offset).reshape(x.type.shape)
        for x in program.inputs
    ]
    # From the numpy executor, and not from the simulator, whose guesses are what is in question.
    results = zip(program.outputs, Executor(graph).run_raw(inputs), strict=True)
    return replace(case, expected=tuple((x.offset, values.tobytes()) for x, values in results))


def _compiled(graph: Graph, target: Target, goal: Goal) -> Program:
    return link(compile_native(graph, target, goal).placed, target.accelerator).program


def _case(name: str, program: Program) -> Case:
    step, *others = program.steps
    if others or not isinstance(step, NpuStep):
        raise InternalError(f"The probe's case '{name}' is not one call of the NPU.")
    payload, constants = map(program.constant, (step.payload, step.constants))
    return Case(name, payload, constants, program.arena_bytes, program.fast_bytes)


def copy_cases(target: Target, npu: Npu) -> Iterator[Case]:
    """Copies alone tell a memory's latency from its bandwidth."""
    writable = [Region.ARENA, Region.FAST] if target.fast else [Region.ARENA]
    routes = [(Region.CONSTANTS, writable[-1]), (writable[-1], writable[-1]), *permutations(writable, 2)]
    for source, destination in routes:
        for count, size in COPIES:
            size = min(size, (target.fast_bytes or 2 * count * size) // (2 * count) // 16 * 16)
            total, operations = count * size, list[Dma | Wait]()
            for start in range(0, total, size):
                operations += [
                    Dma(Span(source, start, size), Span(destination, total + start, size)),
                    Wait(True, 0),
                ]
            yield Case(
                f"copy-{source.name}-{destination.name}-{count}x{size}".lower(),
                family_of(target.accelerator).encode(npu, operations)[1],
                noise(total if source is Region.CONSTANTS else 16),
                2 * total,
                2 * total * bool(target.fast),
            )
