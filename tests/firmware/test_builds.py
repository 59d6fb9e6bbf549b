"""Exported folders build through their own CMake file, and pass their self-test."""

import re
import subprocess

import numpy as np
import pytest
from onnx.helper import make_node

import npuc
from npuc.artifact import CpuStep, load_artifact
from tests import qemu
from tests.corpus.models import TINY, compile_model
from tests.firmware.projects import WITH_DRIVER, cmake, compile_onnx, export, run_with_npu, runtime_size
from tests.formats.onnx.models import model

PASSED = "self-test passed"


def weights(**shapes):
    random = np.random.default_rng(1)
    return {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def smoother():
    nodes = [
        make_node("MatMul", ["x", "W"], ["fresh"]),
        make_node("Mul", ["memory", "decay"], ["old"]),
        make_node("Add", ["old", "fresh"], ["next"]),
        make_node("MatMul", ["next", "V"], ["y"]),
    ]
    constants = weights(W=(8, 16), V=(16, 4)) | {"decay": np.float32(0.75)}
    return model(nodes, {"x": (1, 8), "memory": (1, 16)}, constants, ("y", "next"))


def sandwich():
    """The NPU has no power, which goes to the C library. The output z does not depend on it."""
    nodes = [
        make_node("MatMul", ["x", "W"], ["z"]),
        make_node("Sigmoid", ["z"], ["base"]),
        make_node("MatMul", ["x", "U"], ["exponent"]),
        make_node("Pow", ["base", "exponent"], ["power"]),
        make_node("MatMul", ["power", "V"], ["scores"]),
        make_node("Softmax", ["scores"], ["y"]),
    ]
    return model(nodes, {"x": (1, 8)}, weights(W=(8, 16), U=(8, 16), V=(16, 4)), ("y", "z"))


def sample_for(target, samples, folder):
    npuc.compile(
        samples / "digits.onnx",
        data=samples / "calib.npz",
        precision="int8",
        target=target,
        output=folder / "digits.npu",
    )
    return folder / "digits.npu"


def tolerances(folder):
    rows = re.findall(r"\{output_0_\d+, sizeof \w+, (\S+)f\}", next(folder.glob("*_self_test.c")).read_text())
    return list(map(float, rows))


def test_on_the_host_and_one_wrong_bit_fails(samples, tmp_path):
    artifact = sample_for("cpu", samples, tmp_path)
    build = cmake(folder := export(artifact, tmp_path / "a folder"))
    assert PASSED in qemu.call("ctest", "-V", cwd=build)
    assert tolerances(folder) == [0]

    tensor = load_artifact(artifact).program.inputs[0].type
    np.save(tmp_path / "zero.npy", np.full(tensor.shape, tensor.zero_point, np.int8))
    (expected,) = npuc.run(artifact, tmp_path / "zero.npy", raw=True).values()
    shown = np.array(qemu.call(build / "example").rpartition(":")[2].split(), float)
    assert (load_artifact(artifact).program.outputs[0].type.quantize(shown) == expected.ravel()).all()

    test = folder / "digits_self_test.c"
    test.write_text(re.sub(r"(output_0_0\[\] = \{\s+)", r"\g<1>1 ^ ", test.read_text()))
    failed = subprocess.run([cmake(folder) / "self_test"], capture_output=True, text=True)
    assert (failed.returncode, failed.stdout) == (1, "digits: FAILED with 1 wrong values\n")


@pytest.mark.parametrize(
    ("core", "board"),
    [
        ("m4", "mps2-an386"),
        ("m7", "mps2-an500"),
        ("m33", "mps2-an505"),
        ("m55", "mps3-an547"),
        ("m85", "mps3-an547"),
    ],
)
@pytest.mark.slow
def test_on_an_emulated_cortex_m(samples, tmp_path, core, board):
    npuc.compile(samples / "digits.tflite", target=f"cortex-{core}", output=tmp_path / "digits.npu")
    folder = export(tmp_path / "digits.npu", tmp_path / "c")
    said = qemu.call("ctest", "-V", cwd=cmake(folder, board=folder / "qemu", optimized=True))
    assert PASSED in said and f'"{board}"' in said


@pytest.mark.corpus
@pytest.mark.parametrize("name", TINY)
def test_tiny_models_on_an_emulated_cortex_m55(corpus, name, tmp_path):
    compile_model(corpus, name, "model_int8.tflite", tmp_path / "net.npu", target="cortex-m55", data=None)
    folder = export(tmp_path / "net.npu", tmp_path / "c")
    assert PASSED in qemu.run(cmake(folder, board=folder / "qemu", optimized=True) / "self_test")


def test_the_emulated_board_counts_instructions_and_passes_on_the_status(tmp_path):
    qemu.require(qemu.GCC, qemu.QEMU)
    (source := tmp_path / "count.c").write_text(
        '#include <stdio.h>\n#include "board.h"\nint main(void) { uint32_t n = 10000000;'
        'uint64_t start = board_instructions(); __asm__ volatile("1: subs %0, #1; bne 1b" : "+r"(n) :: "cc");'
        'printf("%lu\\n", (unsigned long)(board_instructions() - start) / 1000); return 3; }\n'
    )
    with pytest.raises(AssertionError, match="exited with 3:\n20000\n"):
        qemu.run(qemu.build([source], tmp_path / "count.elf"))


def test_an_npu_build_passes_unless_the_npu_does_nothing(digits, tmp_path):
    program = cmake(export(digits, tmp_path / "c"), WITH_DRIVER) / "self_test"
    assert run_with_npu(program) == (0, f"digits: {PASSED}\n", 1)
    assert run_with_npu(program, broken=True)[0] == 1


def test_a_driver_for_several_npus_may_reserve_none(digits, tmp_path):
    build = cmake(export(digits, tmp_path / "c"), WITH_DRIVER, "-DCMAKE_C_FLAGS=-DETHOSU_MULTI_VARIANT")
    assert run_with_npu(build / "self_test") == (0, f"digits: {PASSED}\n", 1)


def test_no_variable_shares_a_cache_line_with_the_arena(tmp_path):
    artifact = compile_onnx(smoother(), tmp_path, "ethos-u55-128", state={"next": "memory"})
    assert load_artifact(artifact).program.arena_bytes % 256
    build = cmake(export(artifact, tmp_path / "c"), WITH_DRIVER, "-DCMAKE_C_FLAGS=-DNPUC_CACHE_LINE=256")
    for program in ("example", "self_test"):
        (row,) = re.findall(r"(\w+) (\w+) b arena\n", qemu.call("nm", "-S", build / program))
        assert [int(number, 16) % 256 for number in row] == [0, 0]


def test_the_runtime_of_an_all_npu_model_is_under_4_kib(digits, tmp_path):
    qemu.require(qemu.GCC)
    code, variables = runtime_size(export(digits, tmp_path / "c"))
    assert code < 4096 and variables == 0


def test_cpu_steps_between_npu_steps_with_a_fast_scratch(tmp_path):
    artifact = compile_onnx(sandwich(), tmp_path, "ethos-u65-256")
    program = load_artifact(artifact).program
    assert program.fast_bytes
    assert re.fullmatch("NC+N", "".join("C" if isinstance(x, CpuStep) else "N" for x in program.steps))
    folder = export(artifact, tmp_path / "c")
    assert tolerances(folder) == [2, 0]
    assert run_with_npu(cmake(folder, WITH_DRIVER) / "self_test") == (0, f"net: {PASSED}\n", 2)
    assert (cmake(folder, WITH_DRIVER, board=qemu.BOARD) / "self_test").read_bytes()[18] == 40  # EM_ARM


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u85-256"])
def test_state_is_carried_and_then_reset(target, tmp_path):
    artifact = compile_onnx(smoother(), tmp_path, target, state={"next": "memory"})
    program = cmake(export(artifact, tmp_path / "c"), WITH_DRIVER) / "self_test"
    assert run_with_npu(program) == (0, f"net: {PASSED}\n", 3 + 1)


BOTH = """
#include <string.h>
#include "net_model.h"
#include "net_2_model.h"
static uint8_t arena[NET_ARENA_BYTES + NET_2_ARENA_BYTES] NPUC_ALIGNED;
int main(void)
{
    npuc_memory memory = {arena, sizeof arena, NULL, 0};
    npuc_model model;
    npuc_tensor y;
    if (npuc_load(&model, net_artifact, sizeof net_artifact, &memory) || net_self_test(&model)) return 1;
    if (npuc_load(&model, net_2_artifact, sizeof net_2_artifact, &memory) ||
        net_2_self_test(&model)) return 2;
    if (npuc_output(&model, NET_2_OUTPUT_A_B_1_INDEX, &y) ||
        strcmp(y.name, NET_2_OUTPUT_A_B_1_NAME)) return 3;
    if (y.scale != NET_2_OUTPUT_A_B_1_SCALE || y.zero_point != NET_2_OUTPUT_A_B_1_ZERO_POINT) return 4;
    return y.data != arena + NET_2_OUTPUT_A_B_1_OFFSET || y.bytes != NET_2_OUTPUT_A_B_1_BYTES;
}
"""


@pytest.mark.slow
def test_two_models_with_awkward_names_share_one_firmware(tmp_path):
    first = compile_onnx(smoother(), tmp_path, "cpu", state={"next": "memory"})
    export(first, tmp_path / "first")
    export(first, tmp_path / "all", all_kernels=True)
    names = ("a.b", 'a*/"\\\n??/é@b')
    nodes = [make_node("Tanh", ["名"], names[:1]), make_node("Softmax", ["名"], names[1:])]
    second = compile_onnx(model(nodes, {"名": (1, 8)}, outputs=names), tmp_path, "cpu", batch=2)
    export(second.rename(tmp_path / "2.npu"), tmp_path / "second")
    (tmp_path / "both.c").write_text(BOTH)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.15)\nproject(both C)\nadd_subdirectory(${FIRST})\n"
        "add_subdirectory(second)\nadd_executable(both both.c)\n"
        "target_link_libraries(both net_model net_2_model)\n"
    )
    with pytest.raises(AssertionError, match="--all-kernels"):
        cmake(tmp_path, "-DFIRST=first")
    qemu.call(cmake(tmp_path, "-DFIRST=all") / "both")
