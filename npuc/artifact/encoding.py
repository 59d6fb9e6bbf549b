"""A program as the sections that a device reads. docs/reference/artifact.md describes them."""

import hashlib
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

from npuc.artifact.control import check_control, control_of
from npuc.artifact.program import (
    ALIGNMENT,
    Buffer,
    CpuStep,
    DeviceTensor,
    NpuStep,
    Program,
    Region,
    Slot,
    StateSlot,
    Step,
)
from npuc.artifact.words import from_words, to_words
from npuc.ir import DType, MultiResult, Quant, Shape, TensorType, require
from npuc.ir.layouts import Tiles
from npuc.primitives import PRIMITIVES
from npuc.primitives.packed import Packed
from npuc.primitives.rows import Rows

PROGRAM, NAMES, CONSTANTS = DEVICE_SECTIONS = ("PROG", "NAME", "CNST")

_NPU_CODE = 0
_BY_CODE = {kind.code: kind for kind in PRIMITIVES.values()}


@dataclass(frozen=True)
class _BufferRecord:
    region: Region
    offset: int
    dtype: DType
    shape: Shape


@dataclass(frozen=True)
class _TensorRecord:
    name_offset: int
    transposed: bool
    # 0 for a tensor that is not quantized.
    scale: float
    zero_point: int
    buffer: _BufferRecord
    tiling: Literal["none", "nchw16c", "nhcwb16"]
    # Of a tensor in tiles, and otherwise 0.
    channels: int
    # The name of the buffer that it shares, its offset there, and that buffer's size. Without one, all 0.
    slot: tuple[int, int, int]


@dataclass(frozen=True)
class _StateRecord:
    input: int
    output: int
    initial: _BufferRecord


@dataclass(frozen=True)
class _StepRecord:
    code: int
    inputs: tuple[_BufferRecord, ...]
    outputs: tuple[_BufferRecord, ...]
    attributes: tuple[int, ...]


@dataclass(frozen=True)
class _ProgramRecord:
    arena_bytes: int
    fast_bytes: int
    inputs: tuple[_TensorRecord, ...]
    outputs: tuple[_TensorRecord, ...]
    states: tuple[_StateRecord, ...]
    steps: tuple[_StepRecord, ...]


def encode_program(program: Program) -> dict[str, bytes]:
    names = bytearray()

    def named(name: str) -> int:
        start = len(names)
        names.extend(name.encode() + b"\0")
        return start

    def tensor_record(tensor: DeviceTensor) -> _TensorRecord:
        type, tiles, slot = tensor.type, tensor.tiles, tensor.slot
        scale = type.scale if type.quant else 0.0
        return _TensorRecord(
            named(tensor.name),
            tensor.transposed,
            scale,
            type.zero_point,
            _buffer_record(tensor.buffer),
            tiles.kind if tiles else "none",
            tiles.channels if tiles else 0,
            (named(slot.buffer), slot.offset, slot.buffer_bytes) if slot else (0, 0, 0),
        )

    record = _ProgramRecord(
        program.arena_bytes,
        program.fast_bytes,
        tuple(map(tensor_record, program.inputs)),
        tuple(map(tensor_record, program.outputs)),
        tuple(_StateRecord(s.input, s.output, _buffer_record(s.initial)) for s in program.states),
        tuple(map(_step_record, program.steps)),
    )
    words = to_words(record, _ProgramRecord)
    return {
        PROGRAM: struct.pack(f"<{len(words)}i", *words),
        NAMES: bytes(names),
        CONSTANTS: program.constants,
    }


def program_digest(program: Program) -> str:
    """The SHA-256 of the sections that a device needs."""
    return hashlib.sha256(b"".join(encode_program(program).values())).hexdigest()


def decode_program(accelerator: str, sections: Mapping[str, bytes]) -> Program:
    """Raises ValueError or IllFormed unless every buffer is in bounds and every step fits its operands."""
    require(len(sections[PROGRAM]) % 4 == 0, "the program is not made of whole words")
    words = (word for (word,) in struct.iter_unpack("<i", sections[PROGRAM]))
    record = _whole(words, _ProgramRecord)
    assert isinstance(record, _ProgramRecord)
    program = Program(
        accelerator,
        record.arena_bytes,
        record.fast_bytes,
        sections[CONSTANTS],
        tuple(_tensor(tensor, sections[NAMES]) for tensor in record.inputs),
        tuple(_tensor(tensor, sections[NAMES]) for tensor in record.outputs),
        tuple(map(_step, record.steps)),
        tuple(StateSlot(s.input, s.output, _buffer(s.initial)) for s in record.states),
    )
    _check_bounds(program)
    check_control(program.steps, range(len(program.steps)))
    for state in program.states:
        _check_state(program, state)
    return _with_streamed_input(program)


def _with_streamed_input(program: Program) -> Program:
    """Its record describes the rolling buffer. The steps that fill that give the whole shape."""
    steps = [
        (x.primitive, x.outputs[0].type)
        for x in program.steps
        if isinstance(x, CpuStep) and isinstance(x.primitive, Rows)
    ]
    if not steps:
        return program
    (first, _), inputs = steps[0], list(program.inputs)
    require(first.input in program.given, "it asks for the rows of a missing input")
    held = inputs[first.input].type
    alike = all((x.input, x.shape, type.dtype) == (first.input, first.shape, held.dtype) for x, type in steps)
    require(
        alike and held.rank == 3 and held.shape[1:] == first.shape[-2:], "its rows are not those of one input"
    )
    inputs[first.input] = replace(inputs[first.input], type=held.reshaped(first.shape), rows=held.shape[0])
    return replace(program, inputs=tuple(inputs))


