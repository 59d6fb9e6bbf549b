"""Keeps a state inside a .tflite file, so that firmware neither writes nor reads it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ai_edge_litert import schema_py_generated as schema

from npuc.formats.tflite.emitter import ModelWriter, Tensor
from npuc.formats.tflite.versions import version
from npuc.ir import Array, DType

# Those that can be copied to and from a variable tensor.
_RANKS = range(1, 6)


@dataclass(frozen=True)
class HiddenState:
    name: str
    before: Tensor
    after: Tensor
    start: Array


def hide_states(w: ModelWriter, states: Sequence[HiddenState], prefer_resources: bool) -> None:
    """Loads each state ahead of all operators, and stores it behind them.

    The memory plan does not keep a tensor from one call to the next, so each state gets room of its own.
    """
    if not states:
        return
    body, w.operators = w.operators, []
    if prefer_resources or not all(_starts_as_variable(x) and x.before.type.rank in _RANKS for x in states):
        stores = _as_resources(w, states)
        w.operators += body
        for handle, state in zip(stores, states, strict=True):
            w.effect("ASSIGN_VARIABLE", [handle, state.after], [], schema.AssignVariableOptionsT())
    else:
        stores = [w.variable(state.before.type, f"{state.name}/kept") for state in states]
        for variable, state in zip(stores, states, strict=True):
            _copy(w, variable, state.before)
        w.operators += body
        for variable, state in zip(stores, states, strict=True):
            _copy(w, state.after, variable)


def _starts_as_variable(state: HiddenState) -> bool:
    """TFLite Micro fills a variable tensor with its zero point if it is int8, and otherwise with 0."""
    type = state.before.type
    return bool((state.start == (type.zero_point if type.dtype is DType.INT8 else 0)).all())


def _copy(w: ModelWriter, source: Tensor, target: Tensor) -> None:
    """Not by RESHAPE, with which LiteRT cannot write a variable tensor, and which NXP's delegate claims."""
    number = version("BROADCAST_TO", [source.type], target.type, None)
    w.effect("BROADCAST_TO", [source, w.integers(target.type.shape)], [target], None, number)


def _as_resources(w: ModelWriter, states: Sequence[HiddenState]) -> list[Tensor]:
    with w.callee("initialize") as index:
        for state in states:
            operands = [_handle(w, state), w.constant(state.start, state.before.type.quant)]
            w.effect("ASSIGN_VARIABLE", operands, [], schema.AssignVariableOptionsT())
    w.effect("CALL_ONCE", [], [], schema.CallOnceOptionsT(index))
    handles = [_handle(w, state) for state in states]
    for handle, state in zip(handles, states, strict=True):
        w.effect("READ_VARIABLE", [handle], [state.before], schema.ReadVariableOptionsT())
    return handles


def _handle(w: ModelWriter, state: HiddenState) -> Tensor:
    handle = w.resource(f"{state.name}/handle")
    w.effect("VAR_HANDLE", [], [handle], schema.VarHandleOptionsT("", state.name))
    return handle
