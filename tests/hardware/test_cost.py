import random
from dataclasses import replace
from itertools import pairwise

import pytest

from benchmarks import u85
from benchmarks.cost_model import FVP, TOLERANCE, ratios
from npuc.hardware.cost import CostModel
from npuc.hardware.npus import NPUS, Box, StreamError, round_up
from npuc.hardware.operations import (
    Activation,
    Compute,
    Dma,
    Element,
    FeatureMap,
    Kernel,
    Kind,
    Span,
    Stream,
    Wait,
)
from npuc.targets import Timing, load_target

FLASH, SRAM = 0, 1
NAME = "ethos-u55-128"


@pytest.fixture(scope="module")
def model():
    return CostModel(load_target(NAME))


def feature_map(height, width, depth, bricks=True):
    row = width * (round_up(depth, 16) if bricks else depth)
    strides = (row, 16, 16 * width) if bricks else (row, depth, 1)
    shape = Box(height, width, depth)
    return FeatureMap(SRAM, shape, Element(), (0, 0, 0, 0), height, height, width, *strides, bricks)


def conv(shape=(16, 16, 32), inputs=32, kernel=3, block=(8, 8, 16), weights=SRAM, bricks=True, **fields):
    height, width, depth = shape
    return Compute(
        Kind.CONV,
        feature_map(height + kernel - 1, width + kernel - 1, inputs, bricks),
        feature_map(*shape, bricks),
        Activation(-128, 127),
        kernel=Kernel(kernel, kernel),
        weights=(Span(weights, 0, kernel * kernel * inputs * depth),),
        scales=(Span(weights, 0, 10 * depth),),
        block=Box(*block),
        **fields,
    )


def copy(size, source=FLASH):
    return Dma(Span(source, 0, size), Span(SRAM, 0, size))


def play(model, *operations, words=1):
    return model.timeline(Stream(NPUS[NAME], operations, (words,) * len(operations)))


@pytest.mark.parametrize("name", NPUS)
def test_nothing_outruns_the_mac_array_or_a_bus(name):
    target, npu, rng = load_target(name), NPUS[name], random.Random(0)
    model = CostModel(target)
    for _ in range(300):
        height, width, depth, inputs = (rng.randint(1, 70) for _ in range(4))
        block = [unit * rng.randint(1, 8) for unit in npu.micro_block]
        kernel = rng.choice((1, 3, 9))
        op = conv((height, width, depth), inputs, kernel, block, FLASH, rng.random() < 0.5)
        op = replace(op, kernel=replace(op.kernel, part_kernel=rng.random() < 0.5))
        cycles, weights = model.compute(op).cycles, op.weights[0].length
        assert cycles >= height * width * weights / npu.macs
        assert cycles >= weights / target.bytes_per_cycle(target.constants)
        assert cycles >= height * width * (depth + inputs) / target.bytes_per_cycle(target.arena)
        assert model.for_blocks(replace(op, block=Box(1, 1, 1)))(op.block).cycles == cycles


def test_a_good_block_nearly_fills_the_mac_array(model):
    cost = model.compute(conv())
    assert cost.bound == "macs"
    assert cost.cycles < 1.1 * 16 * 16 * 32 * 9 * 32 / 128


def test_a_small_block_waits_for_the_weight_decoder(model):
    # Weights that compress well, so that the bus keeps up.
    cost = model.compute(replace(conv(block=(2, 2, 32)), weights=(Span(SRAM, 0, 1024),)))
    assert cost.bound == "decode"
    assert cost.cycles > 3 * model.compute(conv()).cycles


@pytest.mark.parametrize("bricks", [True, False])
def test_an_overhanging_block_gains_nothing(model, bricks):
    op = conv((4, 2, 8), bricks=bricks)
    add = Compute(Kind.ADD, op.ofm, op.ofm, op.activation, ifm2=op.ofm)
    for cost in map(model.for_blocks, (op, add)):
        assert cost(Box(32, 64, 128)).cycles == cost(Box(4, 2, 8)).cycles


def test_part_kernel_order_suits_few_channels(model):
    op = conv(inputs=8)
    part = replace(op, kernel=replace(op.kernel, part_kernel=True))
    assert model.compute(part).cycles < model.compute(op).cycles / 2


def test_weights_in_flash_are_paid_for_by_every_block(model):
    whole, quarters = (model.compute(conv(block=(n, n, 16), weights=FLASH)) for n in (16, 8))
    assert quarters.busy["flash"] == 4 * whole.busy["flash"]
    assert quarters.bound == "flash"


def test_input_is_fetched_again_for_each_slice_of_channels(model):
    deep, shallow = (model.compute(conv((8, 8, 64), 256, 1, (8, 8, depth))) for depth in (64, 16))
    assert shallow.busy["sram"] - deep.busy["sram"] == 3 * 8 * 8 * 256 / 8


def test_short_runs_waste_the_bus(model):
    bricks, plain = (model.compute(conv(bricks=bricks)).busy["sram"] for bricks in (True, False))
    assert plain > bricks


