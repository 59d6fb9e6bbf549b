"""The cost model beside cycle counts that others have published for Vela's streams."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks._corpus import corpus
from benchmarks._table import Table
from npuc.backend.link import link
from npuc.backend.vela.driver import run_vela
from npuc.formats.tflite.reader import read_placed
from npuc.hardware.cost import CostModel
from npuc.hardware.npus import NPUS
from npuc.runtime import decode_streams
from npuc.targets import load_target

TOLERANCE = 0.12
# The `--arena-cache-size` of the measured builds, where the target has no dedicated SRAM.
_ARENA_CACHE = 2 * 1024 * 1024


class Measured(NamedTuple):
    path: str
    # NPU_ACTIVE on each of `NPUS`.
    cycles: tuple[int, ...]
    # Where our file has other weights than the measured one: Vela 5.0's estimates for that and for ours.
    estimates: tuple[tuple[int, int], ...] = ((1, 1),) * len(NPUS)

    def on(self, name: str) -> float:
        index = list(NPUS).index(name)
        theirs, ours = self.estimates[index]
        return self.cycles[index] * ours / theirs


# On Arm's Corstone-300 FVP, with streams of Vela 5.0.0. From docs/paper/raw_data_report/tables/
# 4_1_vela_fvp_pairs.csv in github.com/Kwon-GiHwan/mps4_prototyping_board at 9ff59a7.
FVP = {
    "RNNoise": Measured("field/models/rnnoise.tflite", (111_737, 108_557, 105_087, 104_364, 64_533, 49_484)),
    "MicroNet keyword spotting": Measured(
        "field/models/kws_micronet.tflite", (1_415_272, 729_107, 404_092, 243_666, 216_553, 129_459)
    ),
    "YOLO-Fastest": Measured(
        "field/models/yolo_fastest_face.tflite",
        (7_187_344, 3_679_244, 1_992_313, 1_333_704, 1_118_037, 746_029),
    ),
    "MobileNetV2": Measured(
        "corpus/imagenet_mobilenetv2/model_int8.tflite",
        (22_780_734, 12_099_239, 7_364_988, 5_473_985, 3_729_063, 2_423_399),
        (
            (22_975_590, 23_358_262),
            (12_381_496, 12_756_341),
            (7_714_570, 7_939_253),
            (5_980_017, 6_205_242),
            (5_254_157, 5_448_926),
            (4_419_261, 4_548_434),
        ),
    ),
}


def run() -> Iterator[Table]:
    table = Table(
        "Estimated over measured cycles",
        f"within {TOLERANCE:.0%}",
        ["Model", *(name.removeprefix("ethos-") for name in NPUS)],
        "The measurements are one public study's, of Vela 5.0's streams on Arm's Corstone-300 FVP. npuc "
        "prices the installed Vela's streams, and Vela's own estimate is in brackets. Two of the model's "
        "rules were chosen with the U65 cells of RNNoise and MobileNetV2 in view, and nothing was fitted to "
        "the others. Our MobileNetV2 has other weights, so its measurements are scaled by Vela's two "
        "estimates.",
    )
    found = {model: [ratios(measured, name) for name in NPUS] for model, measured in FVP.items()}
    for model, cells in found.items():
        met = all(abs(ours - 1) <= TOLERANCE for ours, _ in cells)
        table.add(model, *(f"{ours:.2f} ({velas:.2f})" for ours, velas in cells), met=met)
    ours, velas = zip(*(cell for cells in found.values() for cell in cells), strict=True)
    table.headline(
        f"Estimated cycles over {len(ours)} that others measured on Arm's FVP",
        f"{min(ours):.2f} to {max(ours):.2f} (Vela's estimates: {min(velas):.2f} to {max(velas):.2f})",
    )
    yield table


def ratios(measured: Measured, name: str) -> tuple[float, float]:
    """Our estimate and Vela's, over the measurement."""
    target, source = load_target(name), (corpus().parent / measured.path).read_bytes()
    compiled, estimate = run_vela(source, target, "Performance", target.fast_bytes or _ARENA_CACHE)
    (stream,) = decode_streams(link(read_placed(compiled), name).program).values()
    return CostModel(target).timeline(stream).cycles / measured.on(name), estimate.cycles / measured.on(name)
