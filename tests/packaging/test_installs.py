"""npuc as it is installed, run from outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from contextlib import contextmanager

import pytest

import npuc
from tests.conftest import ROOT

pytestmark = pytest.mark.packaging

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DEPENDENCIES = PROJECT["dependencies"]
EXTRAS = [x for name in ("detection", "gpu") for x in PROJECT["optional-dependencies"][name]]
# They outlive a run, so that the next one installs only npuc.
ENVIRONMENTS = ROOT / "build/environments"
QUICK = ("--set", "quantize.refine=off", "--set", "schedule.effort=quick")
CALIBRATED = ("--data", "calib.npz", "--set", "quantize.refine=off")
FROM_IMAGES = ("--data", "images", "--set", "preprocess.scale=1/255")


def call(*command, cwd=None, status=0):
    settings = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=settings, capture_output=True, text=True)
    assert done.returncode == status, f"{command}\n{done.stdout}\n{done.stderr}"
    return done


def uv(*arguments):
    call(sys.executable, "-m", "uv", "--system-certs", *arguments)


def environment(name, *requirements):
    """The interpreter of an environment that holds these packages, what they need, and nothing else."""
    uv("venv", "--allow-existing", "--python", sys.executable, ENVIRONMENTS / name)
    python = ENVIRONMENTS / name / "bin/python"
    uv("pip", "install", "--python", python, "--exact", "--upgrade", "--only-binary", ":all:", *requirements)
    return python


def pip_install(python, what):
    call(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", what)
    return python.with_name("npuc")


def lower_bound(requirement):
    name, bounds = requirement.split(">=")
    return f"{name}=={bounds.split(',')[0]}"


@pytest.fixture(scope="module")
def oldest(tmp_path_factory):
    """The wheel, which is built by way of the source archive, on the oldest packages that it allows."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--python", sys.executable, "--out-dir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    return pip_install(environment("oldest", *map(lower_bound, DEPENDENCIES)), wheel)


@pytest.fixture(scope="module")
def newest():
    """The last commit, on the newest packages."""
    return pip_install(environment("newest", *DEPENDENCIES), f"git+{ROOT.as_uri()}")


@pytest.fixture(params=["oldest", "newest"])
def installed(request):
    return request.getfixturevalue(request.param)


@contextmanager
def with_extras(installed):
    """In the oldest environment, at their lower bounds."""
    python = installed.with_name("python")
    wanted = map(lower_bound, EXTRAS) if installed.is_relative_to(ENVIRONMENTS / "oldest") else EXTRAS
    uv("pip", "install", "--python", python, "--only-binary", ":all:", *wanted)
    try:
        done = call(
            sys.executable, "-m", "pip", "--python", python, "install", "--no-index", "npuc[detection,gpu]"
        )
        assert "does not provide" not in done.stderr
        yield
    finally:
        uv("pip", "uninstall", "--python", python, *(x.partition(">=")[0] for x in EXTRAS))


@pytest.fixture
def folder(samples, tmp_path):
    return shutil.copytree(samples, tmp_path / "samples")


def test_every_file_is_installed(installed):
    (package,) = installed.parent.parent.glob("lib/*/site-packages/npuc")
    listed = call("git", "ls-files", cwd=ROOT / "npuc").stdout.splitlines()
    assert [name for name in listed if not (package / name).is_file()] == []
    (licence,) = package.parent.glob("npuc-*.dist-info/licenses/LICENSE")
    assert "Apache License" in licence.read_text()
    assert call(installed, "--version").stdout.split()[-1] == npuc.__version__


def test_the_sample_goes_from_a_model_to_firmware(installed, folder):
    call(installed, "compile", "digits.onnx", "--data", "calib.npz", "-o", "digits.npu", cwd=folder)
    assert json.loads((folder / "digits.report.json").read_text())["passed"] is True
    assert "<script" in (folder / "digits.report.html").read_text()
    for engine in ("numpy", "c"):
        options = ("--data", "images", "--engine", engine, "-o", f"{engine}.npz")
        call(installed, "run", "digits.npu", *options, cwd=folder)
    assert (folder / "c.npz").read_bytes() == (folder / "numpy.npz").read_bytes()
    for format in ("c", "onnx", "tflite"):
        call(installed, "export", "digits.npu", "--format", format, "-o", format, cwd=folder)
    assert {"CMakeLists.txt", "npuc.h", "digits_model.c"} <= {x.name for x in (folder / "c").rglob("*")}


def test_the_samples_with_sound_and_with_c_need_no_extra(installed, folder):
    call(installed, "compile", "-c", "keywords/npuc.yaml", *QUICK, "-o", "keywords.npu", cwd=folder)
    assert json.loads((folder / "keywords.report.json").read_text())["task"]["top1"]["after"] >= 0.95
    config = shutil.copytree(ROOT / "configs", folder.parent / "configs") / "edges-custom.yaml"
    call(installed, "compile", "-c", config, *QUICK, "-o", "edges.npu", cwd=folder)
    assert json.loads((folder / "edges.report.json").read_text())["passed"] is True


def test_an_extra_is_asked_for_by_name_and_then_serves(installed, folder):
    detector = ("compile", "-c", "shapes/npuc.yaml", *QUICK, "-o", "shapes.npu")
    assert "npuc[detection]" in call(installed, *detector, cwd=folder, status=2).stderr
    assert "npuc[gpu]" in call(installed, *detector, "--engine", "gpu", cwd=folder, status=2).stderr
    with with_extras(installed):
        call(installed, *detector, "--engine", "gpu", cwd=folder)
    assert json.loads((folder / "shapes.report.json").read_text())["task"]["map50"]["after"] > 0.9


@pytest.mark.parametrize(
    ("model", "data", "codegen"),
    [
        ("digits.onnx", CALIBRATED, "vela"),
        ("digits.tflite", FROM_IMAGES, "native"),
        ("digits.tflite", FROM_IMAGES, "vela"),
    ],
)
def test_the_oldest_packages_serve_each_format_and_code_generator(oldest, folder, model, data, codegen):
    call(oldest, "compile", model, *data, "--codegen", codegen, cwd=folder)
    report = json.loads((folder / "build/digits.report.json").read_text())
    assert (report["passed"], report["codegen"], report["cpu_ops"]) == (True, codegen, 0)


def test_every_module_loads_on_the_oldest_packages(oldest, tmp_path):
    script = """
import importlib, pkgutil, npuc
for module in pkgutil.walk_packages(npuc.__path__, "npuc."):
    if module.name != "npuc.__main__":
        importlib.import_module(module.name)
print(*npuc.config_schema()["properties"])
"""
    done = call(oldest.with_name("python"), "-W", "error::UserWarning", "-c", script, cwd=tmp_path)
    assert "eval_data" in done.stdout.split()
