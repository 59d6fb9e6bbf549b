"""The order of copies in a stream."""

from npuc.hardware.operations import SHRAM, Dma
from npuc.runtime import decode_streams
from tests.text_models import Compiled, normal, saved

# A 16-bit table fills all the slots, so the second has to wait until the first has been used.
TWO_TABLES = """g (float[8, 64] x, float[8, 64] z) => (float[1, 256] y) {
    a = Tanh(x) b = Add(a, z) c = Sigmoid(b) d = Mul(c, z) e = Add(d, x)
    mean = ReduceMean(e, first)
    y = MatMul(mean, weights)
}"""


def test_weights_that_would_be_late_overtake_a_table(tmp_path):
    model = saved(tmp_path, TWO_TABLES, first=[0], weights=(64, 256))
    built = Compiled(
        model, {"x": normal(8, 8, 64), "z": normal(8, 8, 64)[::-1]}, precision="int16", goal="speed"
    )
    (stream,) = decode_streams(built.artifact.program).values()
    is_table = [op.destination.region == SHRAM for op in stream.operations if isinstance(op, Dma)]
    assert is_table[:3] == [True, False, True]
