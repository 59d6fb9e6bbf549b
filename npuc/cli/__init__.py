"""The command line. A command parses options, calls the API and prints. It imports only once it runs."""

import errno
import os
import sys
import traceback
from itertools import chain
from typing import Any

import click

from npuc.cli import (
    calibrate,
    compile,
    diff,
    explore,
    export,
    init,
    inspect,
    opt,
    probe,
    replay,
    run,
    split,
    targets,
    tune,
    verify,
)
from npuc.cli.completion import with_completion
from npuc.errors import GateError, InputError, InternalError, NpucError
from npuc.version import __version__

_JOBS = {
    "Start": (targets, inspect, init),
    "Build": (compile, calibrate, explore, split),
    "Check": (run, verify, diff),
    "Deploy": (export, probe, tune),
    "Debug npuc": (opt, replay),
}
_INTERRUPTED = 130
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


class _Commands(click.Group):
    """Lists the commands by job, and gives every failure one message and its exit status."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for job, modules in _JOBS.items():
            with formatter.section(job):
                formatter.write_dl([_summary(module.command, width) for module in modules])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(_INTERRUPTED)
        except Exception as raised:
            error = _shortage(raised) or raised
            if os.environ.get("NPUC_TRACEBACK"):
                traceback.print_exc()
            click.echo(_message(error), err=True)
            sys.exit(error.exit_status if isinstance(error, NpucError) else InternalError.exit_status)


def _summary(command: click.Command, width: int) -> tuple[str, str]:
    """The whole first sentence: the formatter wraps it, where click would cut it short."""
    return f"{command.name:{width}}", command.get_short_help_str(limit=sys.maxsize)


def _shortage(error: Exception) -> InputError | None:
    """What the computer lacks is no fault in npuc."""
    if isinstance(error, MemoryError):
        return InputError("This computer has run out of memory. Use a smaller model, input shape or batch.")
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        return InputError(f"Cannot write {error.filename or 'a result or temporary file'}: {error.strerror}.")
    return None


def _message(error: Exception) -> str:
    from npuc.report.terminal import printable

    if isinstance(error, NpucError) and not isinstance(error, InternalError):
        return printable(f"{'Failed' if isinstance(error, GateError) else 'Error'}: {error}")
    cause = str(error) if isinstance(error, InternalError) else repr(error)
    return printable(
        f"Fault in npuc: {cause}\nPlease report this. NPUC_TRACEBACK=1 shows where it happened.\n"
        "Add '--snapshot fault.zip' to 'npuc compile' for a file that repeats the build. It holds your "
        "model and a few samples."
    )


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="npuc")
def main() -> None:
    """Compile ONNX, TFLite and PyTorch models for Arm Ethos-U and Cortex-M, and check the result."""


for _module in chain.from_iterable(_JOBS.values()):
    main.add_command(with_completion(_module.command))
