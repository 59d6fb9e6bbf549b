"""PyTorch's operators, both as exported and after `run_decompositions`. A module holds one family."""

from npuc.formats.pt2.emitter import ROWS
from npuc.formats.pt2.families import (
    elementwise,
    indexing,
    layers,
    quantized,
    recurrent,
    reductions,
    shapes,
    spectra,
)

__all__ = [
    "ROWS",
    "elementwise",
    "indexing",
    "layers",
    "quantized",
    "recurrent",
    "reductions",
    "shapes",
    "spectra",
]
