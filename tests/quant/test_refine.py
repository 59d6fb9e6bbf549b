"""Refinements keep the float function, gain accuracy, and are dropped where they would not."""

import numpy as np
import pytest

from npuc import ops
from npuc.calibration.ranges import calibrate
from npuc.ir import DType
from npuc.ir.json_form import fingerprint
from npuc.lower import evaluate
from npuc.ops.convolutions import TransposedConv
from npuc.ops.norms import Normalize
from npuc.quant import Range
from npuc.quant.ranges import Scheme
from npuc.quant.refine import tensors
from npuc.quant.refine.equalization import rescaled
from npuc.quant.refine.patches import patches, positions
from npuc.quant.refine.refiner import STEPS, Choices, Refiner
from npuc.quant.refine.ties import tie_channels
from tests.quant.graphs import draw, named, normal, results, sqnr, start

SAME = ops.Window((3, 3), pads=(1, 1, 1, 1))


def layer(b, op, x, *shape, gains=1, name=None):
    seed = len(b.nodes)
    weights = (normal(*shape, seed=seed).T * gains).T / np.sqrt(np.prod(shape[1:]))
    return b.add(
        op, x, b.constant(weights), b.constant(normal(shape[0], seed=seed + 99) * gains / 4), name=name
    )


def convolutional():
    b, x = start(1, 6, 6, 3)
    first = layer(b, ops.Conv(SAME, bounds=ops.RELU), x, 8, 3, 3, 3)
    depthwise = layer(b, ops.Conv(SAME, bounds=ops.RELU), first, 8, 3, 3, 1)
    total = b.add(ops.Add(), first, layer(b, ops.Conv(ops.Window()), depthwise, 8, 1, 1, 8))
    joined = b.add(ops.Concat(3), total, layer(b, ops.Conv(ops.Window()), total, 4, 1, 1, 4))
    padded = b.add(ops.Pad((0, 1, 1, 0), (0, 1, 1, 0)), joined)
    pooled = b.add(ops.Mean((1, 2)), b.add(ops.MaxPool(ops.Window((2, 2), (2, 2))), padded))
    return b.finish([layer(b, ops.Dense(), b.add(ops.Reshape((1, 12)), pooled), 5, 12)])


def attention():
    b, x = start(1, 5, 8)
    normalized = b.add(Normalize((2,), 1e-5), x)

    def heads(perm):
        split = b.add(ops.Reshape((5, 2, 4)), layer(b, ops.Dense(), normalized, 8, 8))
        return b.add(ops.Transpose(perm), split)

    shares = b.add(ops.Softmax(2), b.add(ops.MatMul(), heads((1, 0, 2)), heads((1, 0, 2))))
    mixed = b.add(ops.Transpose((1, 0, 2)), b.add(ops.MatMul(), shares, heads((1, 2, 0))))
    return b.finish([layer(b, ops.Dense(), b.add(ops.Reshape((1, 5, 8)), mixed), 8, 8)])


def uneven():
    b, x = start(1, 16, 8)
    gains = np.geomspace(1 / 30, 1, 8)
    hidden = layer(b, ops.Dense(bounds=ops.RELU), x, 8, 8, gains=gains, name="hidden")
    weights = b.constant(normal(4, 8) / gains)
    return b.finish([b.add(ops.Dense(), hidden, weights, b.constant(normal(4)))])


def refiner(graph, samples, steps=STEPS, **options):
    return Refiner(graph, calibrate(graph, samples), samples, Scheme(), steps=steps, **options)


def correlated(shape, count):
    """Samples whose channels are mixtures of a few."""
    return [[normal(*shape[:-1], 3, seed=i + 1) @ normal(3, shape[-1])] for i in range(count)]


@pytest.mark.parametrize(("make", "free"), [(convolutional, 20), (attention, 32)])
def test_any_factors_keep_the_float_function(make, free):
    graph = make()
    ties = tie_channels(graph, ())
    assert len({n for own in ties.factors.values() for n in own.ravel() if ties.free[n]}) == free
    logs = normal(len(ties.free)) * ties.free
    changed = rescaled(graph, ties, np.exp(logs - np.where(ties.opposite < 0, 0, logs[ties.opposite])))
    assert fingerprint(changed) != fingerprint(graph)
    np.testing.assert_allclose(results(changed, draw(graph)), results(graph, draw(graph)), atol=1e-4)


