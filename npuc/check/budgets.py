"""What a build needs of each memory, and what it may have."""

from typing import NamedTuple

from npuc.artifact import BuildRecord, Program
from npuc.check.gates import GateResult
from npuc.config import Budgets
from npuc.errors import InputError
from npuc.targets import Target


class Needs(NamedTuple):
    """Bytes, as the budgets of these names count them."""

    sram: int
    flash: int


def capacities(target: Target) -> dict[str, int | None]:
    """By the budgets that they stand for."""
    return {"sram": target.arena_capacity, "flash": target.constants_capacity}


def needs(budgets: Budgets, target: Target, program: Program, build: BuildRecord) -> Needs:
    """A budget that is a whole memory also has to hold the constants, if they lie there too."""
    arena, constants = _sizes(budgets, program, build)
    return Needs(arena + constants if _is_shared(budgets, target) else arena, constants)


def counts_more_than_arena(budgets: Budgets, target: Target) -> bool:
    return budgets.budget_for != "artifact" or _is_shared(budgets, target)


def judge_budgets(budgets: Budgets, target: Target, program: Program, build: BuildRecord) -> list[GateResult]:
    used = needs(budgets, target, program, build)
    is_counted = _is_shared(budgets, target) and budgets.flash == budgets.sram
    limits = (
        ("sram", used.sram, budgets.sram),
        ("flash", used.flash, None if is_counted else budgets.flash),
        ("fast_scratch", program.fast_bytes, target.fast_bytes),
    )
    return [GateResult(name, None, size, limit, size <= limit) for name, size, limit in limits if limit]


def fits(budgets: Budgets, target: Target, program: Program, build: BuildRecord) -> bool:
    """Whether a target's capacities hold a build of these sizes."""
    whole = Budgets(target.arena_capacity, target.constants_capacity, budgets.budget_for)
    return all(gate.passed for gate in judge_budgets(whole, target, program, build))


def about_capacities(budgets: Budgets, target: Target, program: Program, build: BuildRecord) -> list[str]:
    """Warnings for a build that meets its budgets, and still does not fit."""
    if not all(gate.passed for gate in judge_budgets(budgets, target, program, build)):
        return []
    if not fits(budgets, target, program, build):
        return [f"This build is within its budgets, but larger than the memories of {target.name}."]
    for_interpreter = Budgets(budgets.sram, budgets.flash, "tflite_micro")
    if build.tflite_micro and not fits(for_interpreter, target, program, build):
        return [
            f"The C export fits {target.name}, but the .ethosu.tflite with TFLite Micro's records does not. "
            "For that, compile with --budget-for tflite-micro."
        ]
    return []


def _is_shared(budgets: Budgets, target: Target) -> bool:
    is_whole = budgets.sram is not None and budgets.sram == target.constants_capacity
    return is_whole and target.arena == target.constants


def _sizes(budgets: Budgets, program: Program, build: BuildRecord) -> tuple[int, int]:
    if budgets.budget_for == "artifact":
        return program.arena_bytes, len(program.constants)
    if build.tflite_micro is None:
        raise InputError(
            "budget_for is tflite_micro, but this build has no figures for it: it has no .ethosu.tflite, "
            "or an earlier npuc made it. Leave out --budget-for, and deploy with 'npuc export --format c'."
        )
    return build.tflite_micro.arena_bytes, build.tflite_micro.file_bytes
