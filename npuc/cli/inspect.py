from typing import Any

import click

import npuc
from npuc.cli import options


@click.command("inspect")
@click.argument("file")
@options.as_json
@click.option("--layers", is_flag=True, help="Also list each layer.")
@click.option("--memory", is_flag=True, help="Also list the buffers of a compiled model's arena.")
@click.option("--disassemble", is_flag=True, help="Also list the steps, and each operation of the NPU.")
@click.option("--profile", metavar="LOG", help="Also list the cycles that its self-test measured on a board.")
@click.option(
    "--target",
    metavar="NAME",
    help="For a model, its target; for a compiled file, another memory system to estimate for.",
)
@options.vela_choices
@click.option("-c", "--config", metavar="FILE", help="For a model: a YAML config. Flags override it.")
@options.input_shape
@options.sets
def command(as_json: bool, layers: bool, memory: bool, **settings: Any) -> None:
    """Describe an artifact, a .tflite file compiled for an Ethos-U, or a source model."""
    from npuc.cli.console import Bars, show, show_json
    from npuc.report.inspection_text import render_inspection
    from npuc.report.terminal import printable

    document = npuc.inspect(**options.with_vela_choices(settings))
    for warning in document.get("warnings", ()):
        Bars().warn(warning)
    if as_json:
        show_json(document)
        return
    if "parts" in document:
        from npuc.report.split import render_split

        if layers or memory:
            raise click.UsageError(
                "--layers and --memory are for one artifact. Inspect a part of the split model."
            )
        show(render_split(document))
        return
    show(render_inspection(document, layers, memory))
    if "disassembly" in document:
        click.echo(printable("\n".join(["", *document["disassembly"]])))