def test_equalization_rescues_small_channels():
    graph = uneven()
    samples = draw(graph, 48)
    plain, equalized = (refiner(graph, samples[:32], x).quantize(Choices()).graph for x in ((), ["equalize"]))
    assert sqnr(graph, equalized, samples[:32]) > sqnr(graph, plain, samples[:32]) + 5


def test_a_harmful_step_is_dropped():
    """The channel looks small on every sample but those that are held back."""
    b, x = start(1, 16, 2)
    eye, zeros = np.eye(2, dtype=np.float32), np.zeros(2, np.float32)
    hidden = b.add(ops.Dense(), x, b.constant(eye), b.constant(zeros))
    graph = b.finish([b.add(ops.Dense(), hidden, b.constant(eye * [1, 8]), b.constant(zeros))])
    samples = [[x * np.float32([1, 1 if i % 4 == 2 else 0.04])] for i, (x,) in enumerate(draw(graph))]
    made = refiner(graph, samples, ["equalize"]).plain(Choices())
    assert [(verdict.step, verdict.kept) for verdict in made.verdicts] == [("equalize", False)]
    assert made.original is graph


def rarely_excited(count, seed):
    """Each sample excites two of many channels, as an image does those of its class."""
    random = np.random.default_rng(seed)
    samples = random.uniform(0, 0.1, (count, 1, 128)).astype(np.float32)
    for sample in samples:
        sample[0, random.choice(128, 2)] = random.uniform(1, 2, 2)
    return [[sample] for sample in samples]


def test_channels_that_the_samples_did_not_excite_are_not_scaled_up():
    b, x = start(1, 128)
    hidden = b.add(ops.Dense(bounds=ops.RELU), x, b.constant(np.eye(128)), b.constant(np.zeros(128)))
    graph, unseen = b.finish([layer(b, ops.Dense(), hidden, 16, 128)]), rarely_excited(200, 0)
    for seed in range(1, 9):
        # Too few to be sure that a held one shows the harm.
        made, plain = (
            refiner(graph, rarely_excited(3, seed), x).plain(Choices()) for x in (["equalize"], ())
        )
        assert sqnr(graph, made.graph, unseen) > sqnr(graph, plain.graph, unseen) - 0.3


def test_ranges_leave_room_for_what_few_samples_cannot_show():
    b, x = start(1, 8)
    graph = b.finish([layer(b, ops.Dense(), layer(b, ops.Dense(), x, 8, 8), 8, 8)])
    samples, gains = draw(graph, 260), []
    for at in range(0, 60, 12):
        known = samples[at : at + 12]
        ranges = calibrate(graph, known) | {x.name: Range(-5, 5)}
        made, plain = (
            Refiner(graph, ranges, known, Scheme(), steps=x).plain(Choices()) for x in (["ranges"], ())
        )
        gains.append(sqnr(graph, made.graph, samples[60:]) - sqnr(graph, plain.graph, samples[60:]))
    assert min(gains) > -0.3 and np.mean(gains) > 2


