"""The `spikeport` command. Each module is one command, and imports what it needs when it runs."""

import io
import logging
import signal
import sys
import warnings
from typing import Annotated

import typer

from spikeport import __version__
from spikeport.cli import (
    compile,
    demo,
    energy,
    export,
    inspect,
    pulses,
    run,
    sweep,
    verify,
    waveforms,
)
from spikeport.support.errors import SpikeportError
from spikeport.support.notes import LOGGER

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (demo, compile, sweep, inspect, run, verify, energy, export):
    app.command(module.__name__.rpartition(".")[2])(module.command)
app.add_typer(pulses.app, name="pulses")
app.add_typer(waveforms.app, name="waveforms")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"spikeport {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """From a torch-trained spiking network to a verified integer program for Lava."""


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Unwind on a polite kill too, so that drafts and workers are cleared away.
    earlier = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    printer = logging.StreamHandler()
    LOGGER.addHandler(printer)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(
            f"warning: {message}", file=sys.stderr
        )
        try:
            app(arguments, prog_name="spikeport")
        except SpikeportError as error:
            print(f"error: {error}", file=sys.stderr)
            sys.exit(2)
        except MemoryError as error:
            print(f"error: out of memory. {error}", file=sys.stderr)
            sys.exit(2)
        finally:
            LOGGER.removeHandler(printer)
            signal.signal(signal.SIGTERM, earlier)
