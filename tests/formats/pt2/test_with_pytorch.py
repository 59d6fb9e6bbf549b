"""What needs PyTorch itself. `make test-pytorch` installs that apart, and names its Python."""

import os
import re
import subprocess
import zipfile

import numpy as np
import pytest

import npuc
from npuc.formats.table import open_model
from tests.conftest import ROOT
from tests.formats.pt2.test_programs import assert_like_pytorch

pytestmark = pytest.mark.pytorch

# What the pages take for the reader's own.
OWN = """
import numpy as np, torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(392, 10)
        )

    def forward(self, image):
        return self.layers(image)

torch.manual_seed(0)
model, data = Net(), np.load({data!r})
train_images, test_images = torch.from_numpy(data["image"]).float().reshape(-1, 1, 16, 16)[:128].split(64)
train_labels, test_labels = torch.from_numpy(data["labels"]).long()[:128].split(64)
"""


def run_with_pytorch(folder, *arguments):
    subprocess.run([os.environ["NPUC_TORCH_PYTHON"], *map(str, arguments)], cwd=folder, check=True)


def test_the_snippets_of_the_manual_run_and_their_models_compile(tmp_path, samples):
    pages = "".join((ROOT / "docs/guide" / name).read_text() for name in ("start.md", "pytorch.md"))
    snippets = re.findall(r"```python\n(# Needs PyTorch.*?)```", pages, re.DOTALL)
    run_with_pytorch(tmp_path, "-c", "\n".join([OWN.format(data=str(samples / "eval.npz")), *snippets]))
    for model, data in (("digits.onnx", "eval"), ("model.pt2", "checked"), ("trained.pt2", "eval")):
        files = {"data": tmp_path / "calib.npz", "eval_data": tmp_path / f"{data}.npz"}
        report = npuc.compile(tmp_path / model, output=tmp_path / "model.npu", **files).report
        assert report["outputs"][0]["sqnr_db"] > 30 and not report["cpu_ops"]


def test_fresh_exports_give_what_pytorch_gives(tmp_path):
    run_with_pytorch(tmp_path, ROOT / "tests" / "formats" / "pt2" / "modules.py", "fresh.zip")
    with zipfile.ZipFile(tmp_path / "fresh.zip") as fresh:
        fresh.extractall(tmp_path)
    for path in (x for x in tmp_path.glob("*.pt2") if not x.name.startswith("refused")):
        data = np.load(tmp_path / f"{path.name.partition('.')[0]}.npz")
        assert_like_pytorch(open_model(path, path.read_bytes()), data)
