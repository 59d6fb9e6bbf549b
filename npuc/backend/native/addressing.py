"""From a piece of a layer, and the places of its tensors, to an operation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from npuc.backend.native.layers import Layer, Variant
from npuc.backend.native.tensors import Storage, View
from npuc.hardware.limits import MAX_STRIDE
from npuc.hardware.npus import Box, round_up
from npuc.hardware.operations import (
    BRICK,
    CHAIN_BUFFERS,
    Compute,
    FeatureMap,
    Kernel,
    Kind,
    Padding,
    Sampling,
    Span,
)


class Place(NamedTuple):
    region: int
    bricks: bool = False
    # For a rolling buffer, how many rows it holds. Row y of the tensor is at y modulo that.
    ring: int | None = None
    offset: int = 0
    # For a rolling buffer that holds one patch at a time: its columns and, if only some, its channels.
    columns: int | None = None
    channels: int | None = None


def row_bytes(storage: Storage, bricks: bool) -> int:
    _, width, depth = storage.shape
    return width * (round_up(depth, BRICK) if bricks else depth) * storage.element_size


def stored_bytes(storage: Storage, place: Place) -> int:
    return (place.ring or storage.shape.height) * _line(storage, place)


def _line(storage: Storage, place: Place) -> int:
    _, width, depth = storage.shape
    depth = place.channels or (round_up(depth, BRICK) if place.bricks else depth)
    return (place.columns or width) * depth * storage.element_size


def feature_map(view: View, place: Place, rows: range, columns: int, channels: range) -> FeatureMap:
    storage, size = view.storage, view.element.size
    line, height, width = _line(storage, place), len(rows), place.columns or storage.shape.width
    if (corner := view.corner) is None:
        stride_y, stride_x = view.strides[0] * size, view.strides[1] * size
        # A stride that is never taken gets a usual value, whatever the view has.
        stride_x = stride_x if columns > 1 else max(stride_x, len(channels) * size)
        stride_y = stride_y if height > 1 else max(stride_y, columns * stride_x)
        first, within = 0, (view.offset + rows.start * view.strides[0] + channels.start) * size
        if view.first_row is not None:
            (first, within), stride_y = divmod(within, line), line
    else:
        stride_y, stride_x = line, (BRICK if place.bricks else storage.shape.depth) * size
        first, channel = corner.height + rows.start, corner.depth + (0 if place.channels else channels.start)
        within = corner.width * stride_x + channel * size * (width if place.bricks else 1)
    if place.ring:
        first %= place.ring
    above = min(height, place.ring - first) if place.ring else height
    top = place.offset + within
    return FeatureMap(
        place.region,
        Box(height, columns, len(channels)),
        view.element,
        (top + first * line, 0, top if above < height else 0, 0),
        above,
        above,
        columns,
        stride_y,
        stride_x,
        BRICK * size * width if place.bricks else size,
        place.bricks,
        view.zero_point,
    )


def operation(
    layer: Layer,
    places: Mapping[Storage, Place],
    rows: range,
    channels: range,
    variant: Variant,
    weights: tuple[Span, ...] = (),
    scales: tuple[Span, ...] = (),
) -> Compute:
    """Some rows and channels of a layer's output. The block is still to be chosen."""
    maps = layer.inputs
    if layer.stream_block_depth:
        maps, streams = maps[:1], maps[1:]
        weights = tuple(Span(places[x.storage].region, places[x.storage].offset, x.size) for x in streams)
    inputs = iter([_input(layer, x, places[x.storage], rows, channels) for x in maps])
    ofm = feature_map(layer.output, places[layer.output.storage], rows, layer.output.shape[1], channels)
    if layer.stacked:
        return replace(
            _member(layer, [_one_above_the_other(*inputs)], ofm, rows, variant, weights, scales),
            padding=Padding(),
        )
    if not layer.chain:
        return _member(layer, list(inputs), ofm, rows, variant, weights, scales)
    members: list[Compute] = []
    for number, member in enumerate(layer.chain):
        link = layer.chain[number - 1].output.storage if number else None
        own = [_link(number - 1, x, ofm.shape) if x.storage is link else next(inputs) for x in member.inputs]
        result = ofm if member is layer.chain[-1] else _link(number, member.output, ofm.shape)
        if members:
            op = _member(member, own, result, rows, Variant(micro_block=variant.micro_block))
            members.append(replace(op, wide_accumulators=layer.wide_accumulators))
        else:
            members.append(_member(member, own, result, rows, variant, weights, scales))
    return replace(members[0], chained=tuple(members[1:]))


