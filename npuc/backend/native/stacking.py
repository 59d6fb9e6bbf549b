"""A sum as a depthwise convolution, which a U55's output unit scales twice as fast.

The operands stay where they are. Each is read as two long rows of one brick, and is one tile of an input with
four rows. A kernel with two taps, two rows apart, then meets each element with its partner.
"""

from dataclasses import replace

from npuc.backend.native.layers import Layer
from npuc.backend.native.layout import Layout
from npuc.backend.native.tensors import View
from npuc.hardware.limits import MAX_EXTENT
from npuc.hardware.operations import BRICK, Kernel, Kind, Round

_ROWS = 2


def can_stack(layer: Layer, layout: Layout) -> bool:
    """Whether the three tensors have their elements in one order, with nothing between them."""
    views, (width, rest) = (*layer.inputs, layer.output), divmod(layer.output.size, _ROWS * BRICK)
    if not layer.taps or rest or width > MAX_EXTENT or layer.output.storage in layer.reads:
        return False
    if not all(x.is_whole and x.shape == layer.output.shape and x.storage.data is None for x in views):
        return False
    orders = {x.storage.shape if layout[x.storage].bricks else None for x in views}
    is_padded = any(shape and shape.depth % BRICK for shape in orders)
    return len(orders) == 1 and not is_padded and len({layout[x.storage].region for x in layer.inputs}) == 1


def stacked(layer: Layer) -> Layer:
    def flat(x: View) -> View:
        shape = _ROWS, x.size // (_ROWS * BRICK), BRICK
        return replace(View.whole(x.storage, x.element, shape), zero_point=x.zero_point)

    return Layer(
        Kind.DEPTHWISE,
        tuple(map(flat, layer.inputs)),
        flat(layer.output),
        layer.activation,
        layer.table,
        rounding=Round.NATURAL,
        kernel=Kernel(_ROWS + 1, 1, dilation_y=_ROWS),
        weights=layer.taps,
        stacked=True,
    )
