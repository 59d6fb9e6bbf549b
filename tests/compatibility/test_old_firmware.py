"""Firmware in the field, with the runtime of release 1.0, is sent an artifact of today."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import npuc
from npuc.artifact import load_artifact
from npuc.runtime.sources import NPU_KERNEL, kernels_of
from tests import qemu
from tests.conftest import ROOT
from tests.execution.test_control_flow import early_exit, sided
from tests.firmware.projects import compile_onnx, run_with_npu
from tests.firmware.test_builds import sandwich, smoother
from tests.runtime.harness import STATUS
from tests.text_models import Compiled

# These need the repository's history, as the install from git does.
pytestmark = pytest.mark.packaging

RELEASE = "b14f4fe6577f32fd06dc1d1a452740841f91d240"
MAIN = Path(__file__).with_name("old_firmware.c")
# Its own stand-in. Today's also plays a driver with a fast memory, for which that runtime is wrong.
DRIVER = "tests/firmware/driver"
# That release picks the files and numbers the kernels itself.
_ITS_RUNTIME = """
import json, sys
import npuc
from npuc.runtime.sources import runtime_sources
assert npuc.__version__ == "1.0.0"
print(json.dumps(runtime_sources(sys.argv[1], sys.argv[2:]).files))
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    qemu.call("git", "archive", "--output", folder / "npuc.tar", RELEASE, "npuc", DRIVER, cwd=ROOT)
    shutil.unpack_archive(folder / "npuc.tar", folder, filter="data")
    return folder


def run_update(release, path, kernels=None):
    """The old firmware's status, its outputs for the artifact's examples, and its calls of the NPU."""
    qemu.require("cc")
    folder, artifact = path.parent, load_artifact(path)
    program, runtime = artifact.program, folder / "runtime"
    kernels = kernels or kernels_of(program)
    command = [sys.executable, "-c", _ITS_RUNTIME, program.accelerator, *kernels]
    for name, text in json.loads(subprocess.check_output(command, cwd=release)).items():
        (runtime / name).parent.mkdir(parents=True, exist_ok=True)
        (runtime / name).write_text(text)
    shutil.copy(path, folder / "update.npu")
    (folder / "inputs.bin").write_bytes(b"".join(x for call in artifact.examples for x in call.inputs))
    units = [MAIN, *runtime.rglob("*.c"), *[release / DRIVER / "driver.c"] * (NPU_KERNEL in kernels)]
    macros = {"FOLDER": f'"{folder}"', "ARENA_BYTES": program.arena_bytes, "FAST_BYTES": program.fast_bytes}
    flags = [
        f"-I{runtime}",
        f"-I{release}/npuc/runtime/c/host",
        *(f"-D{key}={value}" for key, value in macros.items()),
    ]
    qemu.call("cc", "-std=c11", *flags, *units, "-lm", "-o", folder / "firmware")
    return run_with_npu(folder / "firmware")


def assert_passes(release, path, has_npu):
    expected = b"".join(x for call in load_artifact(path).examples for x in call.outputs)
    status, printed, calls = run_update(release, path)
    assert expected and (status, printed, calls > 0) == (STATUS["OK"], expected.hex(), has_npu)


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u65-256", "ethos-u85-256", "cortex-m55"])
def test_it_runs_the_sample(release, samples, tmp_path, target):
    npuc.compile(samples / "digits.tflite", target=target, output=tmp_path / "net.npu")
    assert_passes(release, tmp_path / "net.npu", target != "cortex-m55")


@pytest.mark.parametrize(("make", "options"), [(sandwich, {}), (smoother, {"state": {"next": "memory"}})])
def test_it_runs_steps_on_both_units_and_keeps_state(release, tmp_path, make, options):
    assert_passes(release, compile_onnx(make(), tmp_path, "ethos-u55-128", **options), True)


def test_it_refuses_control_flow_by_its_version(release, tmp_path):
    artifact = Compiled(early_exit(tmp_path), {"x": sided()}).path
    assert run_update(release, artifact, [NPU_KERNEL]) == (STATUS["VERSION"], "", 0)
