"""Small PyTorch modules, exported with the outputs that PyTorch itself gives.

`python -m tests.formats.pt2.modules` writes `saved.zip` anew. Only that needs PyTorch.
"""

import io
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as f

SAVED = Path(__file__).with_name("saved.zip")
CALLS = 4


class Vision(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1, bias=False), nn.BatchNorm2d(4), nn.Hardswish(True))
        self.block = nn.Sequential(
            *(nn.Conv2d(4, 4, (2, 3), padding="same", dilation=(1, 2), groups=4), nn.ReLU6(), nn.Dropout()),
            *(nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(2, 4), nn.PReLU(4)),
        )
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(4, 4, 1), nn.Hardsigmoid())
        self.up = nn.Sequential(
            nn.ConvTranspose2d(4, 4, 3, 2, 1, 1), nn.InstanceNorm2d(4, affine=True), nn.SiLU()
        )
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d((2, 3)), nn.Flatten(), nn.Linear(24, 3), nn.Softmax(1))

    def forward(self, image):
        x = self.stem(image)
        y = self.block(x)
        y += x * self.gate(x)
        wide = self.up(y) + f.interpolate(y, scale_factor=2) - f.interpolate(x, (10, 10), mode="bilinear")
        pooled = f.max_pool2d(wide, 3, 2, ceil_mode=True) + f.avg_pool2d(
            wide, 3, 2, 1, count_include_pad=False
        )
        moved = f.pixel_unshuffle(f.pixel_shuffle(f.channel_shuffle(pooled, 2), 2).flip(3).roll(1, 2), 2)
        left, right = f.pad(moved, (1, 0, 0, 2), value=0.5).chunk(2, 1)
        other = f.interpolate(left, scale_factor=1.6, mode="bilinear", align_corners=True)
        return self.head(moved), f.leaky_relu(other), f.interpolate(f.elu(right), scale_factor=1.6)


class Audio(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(
            nn.Conv1d(6, 8, 3), nn.BatchNorm1d(8), nn.GLU(1), nn.MaxPool1d(2), nn.GELU("tanh")
        )
        self.lstm = nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True)
        self.gru, self.cell = nn.GRU(6, 3, bias=False), nn.LSTMCell(3, 2)

    def forward(self, sound):
        frames = torch.log10(sound.unfold(1, 6, 3).square().clamp(min=1e-2)).transpose(1, 2)
        steps, (_, memory) = self.lstm(self.front(frames).permute(0, 2, 1))
        _, last = self.gru(steps.transpose(0, 1))
        spread = steps.std(1) + f.normalize(steps.amax(1)) + f.softplus(steps.sum(1)).log1p()
        return f.log_softmax(self.cell(last[0])[1], 1), torch.stack([memory[1], memory[-1]], 2), spread


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.layer = nn.Embedding(9, 8), nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
        self.norm, self.mix = nn.RMSNorm(8), nn.Linear(8, 16)

    @torch.no_grad()
    def angles(self, length):
        return torch.arange(length)[:, None].float() * torch.arange(1, 9, dtype=torch.float32).reciprocal()

    def forward(self, tokens):
        x = self.layer(self.embed(tokens) + self.angles(5).sin(), src_key_padding_mask=tokens == 0)
        q, k, v = (
            y.unflatten(2, (-1, 2)).transpose(1, 2) for y in self.mix(self.norm(x)).split([8, 4, 4], 2)
        )
        y = f.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        scores = torch.einsum("bhld,bhmd->bhlm", y, q).masked_fill(torch.ones(5, 5).tril() == 0, -1e9)
        return (
            scores.softmax(-1) @ k.repeat_interleave(2, 1),
            x.max(2)[1],
            x[:, torch.tensor([3, 1]), torch.tensor([0, 7])],
        )


class Helpers(nn.Module):
    """Functions that only a plain export keeps by their names."""

    def __init__(self):
        super().__init__()
        self.conv = nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 2))
        self.conv.parametrizations.weight.original0.data *= torch.tensor([1, 2, 3])[:, None, None]

    def forward(self, x):
        y = self.conv(x)
        angles = torch.outer(torch.arange(3), torch.linspace(0.5, 2, 4)) + torch.eye(3, 4)
        across, down = torch.meshgrid(torch.arange(4.0), torch.arange(3.0), indexing="xy")
        mixed = torch.addcmul(y.lerp(angles.cos(), 0.25), across, f.logsigmoid(y - down), value=0.5)
        return mixed.movedim(0, -1).swapaxes(0, 1), f.cosine_similarity(y, angles, 2)


