"""What to say of a build that its board has no room for."""

from npuc.check.budgets import capacities, fits
from npuc.check.gates import GateResult
from npuc.config import Config
from npuc.pipeline.outcome import Outcome
from npuc.targets import Target, list_boards

_NAMED_BOARDS = 3


def is_capacity(gate: GateResult, target: Target) -> bool:
    """Whether its limit is all that the board has, so that it cannot be raised."""
    return gate.limit == capacities(target).get(gate.gate)


def about_excess(outcome: Outcome) -> list[str]:
    target = outcome.executable.target
    memories = {"sram": target.arena, "flash": target.constants}
    sentences = [
        f"That is {x.value - x.limit:,} bytes more than {target.name} has for it in {memories[x.gate]}."
        for x in outcome.failures
        if is_capacity(x, target)
    ]
    if sentences and target.arena == target.constants:
        sentences.append("That memory holds both the arena and the constants.")
    if sentences and (names := roomier_boards(outcome)):
        sentences.append(f"A build of this size fits {', '.join(names)}.")
    return sentences


def roomier_boards(outcome: Outcome) -> list[str]:
    """Those of the same family come first, then those with the same NPU."""
    target, program, build = outcome.executable.target, outcome.executable.program, outcome.executable.build
    assert build is not None
    budgets = Config(budget_for=build.config.get("budget_for", "artifact")).budgets

    def likeness(board: Target) -> tuple[int, bool]:
        is_alike = [x == y for x, y in zip(board.name.split("-"), target.name.split("-"), strict=False)]
        return [*is_alike, False].index(False), board.accelerator == target.accelerator

    boards = [x for x in list_boards() if fits(budgets, x, program, build)]
    return [x.name for x in sorted(boards, key=likeness, reverse=True)[:_NAMED_BOARDS]]
