"""What the two training commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from spikeport.cli.common import console
from spikeport.support.notes import announce

Device = Annotated[str, typer.Option(help="auto, cpu or cuda.")]
TrainingSteps = Annotated[int | None, typer.Option(min=1, help="Batches. Default: the recipe's.")]


@contextmanager
def training(output: Path, steps: int, seed: int, device: str) -> Iterator[Any]:
    """A Run with a progress bar. Its checkpoint lies beside `output` until the block has ended."""
    from rich.progress import Progress

    from spikeport.support.files import check_writable
    from spikeport.train.loop import Run, rank

    check_writable(output)
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    if checkpoint.exists():
        announce([f"Going on from {checkpoint}."])
    with Progress(console=console(), disable=rank() > 0) as progress:
        task = progress.add_task("Training", total=steps)

        def advance(step: int, loss: float) -> None:
            progress.update(task, completed=step, description=f"Training, loss {loss:.3f}")

        yield Run(steps, seed, device, checkpoint, advance)
    if rank() == 0:
        checkpoint.unlink(missing_ok=True)
