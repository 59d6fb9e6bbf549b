"""LSTM, RNN and SVDF, which are unrolled. Their states are variable tensors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuc import ops
from npuc.formats.tflite.call import Call, Reader
from npuc.formats.tflite.rows import Writer
from npuc.formats.tflite.source import Unsupported, enum_name
from npuc.ir import Array, Builder, DType, Node, Op, Shape, require
from npuc.ops.composed import integer_svdf
from npuc.ops.composed.cells import Activation, Cell, Gate, Lstm, Projection, Rnn
from npuc.ops.composed.integer_lstm import cell_for
from npuc.ops.composed.picking import span
from npuc.ops.composed.recurrent import unroll
from npuc.ops.functions import apply

# Each gate's place among the four operands of a kind, in the order in which the cells take the gates.
_GATES = {"input": 0, "forget": 1, "output": 3, "new": 2}
_PEEPHOLES = ("input", "forget", "output")
_HYBRID = ("asymmetricQuantizeInputs",)


@dataclass(frozen=True)
class _Operands:
    """Where those of one direction of an LSTM start."""

    weights: int = 1
    states: int = 18
    norms: int | None = 20

    def of(self, gate: str) -> tuple[int, int, int]:
        """Its weights, recurrent weights and bias."""
        first = self.weights + _GATES[gate]
        return first, first + 4, first + 11

    @property
    def peepholes(self) -> range:
        return range(self.weights + 8, self.weights + 11)

    @property
    def projection(self) -> int:
        return self.weights + 15


def _sigmoid(b: Builder, x: Node) -> Node:
    return apply(b, "sigmoid", x)


def _is_tanh(call: Call) -> bool:
    return enum_name(schema.ActivationFunctionType, call.option("fusedActivationFunction")) == "TANH"


def _activation(call: Call) -> Activation:
    if _is_tanh(call):
        return lambda b, x: apply(b, "tanh", x)
    bounds = call.bounds
    return lambda b, x: x if bounds == ops.UNBOUNDED else b.add(ops.Clamp(bounds=bounds), x)


def _clip(limit: float) -> ops.Bounds:
    return ops.Bounds(-limit, limit) if limit > 0 else ops.UNBOUNDED


def _parameter(call: Call, index: int, shape: Shape) -> Node:
    x = call.constant(index, "weights")
    require(x.shape == shape, f"operand {index} is {x.type}, but its shape has to be {list(shape)}")
    return x


def _reals(call: Call, index: int, shape: Shape) -> Array:
    """Integer weights on a float input only save space: the operator means their real values."""
    x = _parameter(call, index, shape)
    if not (x.dtype.is_float or (x.dtype is DType.INT8 and x.type.quant)):
        raise Unsupported(f"{x.dtype} weights on a float input")
    return x.type.dequantize(x.array)


def _rows(call: Call, index: int) -> int:
    x = call.constant(index, "weights")
    require(x.rank == 2, f"operand {index} has to be a matrix, but is {x.type}")
    return x.shape[0]


def _float_input(call: Call) -> Node:
    if not call.input().dtype.is_float:
        raise Unsupported(f"an input of {call.input().dtype}")
    return call.input()


def _lstm_sizes(call: Call, at: _Operands) -> tuple[int, int]:
    """Of the hidden state and of the cell state."""
    cells = _rows(call, at.of("new")[0])
    return _rows(call, at.projection) if call.optional(at.projection) else cells, cells


def _float_lstm(call: Call, at: _Operands) -> Cell:
    (hidden, cells), depth = _lstm_sizes(call, at), call.input().shape[-1]
    gates, norms = {}, {}
    for name in list(_GATES)[0 if call.optional(at.weights) else 1 :]:
        weights, recurrent, bias = map(
            partial(_reals, call), at.of(name), ((cells, depth), (cells, hidden), (cells,))
        )
        if at.norms and call.optional(at.norms + _GATES["forget"]):
            norms[name], bias = (_reals(call, at.norms + _GATES[name], (cells,)), bias), np.zeros(cells)
        gates[name] = Gate(weights, recurrent, bias)
    places = zip(_PEEPHOLES, at.peepholes, strict=True)
    peepholes = {name: _reals(call, index, (cells,)) for name, index in places if call.optional(index)}
    projection, limit = None, _clip(call.option("projClip"))
    if call.optional(at.projection):
        shift = _reals(call, at.projection + 1, (hidden,)) if call.optional(at.projection + 1) else None
        projection = Projection(_reals(call, at.projection, (hidden, cells)), shift, limit)
    squash, cell_clip = _activation(call), _clip(call.option("cellClip"))
    return Lstm(call.b, gates, _sigmoid, squash, squash, peepholes, norms, cell_clip, projection)


def _integer_lstm(call: Call, at: _Operands) -> Cell:
    _require_plain(call, at)
    x, hidden, cell = call.input().type, call.input(at.states).type, call.input(at.states + 1).type
    size = _rows(call, at.weights)
    shapes = (size, x.shape[-1]), (size, size), (size,)
    gates = [list(map(partial(_parameter, call), at.of(name), shapes)) for name in _GATES]
    weights, recurrent, biases = zip(*gates, strict=True)
    quants = [w.type.quant if w.dtype is DType.INT8 else None for w in (*weights, *recurrent)]
    if not all(quant and quant.zero_points == (0,) for quant in quants):
        raise Unsupported("weights that are not int8 with one scale and a zero point of 0")
    sums = {DType.INT8: DType.INT32, DType.INT16: DType.INT64}.get(x.dtype)
    if not (x.quant and hidden.quant and hidden.dtype is x.dtype) or any(y.dtype is not sums for y in biases):
        raise Unsupported(f"{x.dtype} inputs, an {hidden.dtype} hidden state and {biases[0].dtype} biases")
    if (
        cell.dtype is not DType.INT16
        or cell.zero_point
        or not 2**-15 <= cell.scale < 1
        or _is_odd(cell.scale)
    ):
        raise Unsupported("a cell state that is not int16 in steps of a power of two")
    if not hidden.encodes_like(call.result):
        raise Unsupported("a result whose scale or zero point is not the hidden state's")
    bias = np.concatenate([y.array for y in biases])
    kind = cell_for(size, steps=x.shape[_time_axis(call)])
    return kind(call.b, weights, recurrent, bias, x, hidden, call.option("cellClip"))


def _is_odd(scale: float) -> bool:
    return math.frexp(scale)[0] != 0.5


def _require_plain(call: Call, at: _Operands) -> None:
    """TFLite Micro, which defines the integer results, has only the plain cell."""
    extras = {
        "coupled gates": not call.optional(at.weights),
        "peepholes": any(map(call.optional, at.peepholes)),
        "a projection": call.optional(at.projection),
        "layer normalization": at.norms and call.optional(at.norms + 1),
        "an activation other than TANH": not _is_tanh(call),
    }
    if found := [name for name, present in extras.items() if present]:
        raise Unsupported(f"integers and {' and '.join(found)}")
    call.option("projClip")  # It has no projection to clip.


def _run(
    call: Call, cell: Cell, x: Node, sizes: Sequence[int], first: int, time_axis: int, reverse: bool = False
) -> Node:
    """Runs from the states that start at operand `first`, and stores their last values."""
    require(x.rank == 3, f"the input cannot be {call.input().type}")
    initial = [_state(call, first + i, (x.shape[1 - time_axis], size)) for i, size in enumerate(sizes)]
    sequence, last = unroll(cell, x, tuple(initial), time_axis=time_axis, reverse=reverse, loops=call.loops)
    for index, state in enumerate(last, first):
        _store(call, index, state)
    return sequence


def _state(call: Call, index: int, shape: Shape) -> Node:
    state = call.input(index)
    fits = state.dtype.is_float == call.input().dtype.is_float and state.type.size == math.prod(shape)
    require(fits, f"a state is {state.type}, which does not fit {shape[0]} rows of {shape[1]}")
    return ops.reshape(call.b, state, shape)


def _store(call: Call, index: int, state: Node) -> None:
    call.assign(index, ops.reshape(call.b, state, call.input(index).shape))


def _time_axis(call: Call) -> int:
    return 0 if call.option("timeMajor") else 1


def _lstm(call: Call, x: Node, time_axis: int) -> Node:
    at = _Operands()
    cell = (_float_lstm if x.dtype.is_float else _integer_lstm)(call, at)
    return _run(call, cell, x, _lstm_sizes(call, at), at.states, time_axis)


def _rnn(call: Call, x: Node, time_axis: int) -> Node:
    size, depth = _rows(call, 1), _float_input(call).shape[-1]
    gate = Gate(_reals(call, 1, (size, depth)), _reals(call, 2, (size, size)), _reals(call, 3, (size,)))
    return _run(call, Rnn(call.b, {"new": gate}, _activation(call)), x, [size], 4, time_axis)


def _read_sequence(run: Callable[[Call, Node, int], Node], call: Call) -> Node:
    require(call.input().rank == 3, f"the input cannot be {call.input().type}")
    return run(call, call.input(), _time_axis(call))


def _read_one_step(run: Callable[[Call, Node, int], Node], call: Call) -> Node:
    x = _float_input(call)
    require(x.rank == 2, f"the input cannot be {x.type}")
    result = run(call, ops.reshape(call.b, x, (1, *x.shape)), 0)
    return ops.reshape(call.b, result, result.shape[1:])


def _read_bidirectional_lstm(call: Call) -> Sequence[Node]:
    x, time_axis = _float_input(call), _time_axis(call)
    require(x.rank == 3, f"the input cannot be {x.type}")
    if any(call.operands[39:]):
        raise Unsupported("an auxiliary input")
    results = [
        _run(call, _float_lstm(call, at), x, _lstm_sizes(call, at), at.states, time_axis, reverse)
        for at, reverse in ((_Operands(1, 35, None), False), (_Operands(18, 37, None), True))
    ]
    return [ops.concat(call.b, results, 2)] if call.option("mergeOutputs") else results


def _read_svdf(call: Call) -> Node:
    """Each filter keeps its last responses and weighs them over time, and `rank` filters add up to a unit."""
    b, x, rank, filters = call.b, call.input(), call.option("rank"), _rows(call, 1)
    require(x.rank == 2 and rank > 0 and filters % rank == 0, f"rank {rank} does not fit {filters} filters")
    batch, memory, units = x.shape[0], call.input(2).type.size // filters, filters // rank
    if not x.dtype.is_float:
        return _integer_svdf(call, filters, memory, units)
    features, times = _reals(call, 1, (filters, x.shape[1])), _reals(call, 2, (filters, memory))
    bias = _reals(call, 3, (units,)) if call.optional(3) else np.zeros(units)
    responses = b.add(ops.Dense(), x, b.constant(features), b.constant(np.zeros(filters)))
    history = ops.reshape(b, responses, (batch, 1, filters))
    # Only this operator sees the state, so it may as well hold the filters last.
    before = ops.reshape(b, _state(call, 4, (batch, memory * filters)), (batch, memory, filters))
    if memory > 1:
        history = ops.concat(b, [span(b, before, 1, 1, memory - 1), history], 1)
    _store(call, 4, history)
    kernel = b.constant(times.reshape(units, rank, memory).transpose(0, 2, 1)[:, :, None, :])
    image = ops.reshape(b, history, (batch, memory, 1, filters))
    sums = b.add(ops.Conv(ops.Window((memory, 1))), image, kernel, b.constant(bias))
    return _activation(call)(b, ops.reshape(b, sums, (batch, units)))


def _integer_svdf(call: Call, filters: int, memory: int, units: int) -> Node:
    b, x = call.b, call.input()
    features, times = _parameter(call, 1, (filters, x.shape[1])), _parameter(call, 2, (filters, memory))
    bias = _parameter(call, 3, (units,)) if call.optional(3) else b.constant(np.zeros(units, np.int32))
    state = _state(call, 4, (x.shape[0], filters, memory))
    types = [x.type, features.type, call.result, times.type, state.type]
    if not all(type.quant and type.quant.axis is None for type in types):
        raise Unsupported("integers that do not have one scale")
    is_known = {type.dtype for type in types[:3]} == {DType.INT8} and bias.dtype is DType.INT32
    is_plain = state.dtype is DType.INT8 or (state.dtype is DType.INT16 and not state.type.zero_point)
    if not (is_known and is_plain and times.dtype is state.dtype):
        raise Unsupported(f"{x.dtype} inputs, an {state.dtype} state and {times.dtype} weights over time")
    call.option("fusedActivationFunction")  # The integer kernels leave it to the result's range.
    history = ops.reshape(b, integer_svdf.responses(b, x, features, state.type), (*state.shape[:2], 1))
    if memory > 1:
        history = ops.concat(b, [span(b, state, 2, 1, memory - 1), history], 2)
    _store(call, 4, history)
    return integer_svdf.weighed(b, history, times, bias, call.result)


READERS: dict[str, Reader] = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": Reader(
        _read_bidirectional_lstm, schema.BidirectionalSequenceLSTMOptionsT, _HYBRID
    ),
    "LSTM": Reader(partial(_read_one_step, _lstm), schema.LSTMOptionsT, _HYBRID),
    "RNN": Reader(partial(_read_one_step, _rnn), schema.RNNOptionsT, _HYBRID),
    "SVDF": Reader(_read_svdf, schema.SVDFOptionsT, _HYBRID),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Reader(
        partial(_read_sequence, _lstm), schema.UnidirectionalSequenceLSTMOptionsT, _HYBRID
    ),
    "UNIDIRECTIONAL_SEQUENCE_RNN": Reader(partial(_read_sequence, _rnn), schema.SequenceRNNOptionsT, _HYBRID),
}
WRITERS: dict[type[Op], Writer] = {}
