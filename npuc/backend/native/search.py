"""Finds the best schedule for a goal. Plans are cheap estimates; the promising ones are built and priced."""

import math
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from npuc.backend.generator import EffortName, Goal
from npuc.backend.native.groups import Options
from npuc.backend.native.planning import Plan, Planner
from npuc.backend.native.schedule import Allocated, Recipe, Schedule, Scheduler, recipe_for
from npuc.hardware.limits import ALIGNMENT

# Estimates this close count as equally fast, and the smaller schedule wins.
_SAME_SPEED = 1.005
# A layout whose best plan is this much slower than another's is not built: plans are seldom further off.
_PLAN_ERROR = 1.02
# Free memory is never in one piece, so weights are given this much more room than the plan counts on.
_FRAGMENTATION = 1.15
# The step by which a plan's memory is cut while its buffers do not pack into the budget. Each step builds a
# schedule, so it is about as large as what packing usually loses.
_SHRINK = 0.93
# Plans count on none, or on all, of a group's largest copy being lost between pieces of free memory.
_GRAINS = (0.0, 1.0)
# For the goal `balanced`, 16 KiB of arena have to save 1% of the cycles.
_BYTES_WORTH_ALL_CYCLES = 100 * 16 * 1024
# It gives up no more speed than this for a smaller arena, which is less than npuc gains on a large model.
_BALANCED_SLOWDOWN = 1.15
# The step between the sizes of arena that it considers.
_LADDER = 0.85
# Unless it may be of any slowness, the smallest arena adds only this share to the flash in commands, or so
# many bytes if that is more.
_MORE_FLASH, _MORE_FLASH_BYTES = 0.25, 32 * 1024
# It is compared with arenas of these sizes, which may take far fewer commands.
_ROOMIER = (1.01, 1.02, 1.04, 1.07)
# How many of the groups around a buffer that sticks out are tried with less memory.
_REPAIR_SITES = 3


class Effort(NamedTuple):
    beam_width: int
    longest_cascade: int
    packing_attempts: int
    repairs: int
    # Plans are inexact, so several are made, for these shares of the memory aimed at.
    shares: tuple[float, ...]


EFFORTS: dict[EffortName, Effort] = {
    "quick": Effort(4, 5, 30, 1, (1.0,)),
    "normal": Effort(16, 14, 200, 3, (1.0, 0.96, 0.85)),
    "thorough": Effort(64, 24, 1000, 8, (1.0, 0.99, 0.97, 0.94, 0.9, 0.85, 0.75, 0.6)),
}


def planners_for(scheduler: Scheduler, effort: Effort) -> list[Planner]:
    """One for each layout."""
    walker, tuner = scheduler.walker, scheduler.tuner
    return [Planner(Options(walker, layout, tuner, effort.longest_cascade)) for layout in scheduler.layouts]


