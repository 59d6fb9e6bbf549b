"""Every Helium and DSP path on QEMU equals numpy. An access just outside the arena or the artifact faults."""

from dataclasses import replace

import numpy as np
import pytest

from npuc.backend.cpu.cycles import step_cycles
from npuc.ir import DType, TensorType
from npuc.primitives import (
    Conv,
    Elementwise,
    Load,
    MatMul,
    Pool,
    Reduce,
    Rescale,
    Rounding,
    Scale,
    Store,
    Table,
    Window,
)
from npuc.primitives.packed import Packed
from npuc.targets import load_target
from tests import qemu
from tests.backend.cpu import steps
from tests.backend.cpu.convolutions import convolution, narrow_convolution, program
from tests.board_jobs import Firmware

CPU, DSP = (load_target(name).cpu for name in ("cortex-m55", "cortex-m4"))
KERNELS = [
    "packed_conv",
    "packed_depthwise",
    "nibble_conv",
    "nibble_depthwise",
    "conv",
    "matmul",
    "elementwise",
    "rescale",
    "pool",
    "reduce",
    "table",
]
BYTES, WORDS = Store.whole(DType.INT8), Store.whole(DType.INT16)


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    qemu.require(qemu.GCC, qemu.QEMU)
    return Firmware(tmp_path_factory.mktemp("helium"), "cpu", KERNELS)


@pytest.fixture(scope="module")
def dsp_board(tmp_path_factory):
    """The Cortex-M55's board runs a Cortex-M4's code too, and has the MPU that the fences are written for."""
    qemu.require(qemu.GCC, qemu.QEMU)
    kernels = ["packed_conv", "packed_depthwise", "nibble_conv", "nibble_depthwise", "elementwise"]
    return Firmware(tmp_path_factory.mktemp("dsp"), "cpu", kernels, ["-O2", "-mcpu=cortex-m4"])


@pytest.fixture(params=["helium", "dsp"])
def core(request):
    """A board, and the CPU to pack weights for."""
    name, cpu = ("board", CPU) if request.param == "helium" else ("dsp_board", DSP)
    return request.getfixturevalue(name), cpu


def random_values(rng, x):
    """Half the time, only the two extremes."""
    if rng.random() < 0.5:
        return rng.choice([x.dtype.min, x.dtype.max], x.shape).astype(x.dtype.numpy)
    return rng.integers(x.dtype.min, x.dtype.max + 1, x.shape).astype(x.dtype.numpy)


def check(board, cases):
    """Each case is a primitive, its inputs' types, and perhaps its constants and the CPU to pack them for."""
    rng, jobs = np.random.default_rng(0), []
    for op, types, *rest in cases:
        jobs.append((program(op, types, *rest), [random_values(rng, x) for x in types]))
    results = board.run(jobs)
    for index, ((op, _, *rest), (_, inputs), result) in enumerate(zip(cases, jobs, results, strict=True)):
        expected = op.evaluate([*inputs, *(rest[0] if rest else ())])
        np.testing.assert_array_equal(result.outputs[0], expected, f"case {index}: {op}")
    return [built for built, _ in jobs], results


def int8(*shape):
    return TensorType(DType.INT8, shape)


@pytest.mark.parametrize("depthwise", [False, True])
def test_packed_convolutions(core, depthwise):
    (board, own), cases = core, []
    for seed in range(120):
        conv, shape, constants = convolution(seed, depthwise)
        # A small cache makes many tiles of a small tensor.
        cpu = own.model_copy(update={"cache_bytes": 32768 if seed % 2 else 2048})
        cases.append((conv, [int8(*shape)], constants, cpu))
    programs, _ = check(board, cases)
    assert all(isinstance(built.steps[0].primitive, Packed) for built in programs)


@pytest.mark.parametrize("depthwise", [False, True])
def test_weights_of_four_bits(core, depthwise):
    board, cpu = core
    made = (narrow_convolution(seed, depthwise) for seed in range(60))
    programs, _ = check(
        board, [(conv, [int8(*shape)], constants, cpu, True) for conv, shape, constants in made]
    )
    assert all(built.steps[0].primitive.nibbles for built in programs)


@pytest.mark.parametrize("channels", [1, 5], ids=["dense", "depthwise"])
@pytest.mark.parametrize(("zero_point", "low"), [(0, -128), (0, 0), (-128, -128)])
def test_ties_and_left_shifts(core, channels, zero_point, low):
    (board, cpu), cases = core, []
    for shift in range(27, 37):
        for multiplier in (2**30, 3 * 2**29, 2**31 - 1, 5):
            scales = [np.full(channels, x, np.int32) for x in (3, multiplier, shift)]
            conv = Conv(Window(), 0, Rounding.DOUBLE, Store(DType.INT8, zero_point, low, 127))
            cases.append(
                (conv, [int8(1, 9, 41, channels)], [np.ones((channels, 1, 1, 1), np.int8), *scales], cpu)
            )
    programs, _ = check(board, cases)
    assert all(isinstance(built.steps[0].primitive, Packed) for built in programs)


@pytest.mark.parametrize("make", steps.PLAIN_STEPS, ids=lambda make: make.__name__)
def test_steps_on_bytes(board, make):
    check(board, [make(np.random.default_rng(seed)) for seed in range(200)])


def test_elementwise_steps_with_the_dsp_extension(dsp_board):
    check(dsp_board, [steps.elementwise(np.random.default_rng(seed)) for seed in range(400)])


