"""Elementwise primitives."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from npuc import primitives as prim
from npuc.backend.native.select.context import DTYPES, INT32, Context, Sink, element_of, reduced, scaled_by
from npuc.backend.native.select.elementwise import elementwise, loaded
from npuc.backend.native.tensors import View
from npuc.backend.native.u55.sums import plain_sum, taps_for
from npuc.hardware.operations import Element, Factor, Kind, Round
from npuc.hardware.u55.uses import OPERAND_MULTIPLIERS
from npuc.ir import DType
from npuc.primitives import Scale, Store

# The left shift that the NPU gives the operands of a rescaling ADD or SUB, by element size.
_HEADROOM = {1: 20, 2: 15}
_HALF = Scale.of(0.5)
# With fewer elements, a sum takes hardly longer than its start.
_LONG_SUM = 256


def select_elementwise(c: Context, op: prim.Elementwise, inputs: Sequence[View], sink: Sink) -> None:
    kind = Kind[op.kind.upper()]
    operands = [x.around(load.zero_point) for x, load in zip(inputs, op.loads, strict=True)]
    fields = _narrow_fields(kind, op, operands, sink)
    if fields is not None and sink.view.element == INT32 and "operand_mode" not in fields:
        _wide(c, kind, operands, reduced(op.scale), sink)
    elif fields is None or sink.view.element == INT32:
        wide = [loaded(c, x, load) for x, load in zip(operands, op.loads, strict=True)]
        _wide(c, kind, wide, op.scale, sink)
    elif kind in (Kind.MIN, Kind.MAX):
        stored = replace(sink, store=replace(sink.store, zero_point=0))
        elementwise(c, kind, [x.around(0) for x in operands], stored, **fields)
    else:
        elementwise(c, kind, operands, sink, **_quickest(c, op, operands[0].element, fields, sink.view.size))


def _quickest(
    c: Context, op: prim.Elementwise, element: Element, fields: dict[str, Any], size: int
) -> dict[str, Any]:
    is_worth_a_search = "operand_mode" in fields and element.size == 1 and size >= _LONG_SUM
    if not is_worth_a_search:
        return fields
    if c.allows(OPERAND_MULTIPLIERS) and (found := plain_sum(op, DTYPES[element])):
        fields = scaled_by(found.scale) | {"scale_a": Factor(found.a), "scale_b": found.b}
    return fields | {"taps": taps_for(op, DTYPES[element])}


def _narrow_fields(
    kind: Kind, op: prim.Elementwise, operands: Sequence[View], sink: Sink
) -> dict[str, Any] | None:
    """The fields of one operation on 8 or 16-bit operands, if one computes it."""
    element = operands[0].element
    if element == INT32 or operands[-1].element != element:
        return None
    plain = all(not load.headroom and load.scale.is_identity for load in op.loads)
    if kind in (Kind.MIN, Kind.MAX):
        alike = {load.zero_point for load in op.loads} == {sink.store.zero_point}
        same_type = element_of(sink.store.dtype) == element
        return {} if plain and alike and same_type and op.scale.is_identity else None
    if plain and kind in (Kind.MUL, Kind.ADD, Kind.SUB):
        return scaled_by(op.scale)
    headroom = _HEADROOM[element.size]
    if kind in (Kind.ADD, Kind.SUB) and all(load.headroom == headroom for load in op.loads):
        for mode, (rescaled, halved) in enumerate((op.loads, op.loads[::-1]), 1):
            if halved.scale == _HALF and rescaled.scale.rounding is _HALF.rounding:
                factor = Factor(rescaled.scale.multiplier, rescaled.scale.shift - headroom)
                return scaled_by(op.scale) | {"operand_mode": mode, "scale_a": factor}
    return None


def _wide(c: Context, kind: Kind, operands: Sequence[View], scale: Scale, sink: Sink) -> None:
    """From or into 32 bits the NPU can shift a result, but multiplying it takes an operation of its own."""
    shifts = kind in (Kind.MUL, Kind.ADD, Kind.SUB)
    direct = scale.is_identity or (shifts and scale.multiplier == 1)
    if kind in (Kind.MIN, Kind.MAX, Kind.SHL, Kind.CLZ):
        direct = direct and sink.store == Store.whole(DType.INT32)
    target = sink if direct else Sink.plain(c.temporary(INT32, sink.view.shape))
    fields = scaled_by(scale if direct else Scale()) if shifts else {}
    elementwise(
        c, kind, operands, target, **fields, **({"rounding": Round.NATURAL} if kind is Kind.SHR else {})
    )
    if not direct:
        c.rescale(target.view, scale, sink)