def _one_above_the_other(upper: FeatureMap, lower: FeatureMap) -> FeatureMap:
    shape = upper.shape._replace(height=upper.shape.height + lower.shape.height)
    return replace(upper, shape=shape, bases=(upper.bases[0], 0, lower.bases[0], 0))


def _link(number: int, view: View, shape: Box) -> FeatureMap:
    return FeatureMap.internal(CHAIN_BUFFERS[number], shape, view.element, view.zero_point)


def _input(layer: Layer, x: View, place: Place, rows: range, channels: range) -> FeatureMap:
    _, columns, depth = x.shape
    # Only a layer with weights is cut into slices of channels.
    is_sliced = layer.weights and depth > 1 if layer.follows_output(x) else layer.kind is Kind.DEPTHWISE
    if layer.sampling:
        _, columns = layer.sampling[1].inputs(0, layer.output.shape[1], columns)
    elif not layer.follows_output(x) and not layer.kind.is_copy:
        columns = min(_right_edge(layer), columns)
    lines = range(*layer.input_rows(x, rows.start, rows.stop))
    return feature_map(x, place, lines, columns, channels if is_sliced else range(depth))


def _right_edge(layer: Layer) -> int:
    """Of its last window."""
    return (layer.output.shape[1] - 1) * layer.kernel.stride_x + layer.kernel.width - layer.padding.left


def _member(
    layer: Layer,
    inputs: Sequence[FeatureMap],
    ofm: FeatureMap,
    rows: range,
    variant: Variant,
    weights: tuple[Span, ...] = (),
    scales: tuple[Span, ...] = (),
) -> Compute:
    k, (tall, wide, _), padding, sampling = layer.kernel, layer.inputs[0].shape, Padding(), layer.sampling
    if sampling:
        (unit, step, offset), (first, _) = sampling[0], sampling[0].inputs(rows.start, rows.stop, tall)
        sampling = Sampling(unit, step, rows.start * step + offset - first * unit), sampling[1]
    elif not layer.follows_output(layer.inputs[0]) and not layer.kind.is_copy:
        top = rows.start * k.stride_y - layer.padding.top
        below = top + (len(rows) - 1) * k.stride_y + k.height - tall
        padding = Padding(max(-top, 0), layer.padding.left, max(below, 0), max(_right_edge(layer) - wide, 0))
    stride_y = k.stride_y if k.stride_y <= MAX_STRIDE else 1
    return Compute(
        layer.kind,
        inputs[0],
        ofm,
        layer.activation,
        layer.scale,
        layer.rounding,
        Kernel(k.height, k.width, stride_y, k.stride_x, k.dilation_y, k.dilation_x, variant.part_kernel),
        padding,
        weights=weights,
        scales=scales,
        ifm2=inputs[1] if len(inputs) > 1 else None,
        scalar=layer.scalar,
        scalar_zero_point=layer.scalar_zero_point,
        swapped=layer.swapped,
        operand_mode=layer.operand_mode,
        scale_a=layer.scale_a,
        scale_b=layer.scale_b,
        wide_accumulators=layer.wide_accumulators,
        micro_block=variant.micro_block,
        weight_format=variant.weight_format,
        input_scales=layer.input_scales,
        sampling=sampling,
        order=layer.order,
        backwards=layer.backwards,
    )
