"""Picks the fastest sequence of groups that fits a memory, by dynamic programming.

Time alone does not rank two beginnings: one may have left the DMA free to fetch later weights. So each
position keeps a front of states that trade cycles against bytes fetched ahead.
"""

import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from npuc.backend.native.groups import Option, Options
from npuc.ir import Array

# A byte of commands is held to be worth this many cycles.
_CYCLES_PER_OVERHEAD_BYTE = 1.0
# A front holds the state that is best if this share of what was fetched turns out to be of use.
_USES = np.array([0.001, 0.3, 0.65, 1.0])
# A group that needs this share of a plan's memory is likely to set it next.
_NEAR_THE_PEAK = 0.9
_COLUMNS = (
    "memory",
    "saving",
    "cycles",
    "flash",
    "copied",
    "first_copy",
    "largest_copy",
    "buffers",
    "tail",
    "overhead",
)

Caps = tuple[tuple[int, int], ...]


class Plan(NamedTuple):
    options: tuple[Option, ...]
    memory: int
    cycles: float
    # Free memory comes in pieces, so a copy finds room less readily the larger it is. This share of a
    # group's largest copy is held to be lost between the pieces.
    grain: float = 0.0
    # Lower limits on memory for the groups that hold certain steps.
    caps: Caps = ()

    @property
    def need(self) -> int:
        return max(option.memory - option.saving for option in self.options)

    @property
    def overhead(self) -> int:
        return sum(option.overhead for option in self.options)


class _Ending:
    """The options that end at one position, with a column for each of their figures."""

    def __init__(self, options: list[Option]) -> None:
        self.options = options
        self.starts = np.array([option.group.start for option in options])
        self.columns = {name: np.array([[getattr(o, name)] for o in options], float) for name in _COLUMNS}
        self.need = (self.columns["memory"] - self.columns["saving"])[:, 0]

    def after(self, states: Array, memory: int, pace: float, grain: float) -> Array:
        """A state is cycles so far, bytes fetched ahead, and the memory that its last group left free."""
        (elapsed, ahead, room), o = states[:, self.starts], self.columns
        # Rows that an output is about to grow into are no place for weights.
        spare = np.maximum(memory - o["memory"], 0)
        ahead = np.minimum(ahead, np.minimum(o["buffers"] + spare, room - grain * o["largest_copy"])).clip(0)
        missing = o["copied"] - ahead
        computing = o["cycles"] + (o["first_copy"] - ahead).clip(0) * pace
        cycles = np.maximum(computing, o["flash"] + (missing > 0) * (missing * pace + o["tail"]))
        # Nothing is fetched across a step on the CPU, which has no cycles here.
        ahead = np.minimum((cycles - o["flash"]) / pace - missing, spare) * (o["cycles"] > 0)
        elapsed = elapsed + cycles + o["overhead"] * _CYCLES_PER_OVERHEAD_BYTE
        return np.stack([elapsed, ahead, np.broadcast_to(spare, ahead.shape)])


class Planner:
    def __init__(self, options: Options, more: Sequence[Option] = ()) -> None:
        self._options, self._more = options, more
        self._pace, self.layer_by_layer = options.cycles_per_byte, options.layer_by_layer()
        by_end: list[list[Option]] = [[] for _ in options.starting_at]
        for option in chain(*options.starting_at, more):
            by_end[option.group.end - 1].append(option)
        self._endings = list(map(_Ending, by_end))
        least = np.full(len(by_end) + 1, float(options.floor))
        for end, ending in enumerate(self._endings, 1):
            least[end] = np.maximum(least[ending.starts], ending.need).min()
        # The smallest memory in which some sequence fits, and one beyond which none gets faster.
        self.least = int(least[-1])
        self.weights = weights = sum(
            max(o.copied for o in ending if o.group.start == i) for i, ending in enumerate(by_end)
        )
        self.ample = max((o.memory for ending in by_end for o in ending), default=0) + weights + options.floor

    def refined(self, plan: Plan) -> "Planner":
        """With finer options for the groups that set this plan's memory. Itself, if there are no new ones."""
        peaks = (o.group for o in plan.options if o.memory - o.saving > _NEAR_THE_PEAK * plan.need)
        more = [
            x for group in peaks for x in self._options.finer(group.start, group.end) if x not in self._more
        ]
        return Planner(self._options, [*self._more, *more]) if more else self

    def plan(self, memory: int, grain: float = 0.0, caps: Caps = ()) -> Plan | None:
        """None if no sequence fits."""
        states = np.zeros((3, len(self._endings) + 1, len(_USES)))
        choices = []
        for end, ending in enumerate(self._endings, 1):
            reached = ending.after(states, memory, self._pace, grain)
            reached[0, ending.need > memory] = np.inf
            for step, cap in caps:
                reached[0, (ending.starts <= step) & (step < end) & (ending.need > cap)] = np.inf
            reached = reached.reshape(3, -1)
            choices.append((reached[0] - _USES[:, None] * self._pace * reached[1]).argmin(axis=1))
            states[:, end] = reached[:, choices[-1]]
        if memory < self.least or np.isinf(states[0, -1, 0]):
            return None
        chosen, end, state = [], len(self._endings), 0
        while end:
            index, state = divmod(int(choices[end - 1][state]), len(_USES))
            chosen.append(self._endings[end - 1].options[index])
            end = chosen[-1].group.start
        return Plan(tuple(reversed(chosen)), memory, float(states[0, -1, 0]), grain, caps)

    def smallest(self, high: Plan, cycles: float, commands: float = math.inf) -> Plan:
        """The plan with the least memory within `cycles` and `commands`, given one that is within them."""
        low = middle = self.least
        while True:
            found = self.plan(middle)
            if found and found.cycles <= cycles and found.overhead <= commands:
                high = found
            else:
                low = middle
            if high.memory - low <= max(high.memory // 256, 16):
                return high
            middle = (low + high.memory) // 2
