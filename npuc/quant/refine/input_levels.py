"""Ranges for inputs that were integers once: pixels, a sensor's readings, a fixed-point front end's features.

Such an input repeats a few values, above all in silence or in a flat region. Their rounding errors are then
alike everywhere and add up, where those of other values average out.
"""

import numpy as np

from npuc.ir import Array
from npuc.quant.ranges import Range, Scheme

# A value is on a level if it is nearer than this share of a step.
_TOLERANCE = 1e-3
# Fewer distinct values may be evenly spaced by chance.
_FEWEST_LEVELS = 16
_NUDGE, _NUDGED_SHARE = 1 + 1 / 128, 0.6


def on_own_levels(values: Array, span: Range, scheme: Scheme) -> Range | None:
    """The narrowest range around `span` that holds every level exactly. None if there is none."""
    span |= Range(0.0, 0.0)
    levels, dtype = np.union1d(np.unique(values), [span.low, 0.0, span.high]), scheme.dtype
    steps = dtype.max if scheme.symmetric else dtype.max - dtype.min
    if not _FEWEST_LEVELS <= len(levels) <= 2**8:
        return None
    step = span.magnitude / round(span.magnitude / np.diff(levels).min())
    below, above = round(-span.low / step), round(span.high / step)
    needed = max(below, above) if scheme.symmetric else below + above
    if needed > steps or np.abs(levels / step - np.rint(levels / step)).max() > _TOLERANCE:
        return None
    fine = step / (steps // needed)
    if scheme.symmetric:
        return Range(-steps * fine, steps * fine)
    # The steps that are left over go to both sides, by their lengths.
    negative = round(steps * below / needed)
    return Range(-negative * fine, (steps - negative) * fine)


def off_the_ties(values: Array, span: Range, scheme: Scheme) -> Range:
    """A slightly wider range for an input whose own levels fall halfway between those of `span`.

    Pixels scaled to run from -1 to 1 do, and would all get the largest error that rounding can make.
    """

    def error(option: Range) -> float:
        type = scheme.encoding(option)
        return float(np.square((type.dequantize(type.quantize(values)) - values) / type.scale).mean())

    wider = Range(span.low * _NUDGE, span.high * _NUDGE)
    return wider if error(wider) < _NUDGED_SHARE * error(span) else span
