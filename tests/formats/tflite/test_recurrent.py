"""Recurrent builtins: floats against LiteRT, and integers against TFLite Micro."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from npuc.backend.generator import Goal
from npuc.backend.link import link
from npuc.backend.native import NativeGenerator
from npuc.backend.regions import generate_with_regions
from npuc.errors import InputError
from npuc.formats.tflite.reader import read_tflite
from npuc.hardware.operations import SHRAM, Dma
from npuc.lower import Executor, Feedback
from npuc.ops.composed.looping import Loops
from npuc.passes.schedule import optimize
from npuc.targets import load_target
from tests.backend.native.harness import on_npu
from tests.formats.tflite.handmade import Model, options, random_array
from tests.streams import assert_streams_like_tflite_micro

ACTIVATIONS = schema.ActivationFunctionType
STEPS, BATCH, DEPTH, CELLS = 3, 2, 5, 6


class Recurrent(Model):
    def __init__(self, hybrid=False, seed=0):
        super().__init__()
        self.rng, self.hybrid = np.random.default_rng(seed), hybrid

    def floats(self, *shape):
        return self.constant(random_array(self.rng, shape, "float32"))

    def weights(self, *shape):
        if not self.hybrid:
            return self.floats(*shape)
        return self.constant(self.rng.integers(-127, 128, shape, np.int8), (self.rng.uniform(2e-3, 9e-3), 0))

    def variable(self, *args):
        index = self.tensor(*args)
        self.graph.tensors[index].isVariable = True
        return index

    def lstm_weights(self, coupled=False, peepholes=False, hidden=None):
        def gates(make, *shape, count=4):
            return [-1 if coupled else make(*shape), *(make(*shape) for _ in range(count - 1))]

        return [
            *gates(self.weights, CELLS, DEPTH),
            *gates(self.weights, CELLS, hidden or CELLS),
            *(gates(self.weights, CELLS, count=3) if peepholes else [-1] * 3),
            *gates(self.floats, CELLS),
            *([self.weights(hidden, CELLS), self.floats(hidden)] if hidden else [-1] * 2),
        ]

    def lstm_states(self, hidden=None):
        return [self.variable((BATCH, hidden or CELLS)), self.variable((BATCH, CELLS))]


def leading(time_major):
    return (STEPS, BATCH) if time_major else (BATCH, STEPS)


def float_lstm(
    hybrid=False, norms=False, single=False, coupled=False, peepholes=False, hidden=None, **values
):
    m, values = Recurrent(hybrid), {"fusedActivationFunction": ACTIVATIONS.TANH} | values
    front = (BATCH,) if single else leading(values.get("timeMajor"))
    operands = [m.input((*front, DEPTH)), *m.lstm_weights(coupled, peepholes, hidden), *m.lstm_states(hidden)]
    operands += [m.floats(CELLS) if norms and (i or not coupled) else -1 for i in range(4)]
    kind = ("LSTM", "LSTM") if single else ("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM")
    m.op(kind[0], operands, m.tensor((*front, hidden or CELLS)), options(kind[1], **values))
    return m.content()


def bidirectional(merge, time_major):
    m, front = Recurrent(), leading(time_major)
    operands = [m.input((*front, DEPTH)), *m.lstm_weights(), *m.lstm_weights(peepholes=True)]
    results = [m.tensor((*front, 2 * CELLS))] if merge else [m.tensor((*front, CELLS)) for _ in range(2)]
    values = {"fusedActivationFunction": ACTIVATIONS.TANH, "mergeOutputs": merge, "timeMajor": time_major}
    operands += [*m.lstm_states(), *m.lstm_states(), *[-1] * 9]
    m.op("BIDIRECTIONAL_SEQUENCE_LSTM", operands, results, options("BidirectionalSequenceLSTM", **values))
    return m.content()


def rnn(kind, name, front, **values):
    m = Recurrent()
    weights = [m.floats(CELLS, DEPTH), m.floats(CELLS, CELLS), m.floats(CELLS)]
    operands = [m.input((*front, DEPTH)), *weights, m.variable((BATCH, CELLS))]
    m.op(kind, operands, m.tensor((*front, CELLS)), options(name, **values))
    return m.content()


def svdf(rank, memory):
    m, filters = Recurrent(), rank * CELLS
    weights = [m.floats(filters, DEPTH), m.floats(filters, memory), m.floats(CELLS)]
    operands = [m.input((BATCH, DEPTH)), *weights, m.variable((BATCH, memory * filters))]
    values = options("SVDF", rank=rank, fusedActivationFunction=ACTIVATIONS.RELU)
    m.op("SVDF", operands, m.tensor((BATCH, CELLS)), values)
    return m.content()


FLOAT = {
    "plain": float_lstm(),
    "time major": float_lstm(timeMajor=True, cellClip=0.5),
    "relu": float_lstm(fusedActivationFunction=ACTIVATIONS.RELU6),
    "coupled": float_lstm(coupled=True),
    "peepholes": float_lstm(peepholes=True, cellClip=0.5),
    "projection": float_lstm(hidden=4, projClip=0.7),
    "norms": float_lstm(norms=True),
    "everything": float_lstm(norms=True, coupled=True, peepholes=True, hidden=4, cellClip=0.8),
    "hybrid": float_lstm(hybrid=True, peepholes=True),
    "one step": float_lstm(single=True, peepholes=True, hidden=4),
    "both ways": bidirectional(False, False),
    "both ways merged": bidirectional(True, True),
    "rnn": rnn("RNN", "RNN", (BATCH,), fusedActivationFunction=ACTIVATIONS.TANH),
    "rnn sequence": rnn("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNN", leading(False)),
    "svdf": svdf(1, 3),
    "svdf of rank 2": svdf(2, 4),
    "svdf without memory": svdf(2, 1),
}


@pytest.mark.parametrize("name", FLOAT)
def test_floats_stream_like_litert(name):
    graph, rng = optimize(read_tflite(FLOAT[name], {})), np.random.default_rng(1)
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    litert = Interpreter(model_content=FLOAT[name], experimental_op_resolver_type=plain)
    litert.allocate_tensors()
    executor, feedback = Executor(graph), Feedback(graph)
    start = [state.start(graph.inputs[state.input].type) for state in graph.states]
    for _ in range(5):
        x = random_array(rng, graph.inputs[0].shape, "float32")
        litert.set_tensor(litert.get_input_details()[0]["index"], x)
        litert.invoke()
        feedback.take(results := executor.run_raw(feedback.into([x, *start])))
        for got, detail in zip(results, litert.get_output_details(), strict=False):
            # LiteRT rounds the activations of a hybrid operator to 8 bits.
            tolerance = 0.02 if name == "hybrid" else 1e-4
            np.testing.assert_allclose(got, litert.get_tensor(detail["index"]), tolerance, tolerance)


def integer_lstm(dtype, cell_scale, seed=0, coupled=False, **values):
    m, front = Recurrent(hybrid=True, seed=seed), leading(values.get("timeMajor"))
    narrow = dtype == "int8"
    source, hidden = ((0.043, -9), (0.0071, 5)) if narrow else ((1.7e-4, 0), (2.9e-5, 0))
    weights, reach = m.lstm_weights(coupled), 5000 if narrow else 10**6
    sums = [m.rng.integers(-reach, reach, CELLS, "int32" if narrow else "int64") for _ in range(4)]
    weights[11:15] = [m.constant(bias, (1e-4, 0)) for bias in sums]
    states = [m.variable((BATCH, CELLS), dtype, hidden), m.variable((BATCH, CELLS), "int16", (cell_scale, 0))]
    m.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [m.input((*front, DEPTH), dtype, source), *weights, *states, *[-1] * 4],
        m.tensor((*front, CELLS), dtype, hidden),
        options("UnidirectionalSequenceLSTM", fusedActivationFunction=ACTIVATIONS.TANH, **values),
    )
    return m.content()


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize(
    ("bits", "values"),
    [
        (12, {}),
        (11, {"timeMajor": True, "cellClip": 0.7}),
        (15, {"cellClip": 10.0}),
        (9, {"timeMajor": True}),
    ],
)
def test_integers_stream_like_tflite_micro_on_the_npu(dtype, bits, values):
    content = integer_lstm(dtype, 2.0**-bits, bits, **values)
    graph, rng = optimize(read_tflite(content, {})), np.random.default_rng(2)
    calls = [random_array(rng, graph.inputs[0].shape, dtype) for _ in range(5)]
    assert_streams_like_tflite_micro(content, graph, on_npu(graph).program, calls)


def test_one_step_of_a_wide_integer_lstm_goes_gate_by_gate(monkeypatch):
    monkeypatch.setitem(globals(), "STEPS", 1)
    monkeypatch.setitem(globals(), "CELLS", 96)
    content = integer_lstm("int8", 2.0**-11)
    graph, rng = optimize(read_tflite(content, {})), np.random.default_rng(2)
    program = on_npu(graph, aim="memory").program
    assert program.arena_bytes < 24 * BATCH * CELLS
    calls = [random_array(rng, graph.inputs[0].shape, "int8") for _ in range(5)]
    assert_streams_like_tflite_micro(content, graph, program, calls)


def test_an_integer_lstm_loads_one_table_for_all_its_steps():
    built = on_npu(optimize(read_tflite(integer_lstm("int8", 2.0**-12), {})))
    assert sum(isinstance(op, Dma) and op.destination.region == SHRAM for op in built.operations) == 1


def test_an_integer_lstm_that_stays_a_loop_still_streams_like_tflite_micro():
    content, target = integer_lstm("int8", 2.0**-12), load_target("ethos-u55-128")
    graph, rng = optimize(read_tflite(content, {}, loops=Loops(unroll=1))), np.random.default_rng(2)
    code = generate_with_regions(NativeGenerator(), graph, target, Goal(effort="quick"))
    linked = link(code.placed, target.accelerator, target.cpu)
    assert len(linked.control_nodes) == 1
    calls = [random_array(rng, graph.inputs[0].shape, "int8") for _ in range(3)]
    assert_streams_like_tflite_micro(content, graph, linked.program, calls)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (integer_lstm("int8", 2**-12, coupled=True), "integers and coupled gates"),
        (integer_lstm("int8", 0.001), "steps of a power of two"),
        (float_lstm(diagonalRecurrentTensors=True), "diagonalRecurrentTensors"),
    ],
    ids=["coupled", "cell scale", "diagonal"],
)
def test_refusals(content, message):
    with pytest.raises(InputError, match=message):
        read_tflite(content, {})
