"""The loaders vet branches, loops and checks of indices, and no loop hangs."""

import struct
from dataclasses import replace

import numpy as np
import pytest

from npuc.artifact import CpuStep, DeviceTensor, Program
from npuc.artifact.control import control_of
from npuc.artifact.encoding import decode_program, encode_program
from npuc.ir import DType, IllFormed, TensorType
from npuc.limits import MAX_NESTING, MAX_STEPS
from npuc.primitives.control import Branch, Loop
from npuc.primitives.indexed import CheckIndices
from npuc.runtime.library import HOST
from tests.runtime.control_programs import CALLS, nested_program
from tests.runtime.harness import Job


def changed(program, kind, **fields):
    """With the first step of this kind changed."""
    index, step = next((i, x) for i, x in enumerate(program.steps) if isinstance(control_of(x), kind))
    own = {name: fields.pop(name) for name in ("inputs", "outputs") if name in fields}
    step = replace(step, primitive=replace(step.primitive, **fields), **own)
    return replace(program, steps=(*program.steps[:index], step, *program.steps[index + 1 :]))


def within_loops(program, count, limit):
    counter = next(x.outputs for x in program.steps if isinstance(control_of(x), Loop))
    for _ in range(count):
        program = replace(
            program, steps=(CpuStep(Loop(len(program.steps), limit, True), (), counter), *program.steps)
        )
    return program


def test_the_harness_takes_each_way(harness):
    answers = harness.run([Job.of(nested_program(), call) for call in CALLS])
    assert [x.invoked for x in answers] == ["OK", "OK", "OK", "LOOP"]


def test_both_loaders_refuse_steps_that_do_not_nest_or_end(harness):
    program = nested_program()
    data = program.inputs[0].buffer
    loop, branch = (index for index, step in enumerate(program.steps) if control_of(step))
    bad = [
        *(changed(program, Branch, then=n) for n in (-1, len(program.steps), 2**31 - 1)),
        *(changed(program, Branch, otherwise=n) for n in (-1, 2**31 - 1)),
        *(changed(program, Loop, steps=n) for n in (-1, branch - loop, len(program.steps))),
        *(changed(program, Loop, limit=n) for n in (0, MAX_STEPS + 1)),
        changed(program, Branch, inputs=()),
        changed(program, Branch, inputs=(data,)),
        changed(program, Loop, inputs=(data,)),
        changed(program, Loop, outputs=()),
        within_loops(program, 2, MAX_STEPS),
        within_loops(program, MAX_NESTING - 1, 1),
    ]
    good = [program, within_loops(program, MAX_NESTING - 2, 1)]
    loaded = [x.loaded for x in harness.run([Job.of(each, CALLS[0]) for each in (*good, *bad)])]
    assert loaded == ["OK"] * len(good) + ["MALFORMED"] * len(bad)
    for each in good:
        assert decode_program(HOST, encode_program(each)) == each
    for each in bad:
        with pytest.raises(IllFormed):
            decode_program(HOST, encode_program(each))


def test_only_a_program_with_such_steps_takes_version_2(digits):
    assert struct.unpack_from("<H", digits.read_bytes(), 8) == (1,)


def test_both_loaders_refuse_a_check_whose_bounds_do_not_fit(harness):
    def checking(lows, highs, dtype=DType.INT32):
        x = DeviceTensor("x", 0, TensorType(dtype, (3,)))
        return Program(HOST, 16, 0, b"", (x,), (x,), (CpuStep(CheckIndices(lows, highs), (x.buffer,), ()),))

    good = [checking((0,), (7,)), checking((0, 0, 0), (7, 7, 6))]
    bad = [
        checking((), ()),
        checking((0, 0), (7, 7)),
        checking((0,), (7, 7, 7)),
        checking((0,), (7,), DType.INT8),
    ]
    answers = harness.run(
        [Job.of(x, [np.array([0, 7, 7], x.inputs[0].type.dtype.numpy)]) for x in good + bad]
    )
    assert [x.loaded for x in answers] == ["OK"] * len(good) + ["MALFORMED"] * len(bad)
    assert [x.invoked for x in answers[:2]] == ["OK", "INDEX"]
    for each in bad:
        with pytest.raises(IllFormed):
            decode_program(HOST, encode_program(each))
