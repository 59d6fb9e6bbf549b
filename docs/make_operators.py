"""Writes the page of operators from the tables that the compiler itself uses."""

import textwrap
from collections.abc import Iterable
from pathlib import Path

from npuc.backend.native.limits import Limit
from npuc.formats.onnx import control, qoperators
from npuc.formats.onnx import families as onnx
from npuc.formats.pt2.families import ROWS
from npuc.formats.tflite import families as tflite
from npuc.ops import OPERATORS

PAGE = Path(__file__).parent / "reference/operators.md"

_TEMPLATE = """\
# Operators

<!-- Written by docs/make_operators.py. -->

[Integer forms](integer-forms.md) explains how these are computed.

## ONNX

Opset 9 and later, with functions and external data. Any other operator is accepted where all its inputs are
constants, or where ONNX defines it in terms of these, as it does `Attention`.
An attribute value that is not handled is refused by name.

{onnx}

## TFLite

{tflite}

npuc also reads [`IF` and `WHILE`](../guide/control-flow.md), `CALL_ONCE` and the operators on variables.

## PyTorch

In [`.pt2` programs](../guide/pytorch.md), with their in-place forms and `cond`:

{pytorch}

## Inside npuc

The readers express all of the above in npuc's own operators, which reports name. These can be exported
to TFLite, where TFLite Micro computes exactly the same:

{exported}

These cannot:

{not_exported}

## What runs on the CPU

With the native back end, an operator runs on the NPU unless one of these holds. The report gives the source
node, the reason and the cost.

{limits}
"""


def page() -> str:
    exported = {name for name, kind in OPERATORS.items() if kind in tflite.WRITERS}
    return _TEMPLATE.format(
        onnx=_listed({*onnx.READERS, *qoperators.SPELLINGS, *control.KINDS}),
        tflite=_listed(tflite.READERS),
        pytorch=_listed(ROWS),
        exported=_listed(exported),
        not_exported=_listed(OPERATORS.keys() - exported),
        limits="\n".join(f"- {limit.value[0].upper()}{limit.value[1:]}." for limit in Limit),
    )


def _listed(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)), 110)


if __name__ == "__main__":
    PAGE.write_text(page())
