"""A step for each output channel's weights, by what its errors do to the outputs.

A channel's noise grows with the square of its step, and its compressed size falls by a bit a weight when the
step doubles. For a given size, the noise is therefore least when every channel makes the same.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from npuc.ir import Array, DType, Graph, Node, Quant, Rebuilder, TensorType
from npuc.quant.ranges import MIN_SCALE
from npuc.quant.refine.profile import by_group

# With 0.5 all channels would make the same noise. But the effects are estimates, and the compressor codes
# neighbouring channels alike, so half of that does better.
_POWER = 0.25
# No channel's step is more than this many times the median, however little the samples show of it.
_MOST_COARSENESS = 8.0
# A channel whose weights do less than this share of the mean harm is dead. Most of a layer's may be.
_DEAD = 1e-4


def channel_steps(layer: Node, bits: float, importance: Array, input_power: Array) -> Array:
    """The median live channel has these bits. `importance` is of the results, `input_power` of the input."""
    weights = by_group(layer, layer.inputs[1].array)
    peaks = np.abs(weights).max((2, 3)).astype(np.float64)
    powers = np.broadcast_to(input_power, layer.inputs[0].shape[-1:]).reshape(len(weights), -1)
    noise = importance.reshape(peaks.shape) * powers.mean(1, keepdims=True)
    harm = noise * peaks**2
    if not (live := harm > _DEAD * harm.mean()).any():
        noise, live = np.ones(peaks.shape), peaks >= 0
    least = np.median(noise[live]) / _MOST_COARSENESS ** (1 / _POWER)
    shares = np.maximum(noise, least) ** -_POWER
    steps = shares * np.median((peaks / shares)[live]) / (2 ** (bits - 1) - 1)
    return np.asarray(np.maximum(np.maximum(steps, peaks / DType.INT8.max), MIN_SCALE).ravel())


def with_steps(graph: Graph, steps: Mapping[Node, Array]) -> Graph:
    """The float graph with the weights of these layers rounded. The quantizer keeps their scales."""
    b = Rebuilder(graph)

    def make(node: Node, inputs: list[Node]) -> Node:
        if node in steps:
            weights, quant = inputs[1], Quant(tuple(steps[node]), (0,) * len(steps[node]), 0)
            type = TensorType(DType.INT8, weights.shape, quant)
            inputs[1] = replace(weights, type=type, data=type.quantize(weights.array))
        return b.keep(node, inputs)

    b.visit(make)
    return b.result()
