import tracemalloc

import numpy as np
import pytest

from npuc.calibration.histogram import Histogram
from npuc.calibration.ranges import METHODS, calibrate
from npuc.errors import InputError
from npuc.ops import RELU, Add, Clamp, Mul
from npuc.ops.composed.looping import add_counted_loop
from npuc.quant import Range
from tests.quant.graphs import normal, start


def measured(values, method, **options):
    """The range of a tensor whose samples are the rows of `values`."""
    b, x = start(*values.shape[1:])
    return calibrate(b.finish([x]), ([row] for row in values.astype(np.float32)), method, **options)["x"]


def squared_error(values, low, high):
    step = (high - low) / 255
    return np.square(values - (np.round((values.clip(low, high) - low) / step) * step + low)).mean()


def test_minmax_covers_every_sample_of_every_node():
    b, x = start(100)
    graph = b.finish([b.add(Clamp(bounds=RELU), x, name="relu")])
    values = normal(20, 100)
    ranges = calibrate(graph, ([row] for row in values))
    assert ranges == {"x": Range(values.min(), values.max()), "relu": Range(0, values.max())}


def test_moving_average_weighs_earlier_batches_by_the_momentum():
    values = np.zeros((40, 2))
    values[[3, 16, 39]] = [[-4, 8], [0, 16], [-11, 2]]
    assert measured(values[:32], "moving_average", momentum=0.75) == Range(-3, 10)
    assert measured(values, "moving_average", momentum=0.75) == Range(-4, 9)


@pytest.mark.parametrize("factors", [[1e-3, 1, 30], [30, 1, 1e-3], [1e-30, 1e30, 0]])
def test_a_grown_histogram_equals_numpys(factors):
    parts = [normal(50_000, seed=i).clip(-1, None) * np.float32(f) for i, f in enumerate(factors)]
    histogram = Histogram()
    for part in parts:
        histogram.add(part, float(np.abs(part).max()))
    counts, edges = histogram.bins()
    values = np.concatenate(parts).astype(np.float64)
    assert len(counts) >= 2048
    np.testing.assert_array_equal(counts, np.histogram(values[values != 0], edges)[0])


@pytest.mark.parametrize("percentile", [90, 99.9, 100])
def test_percentile_is_numpys_on_each_side(percentile):
    values = normal(50, 4000) + 0.5
    got = measured(values, "percentile", percentile=percentile)
    assert got.high == pytest.approx(np.percentile(values[values > 0], percentile), abs=0.01)
    assert -got.low == pytest.approx(np.percentile(-values[values < 0], percentile), abs=0.01)


def test_mse_is_as_good_as_a_search_on_the_values_themselves():
    values = np.abs(np.random.default_rng(0).laplace(size=(100, 4000)))
    best = min(squared_error(values, 0, high) for high in np.linspace(4, values.max(), 60))
    assert squared_error(values, 0, measured(values, "mse").high) < 1.03 * best


def test_kl_drops_a_far_outlier_and_keeps_the_bulk():
    values = normal(100, 4000)
    values[7, 0] = 60
    got = measured(values, "kl")
    assert 3 < got.high < 10
    assert got.low < -3


@pytest.mark.parametrize("method", ["percentile", "kl", "mse"])
def test_the_zeros_of_a_relu_do_not_move_the_range(method):
    values = np.abs(normal(20, 5000))
    sparse = np.concatenate([values, np.zeros((20, 95_000))], axis=1)
    assert measured(sparse, method, percentile=99).high == measured(values, method, percentile=99).high


def test_repeated_values_do_not_make_kl_clip():
    values = np.abs(normal(20, 10_000))
    values[:, ::2] = np.resize([0.11, 0.23, 0.37, 0.52], 5000)
    assert measured(values, "kl").high > 3


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("pair", [(0, 0), (3, 3), (-2, -1), (5, 6), (0, 1e-42), (-3e38, 3e38)])
def test_degenerate_tensors_stay_within_their_extremes(method, pair):
    values = np.array([pair] * 3, np.float32)
    got = measured(values, method)
    assert (got.low, got.high) == pytest.approx(values[0].tolist(), rel=0.02, abs=1e-40)


@pytest.mark.parametrize("method", METHODS)
def test_memory_does_not_grow_with_the_samples(method):
    b, x = start(20_000)
    graph = b.finish([b.add(Clamp(bounds=RELU), x)])

    def peak(count):
        tracemalloc.start()
        calibrate(graph, ([normal(20_000, seed=i)] for i in range(count)), method)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(40) * 1.1 > peak(160)


def test_the_first_node_to_overflow_is_named_by_its_source():
    b, x = start(2)
    for source in ("fine", "overflows", "later"):
        b.focus("square", [source])
        x = b.add(Mul(), x, x)
    with pytest.raises(InputError, match="'overflows' gives infinity on calibration sample 2"):
        calibrate(b.finish([x]), [[np.float32([1, 2])], [np.float32([1, 1e15])]], "kl")


def test_bad_requests_are_refused():
    with pytest.raises(InputError, match="input 'x' holds NaN"):
        measured(np.array([[1, np.nan]]), "minmax")
    with pytest.raises(InputError, match="no samples"):
        measured(np.zeros((0, 2)), "minmax")
    with pytest.raises(InputError, match="Did you mean 'percentile'"):
        measured(np.zeros((1, 2)), "percentil")


@pytest.mark.parametrize("count", [1, 70])
def test_a_counted_loop_is_measured_on_every_step_of_every_sample(count):
    b, x = start(1, 4)

    def step(_, carried):
        return [b.add(Add(), b.add(Mul(), carried[0], b.constant([[-1.5]]), name="scaled"), x)]

    graph, rows = b.finish(add_counted_loop(b, [b.constant(np.ones((1, 4)))], step, 5)), normal(count, 1, 4)
    seen, value = [], np.ones(rows.shape)
    for _ in range(5):
        seen.append(-1.5 * value)
        value = seen[-1] + rows
    found = calibrate(graph, [[row] for row in rows])["scaled"]
    assert (found.low, found.high) == pytest.approx((np.min(seen), np.max(seen)))