class Streaming(nn.Module):
    """It writes its buffers through views, and in each of the usual ways."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(2, 2, 3)
        self.register_buffer("past", torch.full((1, 2, 2), 0.5))
        self.register_buffer("cache", torch.zeros(1, 2, 6, 1), persistent=False)
        self.register_buffer("sums", torch.arange(4.0).reshape(2, 2))
        self.register_buffer("count", torch.zeros(1, dtype=torch.long))

    def forward(self, frame):
        window = torch.cat([self.past, frame], 2)
        self.past.copy_(window[..., 1:])
        y = self.conv(window)
        self.cache[0, :, self.count] = y.reshape(2, 1, 1)
        column = self.sums.t()[1]
        self.sums[:, 1] += y.flatten()
        self.count += 1
        return self.cache.sum(2) + column[:, None]


class Exit(nn.Module):
    def __init__(self):
        super().__init__()
        self.late = nn.Sequential(nn.Linear(4, 4), nn.Tanh())

    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda y: y * 2, lambda y: self.late(y), (x,))


class Settling(nn.Module):
    """It takes another number of steps for each row, and none for the last."""

    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(4, 4, bias=False)

    def forward(self, x):
        def is_loud(count, y):
            return (count < 6) & (y.abs().max() > 0.3)

        def step(count, y):
            return count + 1, 0.5 * y + 0.2 * self.mix(y).tanh()

        return torch.while_loop(is_loud, step, (torch.tensor(0), x))[::-1]


class Spectra(nn.Module):
    """The first result is made as torchaudio makes a spectrogram."""

    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(13))

    def forward(self, sound):
        bins = torch.stft(sound, 16, 4, 13, self.window, normalized=True, return_complex=True)
        power = bins.reshape(1, 1, 9, -1)[..., :-1].abs().pow(2)
        window = torch.hamming_window(8, periodic=False) + torch.hann_window(8)
        both = torch.stft(sound[0], 8, window=window, center=False, onesided=False, return_complex=True)
        whole = torch.fft.rfft(sound.view(10, 4), 16, 0, "forward").t()
        return power, torch.view_as_real(both), whole.real - 2 * whole.imag


class Quantized(nn.Module):
    """As PT2E leaves a dense layer."""

    def __init__(self):
        super().__init__()
        self.register_buffer("weights", torch.randint(-127, 128, (3, 4), dtype=torch.int8))
        self.register_buffer("bias", torch.randint(-900, 900, (3,), dtype=torch.int32))
        self.register_buffer("scales", torch.tensor([0.01, 0.004, 0.007]))
        self.register_buffer("bias_scales", self.scales * 0.03)
        self.register_buffer("zeros", torch.zeros(3, dtype=torch.long))

    def forward(self, x):
        q = torch.ops.quantized_decomposed

        def rounded(y, *encoding):
            return q.dequantize_per_tensor(q.quantize_per_tensor(y, *encoding), *encoding)

        weights = q.dequantize_per_channel(self.weights, self.scales, self.zeros, 0, -127, 127, torch.int8)
        bias = q.dequantize_per_channel(
            self.bias, self.bias_scales, self.zeros, 0, -(2**31), 2**31 - 1, torch.int32
        )
        y = f.linear(rounded(x, 0.03, 5, -128, 127, torch.int8), weights, bias).relu()
        return rounded(y, 0.02, -128, -128, 127, torch.int8)


class Refused(nn.Module):
    def __init__(self):
        super().__init__()
        self.fold = nn.Fold((2, 2), 1)

    def forward(self, x):
        return self.fold(x).sort()[0], torch.fft.irfft(torch.fft.rfft(x).exp())


def rows(*shape):
    return torch.randn(CALLS, *shape)


CASES = {
    "vision": (Vision, lambda: rows(1, 3, 9, 9)),
    "audio": (Audio, lambda: rows(1, 27)),
    "transformer": (
        Transformer,
        lambda: torch.randint(0, 9, (CALLS, 1, 5)).index_fill(2, torch.tensor([0]), 1),
    ),
    "helpers": (Helpers, lambda: rows(1, 2, 5)),
    "streaming": (Streaming, lambda: rows(1, 2, 1)),
    "exit": (Exit, lambda: rows(1, 4) + torch.tensor([2, -2, 2, -2])[:, None, None]),
    "settling": (Settling, lambda: rows(1, 4) * torch.tensor([1, 3, 99, 0.01])[:, None, None]),
    "spectra": (Spectra, lambda: rows(1, 40)),
    "quantized": (Quantized, lambda: rows(1, 2, 4)),
    "refused": (Refused, lambda: rows(1, 1, 4)),
}


def exported(name):
    """The files of one case, by name: the program in both vocabularies, and its inputs and outputs."""
    import torch.ao.quantization.fx._decomposed

    torch.manual_seed(0)
    module, inputs = CASES[name][0]().eval(), CASES[name][1]()
    for key, values in module.state_dict().items():
        if "running" in key or "norm" in key:
            values.uniform_(0.5, 1.5)
    program, files = torch.export.export(module, (inputs[0],)), {}
    for form, each in (("plain", program), ("core", program.run_decompositions())):
        torch.export.save(each, content := io.BytesIO())
        files[f"{name}.{form}.pt2"] = _without_paths(content)
    with torch.no_grad():
        results = [y if isinstance(y := module(x), tuple) else (y,) for x in inputs]
    arrays = {
        f"expected_{i}" if i else "expected": torch.stack(y).numpy()
        for i, y in enumerate(zip(*results, strict=True))
    }
    np.savez(content := io.BytesIO(), **{program.graph_signature.user_inputs[0]: inputs.numpy()}, **arrays)
    return files | {f"{name}.npz": content.getvalue()}


def _without_paths(archive):
    """Stack traces name the folders of this computer."""
    with zipfile.ZipFile(archive) as old, zipfile.ZipFile(content := io.BytesIO(), "w") as new:
        for name in old.namelist():
            member = old.read(name)
            if name.endswith(".json"):
                member = json.dumps(json.loads(member, object_hook=_untraced))
            new.writestr(zipfile.ZipInfo(name), member)
    return content.getvalue()


def _untraced(record):
    return {key: value for key, value in record.items() if key not in ("stack_trace", "from_node")}


def main(path):
    with zipfile.ZipFile(path, "w") as saved:
        for name in CASES:
            for file, content in exported(name).items():
                saved.writestr(zipfile.ZipInfo(file), content, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else SAVED)
