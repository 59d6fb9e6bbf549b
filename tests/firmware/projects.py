"""Builds exported folders as a user would, and plays the NPU for them."""

import struct
import subprocess
from pathlib import Path

import numpy as np

import npuc
from npuc.hardware.families import decode_any, family_of
from npuc.hardware.memory import Memory
from tests import qemu
from tests.formats.onnx import models

DRIVER = Path(__file__).parent / "driver"
WITH_DRIVER = f"-DETHOSU_DRIVER_DIR={DRIVER}"
_DRIVER_HEADER = Path(npuc.__file__).parent / "runtime/c/host"


def export(artifact, folder, **options):
    return npuc.export(artifact, "c", folder, **options)


def compile_onnx(proto, folder, target, **options):
    """On random data."""
    random = np.random.default_rng(0)
    given = [x for x in proto.graph.input if x.name not in options.get("state", {}).values()]
    data = {x.name: random.normal(size=(24, x.type.tensor_type.shape.dim[1].dim_value)) for x in given}
    np.savez(folder / "x.npz", **{name: x.astype(np.float32) for name, x in data.items()})
    options |= {"data": folder / "x.npz", "output": folder / "net.npu", "precision": "int8", "no_gate": True}
    npuc.compile(models.save(proto, folder), target=target, **options)
    return folder / "net.npu"


def cmake(source, *options, board=None, optimized=False):
    """The build folder. With `board`, an export that has qemu/, it is for a Cortex-M55."""
    qemu.require("cmake", "make", *([qemu.GCC, qemu.QEMU] if board else ["cc"]))
    build = source / ("build-m55" if board else "build")
    settings = [f"-DCMAKE_BUILD_TYPE={'Release' if optimized else 'Debug'}", *options]
    settings += [f"-DCMAKE_TOOLCHAIN_FILE={board / 'toolchain.cmake'}"] if board else []
    flags = "CFLAGS=-Wall -Wextra -Werror -pedantic"
    qemu.call("cmake", "-E", "env", flags, "cmake", "-S", source, "-B", build, *settings)
    qemu.call("cmake", "--build", build)
    return build


def run_with_npu(program, broken=False):
    """Its exit status, its output, and how often it called the driver. A `broken` NPU writes nothing."""
    pipe, calls = subprocess.PIPE, 0
    with subprocess.Popen([program], stdin=pipe, stdout=pipe, stderr=pipe) as process:
        while process.stderr.peek(1):
            (_, payload), (_, constants), *writable = (receive(process.stderr) for _ in range(4))
            (arena_at, arena), (fast_at, fast) = writable
            memory = Memory({0: constants, 1: len(arena), 2: len(fast)})
            memory.write(1, 0, arena)
            memory.write(2, 0, fast)
            if not broken:
                stream = decode_any(payload)
                family_of(stream.npu.name).simulator(stream).run(memory)
            # Without a fast scratch, release 1.0 gives the arena twice.
            third = memory.read(1 if fast_at == arena_at else 2, 0, len(fast))
            process.stdin.write(memory.read(1, 0, len(arena)) + third)
            process.stdin.flush()
            calls += 1
        return process.wait(), process.stdout.read().decode(), calls


def receive(stream):
    address, size = struct.unpack("<QQ", stream.read(16))
    assert address % 16 == 0
    return address, stream.read(size)


def runtime_size(folder):
    """The code and constants of an export's runtime on a Cortex-M55, and its variables, in bytes."""
    runtime, linked = folder / "runtime", folder / "runtime.o"
    flags = [*qemu.CORE, *qemu.STRICT, "-Os", f"-I{runtime}", f"-I{_DRIVER_HEADER}"]
    qemu.call(qemu.GCC, *flags, *sorted(runtime.rglob("*.c")), "-r", "-nostdlib", "-lgcc", "-o", linked)
    text, data, bss = map(int, qemu.call("arm-none-eabi-size", linked).splitlines()[1].split()[:3])
    return text, data + bss
