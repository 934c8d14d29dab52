from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from spikeport.cli.common import Json, console, show
from spikeport.support.errors import require_extra


def command(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for the results.")
    ] = Path("spikeport-demo"),
    batches: Annotated[int, typer.Option(min=1, help="Training batches.")] = 1000,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    as_json: Json = False,
) -> None:
    """Train a radar pulse recognizer, compile it, verify it and measure its energy."""
    from rich.progress import Progress

    require_extra("all", "torch", "brian2", "asteval", "networkx")
    from spikeport.pulses.demo import run_demo

    with Progress(console=console()) as bars:
        demo = run_demo(
            output,
            batches,
            seed,
            lambda title, steps: partial(bars.advance, bars.add_task(title, total=steps)),
        )
    show(as_json, demo.to_dict(), *demo.blocks())
    raise typer.Exit(0 if demo.verification.ok else 1)