class Search:
    def __init__(self, scheduler: Scheduler, planners: list[Planner], goal: Goal) -> None:
        self.scheduler, self.goal, self.effort = scheduler, goal, EFFORTS[goal.effort]
        self.planners = list(planners)
        self.ample = max(planner.ample for planner in self.planners)
        limits = [size for size in (goal.sram, scheduler.tuner.target.fast_bytes) if size is not None]
        self.limit = min([*limits, self.ample]) // ALIGNMENT * ALIGNMENT
        self._allocated: dict[Recipe, Allocated] = {}
        self._built: dict[Recipe, Schedule] = {}

    def run(self) -> Schedule:
        """The best schedule within the budget; failing that, the smallest there is."""
        # Dedicated SRAM is of no other use, so there is nothing to balance it against.
        if (
            self.goal.aim == "balanced"
            and not self.scheduler.tuner.target.fast
            and (found := self._balanced())
        ):
            return found
        if self.goal.aim == "memory":
            self._try_small(self.goal.max_slowdown)
        if not self._fitting():
            self._try_fast(self.limit)
        if not self._fitting():
            self._try_small(None)
            if self._fitting() and self.goal.aim != "memory":
                # The planners now have finer options, with which more than the smallest may fit.
                self._try_fast(self.limit)
        fitting = self._fitting()
        if not fitting:
            fast_bytes = self.scheduler.tuner.target.fast_bytes or 0
            return min(
                self._built.values(), key=lambda s: (s.fast_bytes > fast_bytes, s.arena_bytes, s.cycles)
            )
        if self.goal.aim != "memory":
            fewest = min(schedule.cycles for schedule in fitting)
            fitting = [schedule for schedule in fitting if schedule.cycles <= fewest * _SAME_SPEED]
        elif self.goal.max_slowdown:
            return min(fitting, key=lambda s: (_footprint(s.memory, s.flash), s.cycles))
        return min(fitting, key=lambda schedule: (schedule.memory, schedule.cycles))

    def _smallest(self, layout: int, best: Plan, cycles: float, commands: float) -> Plan:
        """Takes up finer options wherever the peak is, for as long as that lowers it."""
        small = self.planners[layout].smallest(best, cycles, commands)
        while (planner := self.planners[layout].refined(small)) is not self.planners[layout]:
            self.planners[layout], before = planner, small.need
            if (small := planner.smallest(small, cycles, commands)).need >= before:
                break
        return small

    def _balanced(self) -> Schedule | None:
        """Within what running layer by layer would take, the arena whose bytes still pay for themselves."""
        memory = min(self.limit, max(planner.layer_by_layer for planner in self.planners))
        cycles: dict[int, float] = {}
        while plans := self._fastest(memory):
            cycles[memory] = min(plan.cycles for plan in plans.values())
            if cycles[memory] > _BALANCED_SLOWDOWN * min(cycles.values()):
                del cycles[memory]
                break
            memory = int(memory * _LADDER) // ALIGNMENT * ALIGNMENT
        if not cycles:
            return None
        self._try_fast(min(cycles, key=lambda memory: _weighed(cycles[memory], memory)))
        return min(self._fitting(max(cycles)), key=lambda s: _weighed(s.cycles, s.memory), default=None)

    def _fitting(self, memory: float = math.inf) -> list[Schedule]:
        """Those within the budgets, and within this much of the memory that the search is about."""
        sram, fast = self.goal.sram, self.scheduler.tuner.target.fast_bytes or 0
        return [
            s
            for s in self._built.values()
            if (sram is None or s.arena_bytes <= sram) and s.fast_bytes <= fast
            if (s.fast_bytes if fast else s.arena_bytes) <= memory
        ]

    def _fastest(self, memory: int) -> dict[int, Plan]:
        return {i: found for i, planner in enumerate(self.planners) if (found := planner.plan(memory))}

    def _try_fast(self, limit: int) -> None:
        plans = self._fastest(limit)
        fewest = min((plan.cycles for plan in plans.values()), default=0)
        for layout in sorted(plans, key=lambda i: plans[i].cycles):
            if self._fitting(limit) and plans[layout].cycles > fewest * _PLAN_ERROR:
                break
            planner, best = self.planners[layout], plans[layout]
            lean = planner.smallest(best, best.cycles * _SAME_SPEED)
            roomy = min(int(lean.memory * _FRAGMENTATION), limit)
            for memory in {lean.memory, roomy}:
                self._build(layout, lean, memory)
            self._build(layout, best, limit)
            for share, grain in product(self.effort.shares, _GRAINS):
                if smaller := planner.plan(int(lean.memory * share), grain):
                    self._build(layout, smaller, roomy)
            self._shrink_until_it_fits(layout, lean.memory, limit)
        for schedule in sorted(self._fitting(limit), key=lambda s: s.cycles)[: len(self.effort.shares)]:
            self._reserve_for_copies(schedule)

    def _reserve_for_copies(self, schedule: Schedule) -> None:
        """Tensors that are packed first leave gaps in which no copy can start early."""
        recipe, tasks = schedule.recipe, schedule.allocated.sequenced.tasks
        if schedule.cycles <= _SAME_SPEED * sum(task.price.cycles for task in tasks):
            return
        for share in (1, _SHRINK):
            allocated = self.scheduler.allocate(replace(recipe, reserve=int(recipe.memory * share)))
            if allocated.height <= recipe.memory:
                self._finish(allocated)
                return

    def _shrink_until_it_fits(self, layout: int, memory: int, limit: int) -> None:
        while not self._fitting(limit) and (
            found := self.planners[layout].plan(memory := int(memory * _SHRINK))
        ):
            # On a U65 it may be the arena that is too large, which less of this memory cannot mend.
            if self._build(layout, found, limit) <= limit:
                return

    def _try_small(self, slowdown: float | None) -> None:
        fastest = self._fastest(self.ample)
        allowed = min(found.cycles for found in fastest.values()) * slowdown if slowdown else math.inf
        for layout, best in fastest.items():
            if best.cycles <= allowed:
                planner = self.planners[layout]
                more = max(_MORE_FLASH * (planner.weights + best.overhead), _MORE_FLASH_BYTES)
                small = self._smallest(layout, best, allowed, best.overhead + more if slowdown else math.inf)
                if slowdown:
                    small = _worth_its_commands(self.planners[layout], small)
                for share in self.effort.shares:
                    found = self.planners[layout].plan(int(small.memory / share))
                    # Beside dedicated SRAM, a plan that takes more of that may take less in all.
                    if found and (self.scheduler.tuner.target.fast or not self._fitting(found.need - 1)):
                        self._build(layout, found, found.memory)

    def _build(self, layout: int, chosen: Plan, memory: int) -> int:
        """Returns the memory that it came to.

        Where the buffers do not pack as tightly as planned, the groups there are made to need less.
        """
        best = self._allocate(layout, chosen, memory)
        self._finish(best)
        for _ in range(self.effort.repairs):
            if best.height <= memory or not (repairs := self._repairs(layout, chosen, best, memory)):
                break
            found, allocated = min(repairs, key=lambda pair: (max(pair[1].height, memory), pair[0].cycles))
            if allocated.height > best.height:
                break
            chosen, best = found, allocated
        self._finish(best)
        return best.height

    def _repairs(
        self, layout: int, chosen: Plan, allocated: Allocated, memory: int
    ) -> list[tuple[Plan, Allocated]]:
        steps, excess, repairs = allocated.topmost_steps(), allocated.height - memory, []
        near = [o for o in chosen.options if o.group.start <= steps.stop and steps.start <= o.group.end]
        for option in sorted(near, key=lambda o: o.saving - o.memory)[:_REPAIR_SITES]:
            for less in (excess, excess // 4, ALIGNMENT):
                caps = (*chosen.caps, (option.group.start, option.memory - option.saving - max(less, 1)))
                if found := self.planners[layout].plan(chosen.memory, chosen.grain, caps):
                    repairs.append((found, self._allocate(layout, found, memory)))
                    break
        return repairs

    def _allocate(self, layout: int, chosen: Plan, memory: int) -> Allocated:
        recipe = recipe_for(chosen, layout, self.scheduler.walker)
        recipe = replace(recipe, memory=memory // ALIGNMENT * ALIGNMENT)
        if recipe not in self._allocated:
            self._allocated[recipe] = self.scheduler.allocate(recipe)
        return self._allocated[recipe]

    def _finish(self, allocated: Allocated) -> None:
        # Emission takes most of the time, and can only add to the memory.
        least = sum(region.height for region in allocated.regions.values())
        is_beaten = self.goal.aim == "memory" and any(s.memory < least for s in self._fitting())
        if allocated.recipe not in self._built and not is_beaten:
            self._built[allocated.recipe] = self.scheduler.finish(allocated)


def _worth_its_commands(planner: Planner, small: Plan) -> Plan:
    """The last hundredths of the arena can take a great many."""
    plans = [small, *filter(None, (planner.plan(int(small.memory * more)) for more in _ROOMIER))]
    best = min(plans, key=lambda plan: _footprint(plan.need, planner.weights + plan.overhead))
    return best._replace(memory=max(best.need, small.memory))


def _footprint(memory: int, flash: int) -> float:
    """A hundredth less memory is worth a hundredth more flash, and any flash where there is little."""
    return memory * max(flash, _MORE_FLASH_BYTES / _MORE_FLASH)


def _weighed(cycles: float, memory: int) -> float:
    return cycles * (1 + memory / _BYTES_WORTH_ALL_CYCLES)
