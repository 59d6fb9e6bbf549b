import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from string import Template
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml

from tests.conftest import ROOT


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
@pytest.mark.slow
def test_the_cmake_rule_rebuilds_when_the_data_changes(generator, samples, tmp_path):
    inputs, build = tmp_path / "my samples", tmp_path / "build"
    inputs.mkdir()
    shutil.copy(samples / "digits.onnx", inputs)
    arrays = dict(np.load(samples / "calib.npz"))
    np.savez(inputs / "calib.npz", **{name: values[:20] for name, values in arrays.items()})
    settings = [f"-DSAMPLES={inputs}", f"-DNPUC_EXECUTABLE={Path(sys.executable).with_name('npuc')}"]
    run("cmake", "-G", generator, "-S", ROOT / "examples/cmake", "-B", build, *settings)

    assert "Compiling the model" in run("cmake", "--build", build)
    run(build / "app")
    before = (build / "app").read_bytes()
    (inputs / "notes.txt").touch()
    idle = run("cmake", "--build", build)
    assert "the model" not in idle and "Building" not in idle

    np.savez(inputs / "calib.npz", **{name: values[20:40] for name, values in arrays.items()})
    assert "Compiling the model" in run("cmake", "--build", build)
    run(build / "app")
    assert (build / "app").read_bytes() != before
    assert "Building" not in run("cmake", "--build", build)


@pytest.mark.slow
def test_the_workflow_runs(npuc_cli):
    workflow = yaml.safe_load((ROOT / "examples/github-actions/workflow.yml").read_text())
    assert (ROOT / workflow["env"]["NPUC_SOURCE"] / "pyproject.toml").exists()
    variables, done = {"CONFIG": ROOT / workflow["env"]["CONFIG"], "GITHUB_STEP_SUMMARY": "s.md"}, [None]
    for name, job in workflow["jobs"].items():
        assert job["runs-on"] and job.get("needs") in done
        assert all(("run" in step) != ("uses" in step) for step in job["steps"])
        shards = job["strategy"]["matrix"]["shard"] if "strategy" in job else [None]
        commands = [step["run"] for step in job["steps"] if step.get("run", "").startswith("npuc ")]
        for shard in shards:
            for command in commands:
                line = command.replace("${{ matrix.shard }}", str(shard))
                line = line.replace("${{ strategy.job-total }}", str(len(shards)))
                words = shlex.split(Template(line).substitute(variables))
                npuc_cli(*words[1:], "--set", "quantize.refine=off")
        done.append(name)
    assert len(ElementTree.parse("build/junit.xml").getroot()) == len(list(Path("build").glob("*.npu"))) == 3
    assert Path("s.md").read_text().startswith("## digits.onnx: passed")
