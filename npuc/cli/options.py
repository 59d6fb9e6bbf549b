"""Options that several commands share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

_QUIET = "npuc.quiet"
DATA_HELP = "Samples: an .npz or .npy file, a folder of those, images or recordings, or a data.yaml."

verbose = click.option("-v", "--verbose", is_flag=True, help="Say what each stage decided.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
junit = click.option("--junit", metavar="FILE", help="Write JUnit XML, with a test for each gate and budget.")
summary = click.option("--summary", metavar="FILE", help="Write a summary in Markdown.")
engine = click.option(
    "--engine",
    "check",
    metavar="auto|gpu",
    callback=lambda _, __, name: {"engine": name} if name else {},
    help="What scores the samples. Every engine gives the same bits.  [default: auto]",
)
memory_system = click.option(
    "--target", metavar="NAME", help="The memory system to estimate for.  [default: the file's own target]"
)


_VELA_OPTIONS = {
    "accelerator_config": ("NPU", "the NPU.  [default: ethos-u55-256]"),
    "system_config": ("NAME", "the system in it."),
    "memory_mode": ("NAME", "the memory mode in it."),
    "arena_cache_size": ("SIZE", "the size of its SRAM."),
}


def vela_choices(command: Command) -> Command:
    """Vela's own options for choosing from its configuration."""
    for key, (metavar, about) in reversed(_VELA_OPTIONS.items()):
        flag = "--" + key.replace("_", "-")
        command = click.option(flag, metavar=metavar, help=f"With --target FILE.ini: {about}")(command)
    return command


def with_vela_choices(settings: dict[str, Any]) -> dict[str, Any]:
    """For a function that takes them as parts of its `target`."""
    from npuc.targets.vela_ini import VelaChoice, with_choice

    choice = VelaChoice(**{key: settings[key] or "" for key in _VELA_OPTIONS})
    (target,) = with_choice((settings["target"] or "",), choice)
    return {key: value for key, value in settings.items() if key not in _VELA_OPTIONS} | {
        "target": target or None
    }


def _note_quiet(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    context.meta[_QUIET] = wanted


quiet = click.option(
    "-q",
    "--quiet",
    is_flag=True,
    expose_value=False,
    callback=_note_quiet,
    help="Print only warnings and errors.",
)


def is_quiet() -> bool:
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get(_QUIET))


def _shapes(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str] | None:
    pairs = [text.rpartition("=") for text in given]
    if not all(name for name, _, _ in pairs):
        raise click.BadParameter("write the input's name and its sizes, as in image=1,3,48,320.")
    return {name: sizes for name, _, sizes in pairs} or None


input_shape = click.option(
    "--input-shape",
    metavar="NAME=1,3,48,320",
    multiple=True,
    callback=_shapes,
    help="The shape of an input whose sizes the model leaves open.",
)
sets = click.option("--set", "sets", metavar="KEY=VALUE", multiple=True, help="Set any key of the config.")


def _files(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str] | None:
    pairs = [text.partition("=") for text in given]
    if not all(name and file for name, _, file in pairs):
        raise click.BadParameter("write the operator's name and its file, as in com.example.Polar=polar.c.")
    return {name: file for name, _, file in pairs} or None


def _sources(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> object:
    return {name: {"source": file} for name, file in (_files(context, option, given) or {}).items()} or None


_custom = partial(
    click.option,
    "--custom",
    metavar="NAME=FILE.c",
    multiple=True,
    help="The C source of a custom operator. It is compiled and run.",
)


custom_sources = _custom("custom_operators", callback=_sources)


def custom_code(command: Command) -> Command:
    """An artifact holds no code, and does not say where any is."""
    about = "A config, from which only the custom operators' sources are taken."
    return _custom(callback=_files)(click.option("-c", "--config", metavar="FILE", help=about)(command))


def model_options(command: Command) -> Command:
    """What it takes to read a model."""
    options = [
        click.argument("model", required=False),
        click.option("-c", "--config", metavar="FILE", help="A YAML config. Flags override it."),
        click.option("--data", metavar="PATH", help=f"{DATA_HELP} Used to calibrate."),
        input_shape,
        click.option(
            "-O", "opt_level", metavar="0|1|2", help="How much to optimize the graph.  [default: 2]"
        ),
        custom_sources,
        sets,
    ]
    return _with(options, command)


def build_options(command: Command) -> Command:
    """What it takes to build one that has been read."""
    options = [
        click.option("--eval-data", metavar="PATH", help="Samples to check on.  [default: a part of --data]"),
        click.option("--calibration", metavar="TABLE.json", help="Reuse a table from 'npuc calibrate'."),
        engine,
        click.option("--batch", metavar="N", help="How many samples one call takes.  [default: 1]"),
        click.option(
            "--precision",
            metavar="auto|int8|int16|float32|float16|bfloat16",
            help="The number format to compute in.",
        ),
        click.option("--codegen", metavar="native|vela", help="The code generator.  [default: native]"),
        click.option(
            "--goal", metavar="balanced|speed|memory", help="What the schedule favours.  [default: balanced]"
        ),
        click.option(
            "--sram", metavar="SIZE", help="The budget for the arena, such as 256KiB.  [default: the board's]"
        ),
        click.option("--flash", metavar="SIZE", help="The budget for constants and commands, likewise."),
        click.option(
            "--budget-for",
            metavar="artifact|tflite-micro",
            help="What the budgets count.  [default: artifact]",
        ),
        click.option(
            "--drop-in",
            is_flag=True,
            default=None,
            help="Give the .ethosu.tflite the source's own inputs and outputs.",
        ),
    ]
    return _with(options, command)


def _with(options: Sequence[Callable[[Command], Command]], command: Command) -> Command:
    for option in reversed(options):
        command = option(command)
    return command