def _whole(words: Iterator[int], kind: type) -> object:
    value = from_words(words, kind)
    require(not list(islice(words, 1)), "a record is longer than its fields")
    return value


def _buffer_record(buffer: Buffer) -> _BufferRecord:
    return _BufferRecord(buffer.region, buffer.offset, buffer.type.dtype, buffer.type.shape)


def _buffer(record: _BufferRecord) -> Buffer:
    require(min(record.shape, default=0) >= 0, "a buffer has a negative size")
    return Buffer(record.region, record.offset, TensorType(record.dtype, record.shape))


def _tensor(record: _TensorRecord, names: bytes) -> DeviceTensor:
    def name_at(start: int) -> str:
        return names[start : names.index(0, start)].decode()

    start, offset, size = record.slot
    tiles = None if record.tiling == "none" else Tiles(record.tiling, record.channels)
    slot = Slot(name_at(start), offset, size) if size else None
    quant = Quant.of(record.scale, record.zero_point) if record.scale else None
    buffer = _buffer(record.buffer)
    type = TensorType(buffer.type.dtype, buffer.type.shape, quant)
    return DeviceTensor(name_at(record.name_offset), buffer.offset, type, record.transposed, tiles, slot)


def _step_record(step: Step) -> _StepRecord:
    if isinstance(step, NpuStep):
        code, inputs = _NPU_CODE, (step.payload, step.constants, *step.inputs)
        attributes = [step.base] if step.base else []
    else:
        code, inputs = step.primitive.code, step.inputs
        attributes = to_words(step.primitive, type(step.primitive))
    return _StepRecord(
        code, tuple(map(_buffer_record, inputs)), tuple(map(_buffer_record, step.outputs)), tuple(attributes)
    )


def _step(record: _StepRecord) -> Step:
    inputs, outputs = tuple(map(_buffer, record.inputs)), tuple(map(_buffer, record.outputs))
    if record.code == _NPU_CODE:
        payload, constants, *_ = inputs
        for buffer in (payload, constants):
            usable = buffer.region is Region.CONSTANTS and buffer.offset % ALIGNMENT == 0
            require(usable, "a command stream is not among the aligned constants")
        require(len(record.attributes) <= 1, "a call of the NPU has several attributes")
        return NpuStep(payload, constants, inputs[2:], outputs, *record.attributes)
    require(record.code in _BY_CODE, f"there is no primitive number {record.code}")
    kind = _BY_CODE[record.code]
    primitive = _whole(iter(record.attributes), kind)
    assert isinstance(primitive, kind)
    step = CpuStep(primitive, inputs, outputs)
    if control_of(step):
        return step
    types = [x.type for x in step.operands]
    if isinstance(primitive, MultiResult):
        fits = primitive.result_types(types) == tuple(x.type for x in outputs)
        require(fits, f"the outputs of {kind.name} do not suit its inputs")
    else:
        require(len(outputs) == 1 + isinstance(primitive, Packed), f"{kind.name} has {len(outputs)} outputs")
        primitive.check(types, outputs[0].type)
    return step


def _check_state(program: Program, state: StateSlot) -> None:
    inside = 0 <= state.input < len(program.inputs) and 0 <= state.output < len(program.outputs)
    require(inside, "a state names a missing input or output")
    buffer, initial = program.inputs[state.input].buffer, state.initial
    require(buffer == program.outputs[state.output].buffer, "a state comes back in another place")
    fits = initial.type.dtype is buffer.type.dtype and initial.type.size in (1, buffer.type.size)
    require(fits and initial.region is Region.CONSTANTS, "a state has a misshapen start")


def _check_bounds(program: Program) -> None:
    sizes = [len(program.constants), program.arena_bytes, program.fast_bytes]
    require(min(sizes) >= 0, "a memory has a negative size")
    buffers = [tensor.buffer for tensor in (*program.inputs, *program.outputs)]
    buffers += [state.initial for state in program.states]
    for x in (*program.inputs, *program.outputs):
        if slot := x.slot:
            require(0 <= slot.offset <= slot.buffer_bytes - x.type.bytes, f"'{x.name}' is outside its buffer")
            whole = TensorType(DType.UINT8, (slot.buffer_bytes,))
            buffers.append(Buffer(Region.ARENA, x.offset - slot.offset, whole))
    for step in program.steps:
        require(all(x.region is Region.ARENA for x in step.outputs), "a step writes outside the arena")
        buffers += [*step.inputs, *step.outputs]
        if isinstance(step, NpuStep):
            buffers += [step.payload, step.constants]
            fits = 0 <= step.base <= program.arena_bytes and step.base % ALIGNMENT == 0
            require(fits, "a command stream's memory is not an aligned part of the arena")
    for buffer in buffers:
        inside = buffer.offset >= 0 and buffer.end <= sizes[buffer.region]
        require(inside, f"bytes {buffer.offset} to {buffer.end} lie outside the {buffer.region.name.lower()}")
