"""The named steps of a build, and which of them the `debug` section turns off."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from npuc.config.debug import Debug
from npuc.errors import InputError, suggest
from npuc.passes import standard_passes
from npuc.passes.manager import by_name


@dataclass(frozen=True)
class Step:
    name: str
    # The lowest -O at which it runs. Correctness needs the steps of level 0.
    level: int


def all_steps() -> list[Step]:
    """In the order in which they first run."""
    passes = (Step(x.name, x.level) for x in by_name(standard_passes()).values())
    return [
        Step("read", 0),
        *passes,
        Step("quantize", 0),
        Step("savings", 2),
        Step("lower", 0),
        Step("place", 0),
    ]


def matching(patterns: Iterable[str], key: str) -> set[str]:
    """The names of the steps. A pattern that matches none is a mistake."""
    names, found = [step.name for step in all_steps()], set()
    for pattern in patterns:
        if not (matches := [name for name in names if fnmatchcase(name, pattern)]):
            raise InputError(
                f"{key}: no pass matches '{pattern}'. {suggest(pattern, names)} "
                "'npuc opt --list-passes' names them all."
            )
        found.update(matches)
    return found


def skipped_steps(debug: Debug, level: int) -> Collection[str]:
    """Those above the level, and those that are turned off."""
    steps = all_steps()
    disabled = matching(debug.disable_passes, "debug.disable_passes")
    if needed := [step.name for step in steps if step.name in disabled and not step.level]:
        raise InputError(
            f"Cannot disable {', '.join(map(repr, needed))}: a correct build needs the passes of level 0. "
            "Name others, or use -O 0 to disable all that can be."
        )
    only = matching(debug.only_passes, "debug.only_passes")
    for step in steps:
        if step.name in debug.only_passes and step.level > level:
            raise InputError(f"The pass '{step.name}' does not run at -O {level}. Use -O {step.level}.")
    unchosen = {step.name for step in steps if only and step.level and step.name not in only}
    return disabled | unchosen | {step.name for step in steps if step.level > level}
