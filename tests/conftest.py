import gc
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

import npuc

ROOT = Path(__file__).parent.parent


def pytest_collection_finish():
    """Thousands of collected tests stay alive to the end, so the garbage collector need not visit them."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Keeps every test, and every process that it starts, away from the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NPUC_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("NPUC_SHARED", ROOT.parent / "shared"))
    if not (folder / "corpus").is_dir():
        pytest.fail(f"no corpus in {folder}: set NPUC_SHARED to the folder that holds corpus/")
    return folder


@pytest.fixture(scope="session")
def corpus(shared):
    return shared / "corpus"


@pytest.fixture(scope="session")
def samples():
    return ROOT / "samples"


@pytest.fixture
def npuc_cli(tmp_path, monkeypatch):
    """Runs the command line in an empty folder, and checks its exit status."""
    from npuc.cli import main

    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, status=0):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        assert "Traceback" not in result.output
        return result

    return invoke


@pytest.fixture(scope="session")
def digits(samples, tmp_path_factory):
    """The path of the sample model's artifact."""
    output = tmp_path_factory.mktemp("digits") / "digits.npu"
    npuc.compile(samples / "digits.onnx", data=samples / "calib.npz", output=output)
    return output
