"""Large float convolutions in onnxruntime, except those of one tap: a matrix product is quicker in numpy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from npuc.ir import CHANNELS_FIRST, CHANNELS_LAST, Array, Node
from npuc.lower import evaluate_node
from npuc.ops import UNBOUNDED, Conv

# A session takes milliseconds to make, which fewer multiply-adds than this do not earn back.
_LEAST_WORK = 2**20
# Depthwise products cost numpy about this many times more than those of a matrix product.
_DEPTHWISE_COST = 16
# Enough for the layers of a large model, and for those of its quantized form.
_MOST_SESSIONS = 256
_OPSET, _IR_VERSION, _FATAL_ONLY = 17, 8, 4


def evaluate_quickly(node: Node, operands: Sequence[Array]) -> Array:
    """`evaluate_node`, but for the order of sums. Which way a node goes does not depend on the batch."""
    op = node.op
    if not (isinstance(op, Conv) and all(x.dtype.is_float for x in (node, *node.inputs))):
        return evaluate_node(node, operands)
    x, weights, bias = operands
    work = math.prod(node.shape[1:3]) * weights.size * (_DEPTHWISE_COST if weights.shape[3] == 1 else 1)
    if work < _LEAST_WORK or op.window.taps == 1:
        return evaluate_node(node, operands)
    session = _session(op, x.shape[1:], _Constant(id(weights), weights), _Constant(id(bias), bias))
    (result,) = session.run(None, {"x": np.ascontiguousarray(x, np.float32)})
    return np.asarray(result)


@dataclass(frozen=True)
class _Constant:
    """Compares by identity, and keeps the array alive so that no other can take its place."""

    identity: int
    values: Array = field(compare=False)


@lru_cache(maxsize=_MOST_SESSIONS)
def _session(op: Conv, image: tuple[int, ...], weights: _Constant, bias: _Constant) -> Any:
    import onnxruntime  # Slow to load, and small models never need it.
    from onnx import TensorProto, helper, numpy_helper

    window, kernel = op.window, weights.values.transpose(CHANNELS_FIRST)
    constants = {"weights": kernel, "bias": bias.values}
    geometry: dict[str, Any] = {"strides": window.strides, "dilations": window.dilations, "pads": window.pads}
    steps: list[tuple[str, list[str], dict[str, Any]]] = [
        ("Transpose", [], {"perm": CHANNELS_FIRST}),
        ("Conv", ["weights", "bias"], geometry | {"group": image[2] // kernel.shape[1]}),
        ("Transpose", [], {"perm": CHANNELS_LAST}),
    ]
    if op.bounds != UNBOUNDED:
        constants |= {"low": np.array(op.bounds.low), "high": np.array(op.bounds.high)}
        steps.insert(2, ("Clip", ["low", "high"], {}))
    names = ["x", *(f"step{index}" for index in range(len(steps)))]
    graph = helper.make_graph(
        [
            helper.make_node(kind, [names[index], *operands], [names[index + 1]], **attributes)
            for index, (kind, operands, attributes) in enumerate(steps)
        ],
        "conv",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ("samples", *image))],
        [helper.make_tensor_value_info(names[-1], TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(x, np.float32), name) for name, x in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
    options = onnxruntime.SessionOptions()
    # A pool of threads or of memory for each layer would cost more than it gains.
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
    options.enable_mem_pattern, options.log_severity_level = False, _FATAL_ONLY
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
