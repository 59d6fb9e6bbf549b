"""Writes an ExecuTorch program whose one instruction hands a command stream to the Ethos-U delegate.

The slots are those of ExecuTorch's program.fbs, and the blocks those that its delegate reads since 1.0.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from itertools import accumulate, takewhile

import flatbuffers
import numpy as np

from npuc.artifact import Artifact, Buffer, CpuStep, NpuStep, Program, Region, Step, aligned
from npuc.artifact.program import ALIGNMENT
from npuc.errors import InputError
from npuc.ir import DType, TensorType
from npuc.primitives import Copy, shapes
from npuc.primitives.indexed import CheckIndices, unchecked_warning

_SCALAR_TYPES = {DType.UINT8: 0, DType.INT8: 1, DType.INT16: 2, DType.INT32: 3, DType.BOOL: 11}
# Tags of unions.
_TENSOR, _DELEGATE_CALL = 5, 2
# The first memory is never used.
_PLANNED_MEMORY = 1
_DELEGATE_RANK = 6


def write_pte(artifact: Artifact) -> bytes:
    program = artifact.program
    inputs, outputs = [x.buffer for x in program.inputs], _results(program)
    step = _only_npu_step(artifact)
    for tensor in (*program.inputs, *program.outputs):
        if tensor.type.dtype not in _SCALAR_TYPES:
            raise InputError(
                f"ExecuTorch's Ethos-U delegate takes integers of up to 32 bits, but '{tensor.name}' is "
                f"{tensor.type.dtype.value}. Cut it off the model, or use --format c."
            )
    blocks = {
        "vela_bin_stream": b"",
        "cmd_data": program.constant(step.payload),
        "weight_data": program.constant(step.constants),
        "scratch_size": struct.pack("<I", program.arena_bytes),
        "inputs": _ports(inputs),
        "outputs": _ports(outputs),
        "vela_end_stream": b"",
    }
    data = b"".join(
        struct.pack(f"<16sI12x{aligned(len(x))}s", name.encode(), len(x), x) for name, x in blocks.items()
    )
    return _program([x.type for x in inputs], [x.type for x in outputs], data)


def about_pte(artifact: Artifact) -> Iterator[str]:
    """What the firmware has to know, and the file cannot tell it."""
    program = artifact.program
    if program.fast_bytes:
        yield (
            f"The firmware has to point ethosu_fast_scratch at {program.fast_bytes:,} bytes of SRAM, and set "
            "ethosu_fast_scratch_size. ExecuTorch does not check that."
        )
    for state in program.states:
        start = np.frombuffer(program.constant(state.initial), state.initial.type.dtype.numpy)
        first = f"all {start[0]}" if len(set(start.tolist())) == 1 else "the model's initial value"
        yield (
            f"ExecuTorch keeps no state between calls. Give input {state.input} "
            f"('{program.inputs[state.input].name}') {first} at first, and then output {state.output}."
        )
    checked = [step.inputs[0] for step in _checks(program)]
    if names := [f"'{x.name}'" for x in program.inputs if x.buffer in checked]:
        yield unchecked_warning("ExecuTorch", names)
    if names := [f"'{x.name}'" for x in program.inputs if x.type.dtype is DType.UINT8]:
        yield f"The delegate of ExecuTorch 1.0 refuses a uint8 input such as {names[0]}. Use a later release."


def _only_npu_step(artifact: Artifact) -> NpuStep:
    program = artifact.program
    first = len(_checks(program))
    steps = program.steps[first : len(program.steps) - len(_last_copies(program))]
    if len(steps) == 1 and isinstance(steps[0], NpuStep):
        return steps[0]
    if not any(isinstance(step, NpuStep) for step in steps):
        raise InputError(
            f"A .pte file needs NPU code, and this artifact for {program.accelerator} has none. "
            "Compile for a target with an NPU, or use --format c."
        )
    labels = {node.name: node.label for node in artifact.graph.nodes}
    owners = zip(steps, artifact.build.step_owners[first:], strict=False)
    lines = [
        f"  '{labels.get(owner, owner)}': {artifact.build.on_cpu.get(owner, 'it moves data for the NPU')}"
        for step, owner in owners
        if not isinstance(step, NpuStep)
    ]
    raise InputError(
        "\n".join(["A .pte file holds one command stream, but these run on the CPU:", *dict.fromkeys(lines)])
        + "\nExecuTorch's kernels would give other results. Leave them out, with 'cut' or from 'stages', "
        "or use --format c."
    )


def _checks(program: Program) -> list[Step]:
    """The steps at the start that only check indices."""
    return list(
        takewhile(lambda x: isinstance(x, CpuStep) and isinstance(x.primitive, CheckIndices), program.steps)
    )


def _last_copies(program: Program) -> list[CpuStep]:
    """The steps at the end that only move a result, as for a state. The delegate copies results anyway."""
    copies: list[CpuStep] = []
    for step in reversed(program.steps):
        if not (isinstance(step, CpuStep) and _is_plain_copy(step)):
            break
        copies.insert(0, step)
    return copies


def _is_plain_copy(step: CpuStep) -> bool:
    if not isinstance(step.primitive, Copy):
        return False
    (source,), shape = step.inputs, step.outputs[0].type.shape
    is_whole = step.primitive == Copy(shape, shapes.dense_strides(shape))
    return is_whole and source.region is Region.ARENA and source.type.size == math.prod(shape)


def _results(program: Program) -> list[Buffer]:
    """Where each output lies when the NPU has finished."""
    results = [x.buffer for x in program.outputs]
    for copy in reversed(_last_copies(program)):
        source, target = copy.inputs[0], copy.outputs[0]
        results = [
            Buffer(x.region, source.offset + x.offset - target.offset, x.type)
            if target.offset <= x.offset < target.end
            else x
            for x in results
        ]
    return results


def _ports(buffers: Sequence[Buffer]) -> bytes:
    words = [len(buffers)]
    for buffer in buffers:
        shape = (1,) * _DELEGATE_RANK + buffer.type.shape
        inner = shape[1 - _DELEGATE_RANK :]
        outer = math.prod(shape[: 1 - _DELEGATE_RANK])
        words += [outer, *inner, buffer.type.dtype.size, buffer.offset, buffer.region]
    return np.array(words, "<i4").tobytes()


class _Builder(flatbuffers.Builder):  # type: ignore[misc]
    def table(self, children: dict[int, int], numbers: dict[int, np.integer] | None = None) -> int:
        """Both by slot."""
        numbers = numbers or {}
        self.StartObject(max([*children, *numbers], default=-1) + 1)
        for slot, child in children.items():
            self.PrependUOffsetTRelativeSlot(slot, child, 0)
        for slot, number in numbers.items():
            prepend = self.PrependUint8Slot if number.itemsize == 1 else self.PrependUint32Slot
            prepend(slot, int(number), 0)
        return int(self.EndObject())

    def tables(self, *children: int) -> int:
        self.StartVector(4, len(children), 4)
        for child in reversed(children):
            self.PrependUOffsetTRelative(child)
        return int(self.EndVector())

    def numbers(self, values: Sequence[int], dtype: str = "<i4") -> int:
        return int(self.CreateNumpyVector(np.array(values, dtype)))

    def aligned_bytes(self, content: bytes) -> int:
        self.Prep(ALIGNMENT, len(content))
        return int(self.CreateByteVector(content))


def _program(inputs: Sequence[TensorType], outputs: Sequence[TensorType], data: bytes) -> bytes:
    b, types = _Builder(len(data)), [*inputs, *outputs]
    inline_data = b.table({0: b.aligned_bytes(data)})
    *offsets, planned_bytes = accumulate((aligned(x.bytes) for x in types), initial=0)
    values = b.tables(*(_value(b, x, offset) for x, offset in zip(types, offsets, strict=True)))
    given, results = b.numbers(range(len(inputs))), b.numbers(range(len(inputs), len(types)))
    call = b.table({1: b.table({1: b.numbers(range(len(types)))})}, {0: np.uint8(_DELEGATE_CALL)})
    chain = b.table({0: given, 1: results, 2: b.tables(call)})
    # An empty reference is to the first inline data.
    delegate = b.table({0: b.CreateString("EthosUBackend"), 1: b.table({}), 2: b.tables()})
    plan = {
        0: b.CreateString("forward"),
        2: values,
        3: given,
        4: results,
        5: b.tables(chain),
        6: b.tables(),
        7: b.tables(delegate),
        8: b.numbers([0, planned_bytes], "<i8"),
    }
    # The loader refuses a program without a segment of constants, even an empty one.
    constants = b.table({1: b.numbers([0], "<u8")})
    b.Finish(b.table({1: b.tables(b.table(plan)), 3: b.tables(inline_data), 5: constants}), b"ET12")
    return bytes(b.Output())


def _value(b: _Builder, type: TensorType, offset: int) -> int:
    allocation = b.table({}, {0: np.uint32(_PLANNED_MEMORY), 1: np.uint32(offset)})
    fields = {2: b.numbers(type.shape), 3: b.numbers(range(type.rank), "u1"), 6: allocation}
    tensor = b.table(fields, {0: np.uint8(_SCALAR_TYPES[type.dtype])})
    return b.table({1: tensor}, {0: np.uint8(_TENSOR)})