def test_the_dsp_paths_are_taken(dsp_board):
    """Each limit is on instructions for an input, and is under half of what plain C needs."""
    x = int8(1, 16, 16, 32)
    conv = Conv(Window((3, 3), pads=(1, 1, 1, 1)), 0, Rounding.DOUBLE, BYTES)
    scales = [np.full(32, value, np.int32) for value in (0, 2**30, 38)]
    limits = [
        (2.2 * 9 * 32, (conv, [x], [np.ones((32, 3, 3, 32), np.int8), *scales], DSP)),
        (6.5 * 9, (conv, [x], [np.ones((32, 3, 3, 1), np.int8), *scales], DSP)),
        (65, (Elementwise("add", (Load(1, 20, Scale.of(0.5)),) * 2, Scale.of(2**-20), BYTES), [x, x])),
    ]
    _, results = check(dsp_board, [case for _, case in limits])
    for (limit, (op, *_)), result in zip(limits, results, strict=True):
        assert result.instructions.sum() / x.bytes < limit, op


def test_estimates_are_near_the_counts(core):
    """It fails once a kernel has changed, until benchmarks/_fit_cpu_rates.py has been run."""
    (board, cpu), x = core, int8(1, 14, 18, 40)
    scales = [np.full(40, value, np.int32) for value in (0, 2**30, 38)]
    cases = [
        (
            Conv(window, 0, Rounding.DOUBLE, BYTES),
            [x],
            [np.ones((40, *window.kernel, depth), np.int8), *scales],
            cpu,
        )
        for window, depth in (
            (Window(), 40),
            (Window((3, 3), pads=(1,) * 4), 40),
            (Window((3, 3), (2, 2)), 1),
        )
    ]
    cases.append((Elementwise("add", (Load(1, 20, Scale.of(0.5)),) * 2, Scale.of(2**-20), BYTES), [x, x]))
    for built, result in zip(*check(board, cases), strict=True):
        assert step_cycles(built.steps[0], cpu) == pytest.approx(int(result.instructions.sum()), rel=0.25)


def widened(op, types, rng):
    """The same step from 16 bits, to 16 or 32."""
    types = [TensorType(DType.INT16, x.shape) for x in types]
    if isinstance(op, Pool):
        return replace(op, store=WORDS), types
    op = replace(op, store=Store.whole([DType.INT16, DType.INT32][rng.integers(2)], int(rng.integers(-1, 2))))
    if isinstance(op, Elementwise):
        # 15 is the usual headroom, and 16 is too much for 32 bits.
        headroom = int(rng.integers(15, 17)) if op.loads[0].headroom and op.kind != "mul" else 0
        op = replace(op, loads=tuple(Load(0, headroom, load.scale) for load in op.loads))
    if isinstance(op, MatMul):
        op = replace(op, zero_points=(0, 0))
    scale = Scale.of(2.0 ** rng.uniform(-22, -8)) if isinstance(op, MatMul) else op.scale
    return replace(op, scale=scale.narrowed() if scale.shift >= 16 else scale), types


@pytest.mark.parametrize("make", steps.PLAIN_STEPS, ids=lambda make: make.__name__)
def test_steps_on_16_bits(board, make):
    generators = map(np.random.default_rng, range(100))
    check(board, [widened(*make(rng), rng) for rng in generators])


def test_grouped_and_16_bit_convolutions(board):
    rng, cases = np.random.default_rng(1), []
    for depth in (3, 4, 7, 8, 9, 17, 40):
        for dtype, zero_point, shift in (
            (DType.INT8, -128, 25),
            (DType.UINT8, 255, 25),
            (DType.INT16, 0, 33),
        ):
            conv = Conv(Window((2, 3), (1, 2), (2, 1), (1, 0, 1, 2)), zero_point, Rounding.NATURAL, BYTES)
            scales = [np.full(6, x, np.int32) for x in (-77, 23456, shift)]
            weights = random_values(rng, int8(6, 2, 3, depth))
            cases.append((conv, [TensorType(dtype, (1, 4, 5, 2 * depth))], [weights, *scales]))
    check(board, cases)


def test_tables(board):
    rng = np.random.default_rng(2)
    cases = [
        (Table(), [TensorType(x, (size,))], [rng.permutation(256).astype(y.numpy)])
        for size in (*steps.LENGTHS, 2000)
        for x in (DType.INT8, DType.UINT8)
        for y in (DType.INT8, DType.UINT8, DType.INT16)
    ]
    check(board, cases)


def test_the_vector_paths_are_taken(board):
    """Each limit is on instructions for a product or an input, and is under half of what plain C needs."""
    x, half, small = int8(1, 16, 16, 32), Scale.of(0.5), Scale.of(2**-20)
    conv = Conv(Window((3, 3), pads=(1, 1, 1, 1)), 0, Rounding.DOUBLE, BYTES)
    scales = [np.full(32, value, np.int32) for value in (0, 2**30, 38)]
    limits = [
        (0.5 * 9 * 32, (conv, [x], [np.ones((32, 3, 3, 32), np.int8), *scales], CPU)),
        (3 * 9, (conv, [x], [np.ones((32, 3, 3, 1), np.int8), *scales], CPU)),
        (1.5 * 16, (MatMul((1, 2), small, BYTES), [x, x])),
        (20, (Elementwise("add", (Load(1, 20, half),) * 2, small, BYTES), [x, x])),
        (25, (Elementwise("mul", (Load(1),) * 2, half, BYTES), [x, x])),
        (12, (Rescale(1, half, BYTES), [x])),
        (10, (Pool("max", Window((4, 4), (4, 4)), BYTES), [x])),
        (6, (Reduce("sum", (1, 2), 1, small, BYTES), [x])),
        (2, (Table(), [x], [np.zeros(256, np.int8)])),
    ]
    _, results = check(board, [case for _, case in limits])
    for (limit, (op, *_)), result in zip(limits, results, strict=True):
        assert result.instructions.sum() / x.bytes < limit, op
