"""How the native back end's time grows with the depth of a network."""

from collections.abc import Iterator

import numpy as np

from benchmarks._streams import native
from benchmarks._table import Table
from npuc.backend.generator import Goal
from npuc.ir import Builder, DType, Graph, Node, Quant, TensorType
from npuc.ops import Add, Conv, Window
from npuc.targets import load_target

# Of three layers each.
FEW_BLOCKS, MANY_BLOCKS = 17, 170
MOST_GROWTH = 11
RUNS = 3


def run() -> Iterator[Table]:
    table = Table(
        "The back end against depth",
        f"at most {MOST_GROWTH} times as long for ten times the layers",
        ["Measure", f"{3 * FEW_BLOCKS} layers", f"{3 * MANY_BLOCKS} layers", "Ratio"],
        f"A residual network is scheduled for the smallest arena; the best of {RUNS} runs counts.",
    )
    target = load_target("ethos-u55-128")
    few, many = (
        min(native(_residual_network(blocks), target, Goal("memory")).seconds for _ in range(RUNS))
        for blocks in (FEW_BLOCKS, MANY_BLOCKS)
    )
    table.add("CPU seconds", f"{few:.1f}", f"{many:.1f}", f"{many / few:.1f}", met=many <= MOST_GROWTH * few)
    yield table


def _residual_network(blocks: int) -> Graph:
    b, random = Builder(), np.random.default_rng(0)

    def conv(x: Node) -> Node:
        weights = b.constant(random.integers(-127, 128, (16, 3, 3, 16), np.int8), Quant.of(0.001))
        bias = b.constant(np.zeros(16, np.int32), Quant.of(0.0001))
        return b.add(Conv(Window((3, 3), pads=(1, 1, 1, 1))), x, weights, bias)

    x = b.input("x", TensorType(DType.INT8, (1, 32, 32, 16), Quant.of(0.1)))
    for _ in range(blocks):
        x = b.add(Add(), x, conv(conv(x)))
    return b.finish([x])
