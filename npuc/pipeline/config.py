"""What a config asks of the back end, which knows nothing of configs."""

from npuc.backend.cpu.generator import CpuGenerator
from npuc.backend.generator import Generator, Goal
from npuc.backend.native import NativeGenerator
from npuc.backend.vela.generator import VelaGenerator
from npuc.calibration.settings import CalibrationSettings
from npuc.check.budgets import capacities
from npuc.config import Config, Schedule
from npuc.errors import InputError, suggest
from npuc.files.cache import cache_folder
from npuc.hardware.families import uses_of
from npuc.precision.number_formats import NumberFormats
from npuc.targets import Target, load_target


def target_of(config: Config) -> Target:
    target = load_target(config.only_target)
    known = [use.name for use in uses_of(target.accelerator)]
    for name in (*target.confirmed, *target.avoid):
        if name not in known:
            remedy = suggest(name, known) if known else "Leave the key out."
            raise InputError(f"The target {target.name} lists '{name}', which is no use of its NPU. {remedy}")
    return target.model_copy(update={"avoid": tuple(known)}) if config.schedule.precedent_only else target


def with_capacities(config: Config, target: Target) -> Config:
    """A budget that is neither set nor turned off is the capacity of its memory."""
    given = config.model_fields_set
    return config.model_copy(
        update={key: x for key, x in capacities(target).items() if x and key not in given}
    )


def choose_generator(config: Config, target: Target) -> Generator:
    if not target.has_npu:
        if config.codegen:
            raise InputError(
                f"--codegen chooses how NPU code is made, but {target.name} has no NPU. Leave it out."
            )
        return CpuGenerator()
    if config.codegen == VelaGenerator.name:
        return VelaGenerator()
    return NativeGenerator(cache_folder() if config.schedule.cache else None)


def goal_of(config: Config) -> Goal:
    schedule = config.schedule
    return Goal(config.goal, config.sram, schedule.max_slowdown, schedule.effort, schedule.stream_input)


def idle_schedule_settings(config: Config, generator: Generator) -> list[str]:
    """A warning for each setting that was changed to no effect."""
    changed = [key for key, default in Schedule() if getattr(config.schedule, key) != default]
    if "effort" not in generator.heeds:
        # Vela's own code is all precedent.
        met = ["precedent_only"] if isinstance(generator, VelaGenerator) else []
        return [
            f"schedule.{x} has no effect: it is for the native code generator."
            for x in changed
            if x not in met
        ]
    if "max_slowdown" in changed and config.goal != "memory":
        return ["schedule.max_slowdown has no effect without --goal memory."]
    return []


def calibration_of(config: Config) -> CalibrationSettings:
    return CalibrationSettings(config.calibrate, config.check.consecutive)


def formats_of(config: Config) -> NumberFormats:
    return NumberFormats(config.precision, config.quantize.weight_type, config.layers)