@pytest.mark.parametrize("blockdep", [0, 3])
def test_more_stripes_cost_more(model, blockdep):
    stripes = [[conv((16 // n, 16, 32), block=(2, 16, 32), blockdep=blockdep)] * n for n in (1, 2, 4, 8)]
    assert all(a < b for a, b in pairwise(play(model, *ops).cycles for ops in stripes))


def test_a_low_blockdep_stalls(model):
    none, one, two = (play(model, conv(), conv(blockdep=n)).cycles for n in range(3))
    assert none > one > two >= 2 * model.compute(conv()).steady


def test_a_copy_hides_behind_a_kernel_unless_it_is_waited_for(model):
    alone = play(model, conv()).cycles
    assert play(model, copy(8000), conv()).cycles < alone + 10
    assert play(model, copy(8000), Wait(True, 0), conv()).cycles >= alone + 8000
    assert play(model, conv(), Wait(False, 0), copy(8000)).cycles >= alone + 8000


@pytest.mark.parametrize(("region", "memory"), [(FLASH, "flash"), (SRAM, "sram")])
def test_a_copy_and_a_kernel_share_a_memory(model, region, memory):
    op, dma = conv(weights=region), copy(80_000, region)
    moving = 80_000 if region == FLASH else 2 * 80_000 / 8
    assert model.dma(dma) >= moving
    assert play(model, dma, op).cycles >= moving + model.compute(op).busy[memory]


def test_commands_must_be_fetched(model):
    assert play(model, *[conv((1, 2, 8), 8, 1)] * 10, words=100).cycles > 10 * 400


def test_events_follow_their_queues(model):
    timeline = play(model, copy(64), Wait(True, 0), conv(), conv(blockdep=3))
    assert [event.operation for event in timeline.events] == [0, 2, 3]
    assert all(a.start < a.end <= b.start for a, b in pairwise(timeline.events))
    assert 0 <= timeline.cycles - timeline.events[-1].end < 1
    assert play(model).cycles == 0


def test_other_hardware_is_refused(model):
    with pytest.raises(StreamError, match="ethos-u55-64"):
        model.timeline(Stream(NPUS["ethos-u55-64"], (), ()))
    with pytest.raises(StreamError, match="cortex-m55"):
        CostModel(load_target("cortex-m55"))


def test_adjacent_positions_share_a_transfer():
    """Three channels are far shorter than a burst of DRAM, but a row of them is not."""
    model, op = CostModel(load_target("ethos-u65-256")), conv(inputs=3, weights=2, bricks=False)
    apart = replace(op, ifm=replace(op.ifm, stride_x=4))
    reading = [model.compute(replace(x, ofm=replace(x.ofm, region=2))).busy for x in (op, apart)]
    assert reading[1]["dram"] > 3 * reading[0]["dram"]


@pytest.mark.parametrize(
    ("name", "bytes_per_cycle"), [("ethos-u65-256", 1024 / 500), ("ethos-u65-512", 3.75)]
)
def test_one_core_cannot_ask_for_weights_as_fast_as_dram_gives_them(name, bytes_per_cycle):
    cores, size = NPUS[name].cores, 1_000_000
    op = replace(conv((1, 1, 16), block=(2, 2, 16)), weights=(Span(FLASH, 0, size // cores),) * cores)
    cost = CostModel(load_target(name)).compute(op)
    assert cost.bound == "dram"
    assert cost.cycles == pytest.approx(size / bytes_per_cycle, rel=0.01)


@pytest.mark.parametrize("key", Timing.model_fields)
def test_every_timing_key_changes_the_estimate(tmp_path, key):
    default, path = load_target("ethos-u65-256"), tmp_path / "board.yaml"
    path.write_text(f"base: ethos-u65-256\ntiming: {{{key}: {getattr(default.timing, key) * 2 + 1}}}")
    fast = {"ifm": replace(conv().ifm, region=2), "ofm": replace(conv().ofm, region=2)}
    operations = (
        replace(conv(weights=2), **fast),
        replace(conv(weights=2, block=(2, 2, 16)), **fast),
        conv((1, 1, 512), 8, 1, (2, 2, 128), FLASH),
        conv((1, 1, 16), 512, 3, (2, 2, 16), FLASH),
        Compute(Kind.ADD, fast["ofm"], fast["ofm"], conv().activation, ifm2=fast["ofm"], block=Box(8, 8, 32)),
        Wait(False, 0),
        copy(64),
    )
    stream = Stream(NPUS["ethos-u65-256"], operations, (1,) * len(operations))
    before, after = (CostModel(x).timeline(stream).cycles for x in (default, load_target(path)))
    assert after < before if key.endswith("in_flight") else after > before


@pytest.mark.corpus
@pytest.mark.parametrize(
    ("source", "name"), [(x, name) for x in FVP for name in NPUS if x != "MobileNetV2" or "u65" in name]
)
def test_agrees_with_the_fvp(corpus, source, name):
    assert ratios(FVP[source], name)[0] == pytest.approx(1, abs=TOLERANCE)


@pytest.mark.corpus
@pytest.mark.parametrize("source", [x for x in u85.FPGA if x != u85.RESCHEDULED])
def test_a_u85_agrees_with_the_fpga(corpus, source):
    assert u85.over_measured(source) == pytest.approx(1, abs=u85.TOLERANCE)