@pytest.mark.parametrize("saturates", [True, False])
def test_peaks_are_cut_deeper_only_where_the_outputs_do_not_mind(saturates, monkeypatch):
    b, x = start(1, 64)
    square = b.add(ops.Mul(), x, x)
    peaky = b.add(ops.Mul(), square, square, name="peaky")
    graph = b.finish([b.add(ops.Function.named("tanh" if saturates else "abs"), peaky)])
    samples, figures = draw(graph, 160), []
    for bolder in (tensors._BOLDER, ()):
        monkeypatch.setattr(tensors, "_BOLDER", bolder)
        made = refiner(graph, samples[:60], ["ranges"]).plain(Choices())
        figures.append(sqnr(graph, made.graph, samples[60:]))
    assert figures[0] > figures[1] + 1 if saturates else figures[0] == figures[1]


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(("low", "high"), [(-120, 37), (0, 100), (-20, -3)])
def test_an_input_that_was_integers_is_held_exactly(low, high, symmetric):
    b, x = start(1, 64)
    graph = b.finish([layer(b, ops.Dense(), x, 8, 64)])
    values = np.random.default_rng(0).integers(low, high + 1, (24, 1, 64)).astype(np.float32) * np.float32(
        0.5847
    )

    def input_type(rows):
        samples = [[row] for row in rows]
        made = Refiner(
            graph, calibrate(graph, samples), samples, Scheme(symmetric=symmetric), steps=["ranges"]
        )
        return made.plain(Choices()).graph.inputs[0].type, made.unrefined(Choices()).inputs[0].type

    fitted, plain = input_type(values)
    np.testing.assert_allclose(fitted.dequantize(fitted.quantize(values)), values, atol=1e-4)
    assert plain.scale < fitted.scale < 2 * plain.scale
    fitted, plain = input_type(values + 0.01 * normal(*values.shape))
    assert fitted == plain


def test_making_a_refiner_runs_nothing():
    graph = uneven()
    Refiner(graph, {}, [[None]] * 8, Scheme())
    with pytest.raises(Exception, match="no range"):
        Refiner(graph, {}, [[None]] * 8, Scheme()).unrefined(Choices())


LAYERS = [
    (ops.Dense(), (1, 20, 16), (8, 16)),
    (ops.Conv(ops.Window((3, 2), (2, 1), (1, 2), (1, 0, 2, 1))), (1, 7, 7, 8), (8, 3, 2, 8)),
    (ops.Conv(SAME), (1, 6, 6, 16), (8, 3, 3, 8)),
    (TransposedConv(ops.Window((3, 3), (2, 2), pads=(1, 0, 0, 1))), (1, 4, 4, 8), (8, 3, 3, 8)),
]


@pytest.mark.parametrize(("op", "shape", "weights"), [*LAYERS, (ops.Conv(SAME), (2, 5, 5, 4), (8, 3, 3, 1))])
def test_patches_times_weights_are_the_layer(op, shape, weights):
    b, x = start(*shape)
    node, values = layer(b, op, x, *weights), normal(*shape)
    rows = patches(node, values[None], np.arange(positions(node)))
    sums = rows @ node.inputs[1].array.reshape(len(rows), -1, rows.shape[2]).swapaxes(1, 2)
    got = sums.swapaxes(0, 1).reshape(node.shape) + node.inputs[2].array
    np.testing.assert_allclose(got, evaluate(b.finish([node]), [values])[0], atol=1e-5)


@pytest.mark.parametrize(("op", "shape", "weights"), LAYERS)
def test_compensation_beats_nearest_rounding_on_correlated_inputs(op, shape, weights):
    b, x = start(*shape)
    graph, samples = b.finish([layer(b, op, x, *weights, name="y")]), correlated(shape, 48)
    made, choices = refiner(graph, samples[:32], ["rounding"]), Choices(bits={"y": 4})
    fitted = made.quantize(choices).graph
    assert np.abs(named(fitted, "y").inputs[1].array).max() == 7
    assert sqnr(graph, fitted, samples[32:]) > sqnr(graph, made.plain(choices).graph, samples[32:]) + 3


def test_bias_correction_removes_the_mean_error():
    b, x = start(1, 20, 32)
    graph = b.finish([layer(b, ops.Dense(), x, 8, 32, name="y")])
    samples = [[x / 8 + 1] for (x,) in draw(graph)]
    made, choices = refiner(graph, samples, ["bias"]), Choices(bits={"y": 4})
    assert (
        sqnr(graph, made.quantize(choices).graph, samples)
        > sqnr(graph, made.plain(choices).graph, samples) + 10
    )


def test_dead_channels_do_not_keep_the_live_ones_at_eight_bits():
    b, x = start(1, 16)
    hidden = layer(b, ops.Dense(), x, 16, 16, gains=np.where(np.arange(16) < 4, 1, 1e-9), name="hidden")
    graph = b.finish([layer(b, ops.Dense(), hidden, 4, 16)])
    choices = Choices(bits={"hidden": 4}, by_effect=frozenset(["hidden"]))
    made = refiner(graph, draw(graph), ["rounding"]).quantize(choices).graph
    assert 4 <= np.abs(named(made, "hidden").inputs[1].array).max() <= 16


