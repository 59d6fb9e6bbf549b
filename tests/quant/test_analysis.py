"""The analysis of layers, against arithmetic done by hand and against the exact executor."""

import numpy as np
import pytest

from npuc.calibration.ranges import calibrate
from npuc.ir import Builder, DType, TensorType
from npuc.lower import Executor
from npuc.ops import Add, Dense, Function, Gather, Reshape
from npuc.quant import Range, quantize
from npuc.quant.error.analysis import analyse
from npuc.quant.error.fake_quantizer import FakeQuantizer, Site
from npuc.quant.error.sensitivity import Sensitivity

RNG = np.random.default_rng(0)
SAMPLES = [[RNG.standard_normal((1, 32), np.float32)] for _ in range(32)]


def chain(depth):
    """Rotations, which pass every error on unchanged."""
    rng, b = np.random.default_rng(1), Builder()
    x = b.input("x", TensorType(DType.FLOAT32, (1, 32)))
    for i in range(depth):
        rotation = np.linalg.qr(rng.standard_normal((32, 32)))[0]
        x = b.add(Dense(), x, b.constant(rotation), b.constant(np.zeros(32)), name=f"fc{i}")
    return b.finish([b.add(Reshape((2, 16)), x, name="y")])


def analysed(graph, runs=8, **ranges):
    quantized = quantize(graph, calibrate(graph, SAMPLES) | ranges)
    return {layer.node.name: layer for layer in analyse(graph, quantized, SAMPLES, runs).layers}, quantized


def test_each_figure_means_what_it_says():
    graph = chain(3)
    layers, quantized = analysed(graph, fc1=Range(-1, 1))
    x = np.concatenate([sample[0] for sample in SAMPLES])
    values = x @ graph.nodes[0].inputs[1].array.T @ graph.nodes[1].inputs[1].array.T
    held, found = Range.held_by(layers["fc1"].type), layers["fc1"].activation
    assert found.clipped == pytest.approx(np.mean(np.abs(values) > 1), abs=0.01)
    lost = np.sum((np.clip(values, held.low, held.high) - values) ** 2) / np.sum(values**2)
    assert found.own == pytest.approx(lost, rel=0.01)
    assert found.effects == pytest.approx([found.own], rel=0.01)
    assert layers["fc0"].activation.clipped == 0
    # A small error's effect is estimated from 256 random probes. Running it gives the real one.
    own, weights = layers["fc0"].weights.own, Site(graph.nodes[0], "weights")
    assert layers["fc0"].weights.effects == pytest.approx([own], rel=0.05)
    run = Sensitivity(graph, SAMPLES, [graph.outputs]).by_running(FakeQuantizer(graph, quantized), weights)
    assert run == pytest.approx([own], rel=0.01)
    assert sum(found.histogram.counts) == values.size
    assert found.histogram.counts[0] > 2 * found.histogram.counts[1]

    expected, got = (
        np.array([Executor(g).run({"x": s[0]})["y"] for s in SAMPLES]) for g in (graph, quantized)
    )
    assert layers["y"].accumulated == pytest.approx(np.sum((got - expected) ** 2) / np.sum(expected**2), 1e-4)


def test_moving_values_adds_no_error():
    layers, _ = analysed(chain(2))
    assert (layers["y"].activation.own, layers["y"].activation.effects) == (0, None)


def test_the_effects_add_up_to_the_real_error():
    layers, _ = analysed(chain(12))
    sites = [r for x in layers.values() for r in (x.activation, x.weights) if r and r.effects is not None]
    assert sum(r.effects[0] for r in sites) == pytest.approx(layers["y"].accumulated, rel=0.15)


def test_a_large_error_that_reaches_no_output_has_no_effect():
    b = Builder()
    x = b.input("x", TensorType(DType.FLOAT32, (1, 32)))
    side = b.add(Dense(), x, b.constant(np.eye(32)), b.constant(np.zeros(32)), name="side")
    faint = b.add(Dense(), side, b.constant(1e-3 * np.eye(32)), b.constant(np.zeros(32)))
    found = analysed(b.finish([b.add(Add(), x, faint)]), side=Range(-0.1, 0.1))[0]["side"].activation
    assert found.own > 0.5
    assert found.effects[0] < 1e-5


def test_derivatives_alone_single_out_the_one_bad_layer_of_many():
    layers, _ = analysed(chain(100), runs=0, fc61=Range(-300, 300))
    effects = {name: x.activation.effects[0] for name, x in layers.items() if name != "y"}
    assert max(effects, key=effects.get) == "fc61"
    assert effects["fc61"] == pytest.approx(layers["fc61"].activation.own, rel=0.1)


def test_a_large_error_is_run_where_the_slope_misleads():
    """The cut takes values from where tanh is flat to where it is not."""
    b = Builder()
    x = b.input("x", TensorType(DType.FLOAT32, (1, 32)))
    loud = b.add(Dense(), x, b.constant(20 * np.eye(32)), b.constant(np.zeros(32)), name="loud")
    graph = b.finish([b.add(Function.named("tanh"), loud)])
    linear, run = (analysed(graph, runs, loud=Range(-0.5, 0.5))[0]["loud"].activation for runs in (0, 1))
    values = 20 * np.concatenate([sample[0] for sample in SAMPLES])
    real = np.sum((np.tanh(values.clip(-0.5, 0.5)) - np.tanh(values)) ** 2) / np.sum(np.tanh(values) ** 2)
    assert run.effects[0] == pytest.approx(real, rel=0.05) and linear.effects[0] < real / 10


def test_errors_before_an_operator_without_a_derivative_still_count():
    b = Builder()
    x = b.input("x", TensorType(DType.FLOAT32, (1, 32)))
    table = b.add(Dense(), x, b.constant(np.eye(32)), b.constant(np.zeros(32)), name="table")
    picks = b.constant(np.arange(32, dtype=np.int32).reshape(1, 32, 1))
    graph = b.finish([b.add(Gather(False), b.add(Reshape((1, 32, 1)), table), picks)])
    found = analysed(graph, runs=0)[0]["x"].activation
    assert found.effects[0] == pytest.approx(found.own, rel=0.1)
