"""Output SQNR under `--flash`, beside release 1.0 in as many bytes, and beside onnx2tf with Vela."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from benchmarks._builds import Built, build, release, settings_of
from benchmarks._table import Table


class Case(NamedTuple):
    budgets: tuple[int, int]
    # Of onnx2tf 2.6.9 (TensorFlow back end) with Vela 5.2, on the same data.
    peer_db: float
    peer_kib: float


CASES = {
    "tiny_ic_resnet8": Case((46_000, 58_000), 21.5, 77.4),
    "tiny_kws_dscnn": Case((22_000, 26_000), 27.5, 30.3),
    "tiny_vww_mobilenetv1": Case((38_000, 45_000), 29.1, 74.2),
    "tiny_ad_autoencoder": Case((130_000, 200_000), 40.2, 257.8),
}
MEAN_GAIN_DB, MEAN_SHARE = 1.5, 0.73
_SETTINGS = {"gates": {"sqnr_db": "off"}, "check": {"analysis": "off", "simulate": 1}}


def run() -> Iterator[Table]:
    table = Table(
        "Held to a flash budget",
        f"{MEAN_GAIN_DB} dB more than release 1.0, and a share of {MEAN_SHARE}, on average",
        ["Model", "Budgets, bytes", "1.0: dB", "npuc: dB", "Gain", "onnx2tf: dB", "KiB", "npuc's share"],
        "For ethos-u55-128. The share is the flash in which npuc reaches the SQNR of onnx2tf with Vela, read "
        "off the line through its two builds, over that chain's flash. The chain was measured once.",
    )
    gains, shares = [], []
    with release() as old:
        for name, case in CASES.items():
            settings = [settings_of(name) | _SETTINGS | {"flash": budget} for budget in case.budgets]
            before, now = [build(x, old) for x in settings], [build(x) for x in settings]
            gains.append(fmean(x.db for x in now) - fmean(x.db for x in before))
            shares.append(_bytes_at(case.peer_db, now) / (1024 * case.peer_kib))
            figures = (" / ".join(f"{x.db:.1f}" for x in builds) for builds in (before, now))
            budgets = " / ".join(f"{budget:,}" for budget in case.budgets)
            table.note(
                name, budgets, *figures, f"{gains[-1]:+.1f}", case.peer_db, case.peer_kib, f"{shares[-1]:.2f}"
            )
    gain, share = fmean(gains), fmean(shares)
    table.add("mean gain", "", "", "", f"{gain:+.1f}", "", "", "", met=gain >= MEAN_GAIN_DB)
    table.add("mean share", "", "", "", "", "", "", f"{share:.2f}", met=share <= MEAN_SHARE)
    yield table


def _bytes_at(db: float, builds: Sequence[Built]) -> float:
    """Never fewer than the smaller build has, since SQNR falls ever faster below it."""
    (few, low), (many, high) = ((x.report["flash_bytes"], x.db) for x in builds)
    return float(few + max(db - low, 0) * (many - few) / (high - low))
