"""Finds the layers that have the same weights, as the steps of an unrolled loop do, whatever their scales."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable

from npuc.backend.native.layers import Layer, Step

# Fewer weights than this save less than the commands for a second address cost.
_FEWEST = 64


def leaders(steps: Iterable[Step], order_follows_stride: bool) -> dict[Layer, Layer]:
    """For each layer that shares its weights, the one among them with the most work.

    All take that one's order of weights, so that the same compressed stream serves them.
    """
    alike = defaultdict[object, list[Layer]](list)
    for layer in steps:
        if isinstance(layer, Layer) and layer.weights and (values := layer.weights.values).size >= _FEWEST:
            form = layer.kind, layer.inputs[0].element.size, layer.kernel.dilation_y, layer.kernel.dilation_x
            strides = (layer.kernel.stride_y, layer.kernel.stride_x) if order_follows_stride else ()
            digest = hashlib.sha256(values.tobytes()).digest()
            alike[form, strides, values.shape, values.dtype, digest].append(layer)
    return {
        layer: leader
        for group in alike.values()
        if len(group) > 1
        for leader in [max(group, key=lambda layer: layer.output.size)]
        for layer in group
    }