def test_shared_weights_stay_shared():
    b, x = start(1, 20, 16)
    first = layer(b, ops.Dense(), x, 16, 16, name="first")
    graph = b.finish([b.add(ops.Dense(), first, *first.inputs[1:], name="second")])
    made = refiner(graph, correlated(x.shape, 16))
    fitted, _, verdicts = made.quantize(Choices(bits={"first": 4, "second": 4}))
    assert verdicts[-1].kept
    assert named(fitted, "first").inputs[1] is named(fitted, "second").inputs[1]


def test_scores_lose_their_common_level():
    b, x = start(1, 8)
    weights = b.constant(normal(4, 8) + 10 * normal(1, 8, seed=1))
    graph = b.finish([b.add(ops.Softmax(1), b.add(ops.Dense(), x, weights, b.constant(normal(4))))])
    samples = draw(graph, 96)
    made, plain = (refiner(graph, samples[:48], steps) for steps in (["scores"], ()))
    np.testing.assert_allclose(
        results(made.plain(Choices()).original, samples), results(graph, samples), atol=1e-4
    )
    assert (
        sqnr(graph, made.plain(Choices()).graph, samples[48:])
        > sqnr(graph, plain.plain(Choices()).graph, samples[48:]) + 6
    )


@pytest.mark.parametrize("pinned", [[], ["hidden"]])
def test_only_pinned_ranges_stay_as_given(pinned):
    graph = uneven()
    samples = draw(graph)
    ranges = calibrate(graph, samples) | {"hidden": Range(0, 51)}
    made = Refiner(graph, ranges, samples, Scheme(), pinned=pinned)
    assert (named(made.quantize(Choices()).graph, "hidden").type.scale == pytest.approx(0.2)) == bool(pinned)


@pytest.mark.parametrize("make", [convolutional, attention, uneven])
def test_promoting_every_tensor_equals_asking_for_int16(make):
    graph = make()
    samples = draw(graph)
    ranges = calibrate(graph, samples)
    promoted = Refiner(graph, ranges, samples, Scheme()).quantize(Choices(wide=frozenset(ranges))).graph
    asked = Refiner(graph, ranges, samples, Scheme(DType.INT16)).quantize(Choices()).graph
    assert fingerprint(promoted) == fingerprint(asked)


def test_a_promoted_relu6_is_cut_nowhere_below_six():
    b, x = start(1, 16, 8)
    gains = np.geomspace(1 / 30, 1, 8)
    hidden = layer(b, ops.Dense(bounds=ops.RELU6), x, 8, 8, gains=3 * gains, name="hidden")
    graph = b.finish([b.add(ops.Dense(), hidden, b.constant(normal(4, 8) / gains), b.constant(normal(4)))])
    made, louder = refiner(graph, draw(graph)), [[20 * x] for (x,) in draw(graph)]
    promoted = made.plain(Choices(wide=frozenset(["hidden"]))).original
    assert not np.allclose(results(made.plain(Choices()).original, louder), results(graph, louder), atol=1)
    np.testing.assert_allclose(results(promoted, louder), results(graph, louder), atol=1e-3)


def test_wide_tensors_have_headroom():
    graph = uneven()
    made = refiner(graph, draw(graph), ())
    hidden = named(made.plain(Choices(wide=frozenset(["hidden"]))).graph, "hidden")
    assert hidden.dtype is DType.INT16
    assert Range.held_by(hidden.type).high == pytest.approx(2 * calibrate(graph, draw(graph))["hidden"].high)


@pytest.mark.parametrize("count", [1, 2, 5, 16])
@pytest.mark.parametrize("make", [convolutional, attention])
def test_results_are_deterministic_however_few_the_samples(make, count):
    first, second = (
        refiner(graph, draw(graph, count)).quantize(Choices()).graph for graph in (make(), make())
    )
    assert fingerprint(first) == fingerprint(second)
