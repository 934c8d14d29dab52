"""Options and output that commands share."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spikeport.support.errors import FileError

if TYPE_CHECKING:
    from rich.console import Console

    from spikeport.cli.model_options import ModelOptions
    from spikeport.data.readers import Data
    from spikeport.graph import Graph, Program

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A .spk, .nir or .net file.")]
ProgramFile = Annotated[Path, typer.Argument(metavar="PROGRAM", help="A .spk or .net file.")]
DataFile = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        help=".npy, .npz with `inputs` and perhaps `labels`, N-MNIST files or folders, SHD .h5.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON; the rest to stderr.")]
Bin = Annotated[
    float | None,
    typer.Option("--bin", help="Events: seconds a step. Default: the model's, or 0.001."),
]
Steps = Annotated[int | None, typer.Option(min=1, help="Events: cut or pad to this many steps.")]
Seed = Annotated[int, typer.Option(min=0)]
Plot = Annotated[Path | None, typer.Option(metavar="FILE", help="A .png, .svg or .pdf to write.")]
Cluster = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to use.")]
Threads = Annotated[int | None, typer.Option(help="Engine threads. Default: all cores.")]


def console() -> Console:
    """For progress, which goes to stderr."""
    from rich.console import Console

    return Console(stderr=True, markup=False, emoji=False, highlight=False)


def show(as_json: bool, data: Any, *parts: Any) -> None:
    """Print `data` for a program, or `parts` for a person."""
    if as_json:
        print(json.dumps(data, indent=2))
        return
    from spikeport.report.terminal import as_text

    print(as_text(parts))


@contextmanager
def working(message: str) -> Iterator[Any]:
    with console().status(message) as status:
        yield status


def load_program(path: Path, options: ModelOptions) -> Program:
    from spikeport.graph import check_program

    if path.suffix.lower() == ".nir":
        raise FileError(
            f"{path} is a float model. First run: spikeport compile {path} -o MODEL.spk"
        )
    return check_program(options.load(path), "This command")


def read_data(
    path: Path,
    model: Graph | None,
    width: float | None,
    steps: int | None,
    time_first: bool | None = None,
) -> Data:
    from spikeport.data.readers import load_data

    return load_data(path, model, width, steps, bool(time_first))


def check_apart(output: Path, *inputs: Path | None) -> None:
    for each in inputs:
        if each and output.exists() and each.exists() and output.samefile(each):
            raise FileError(f"Writing {output} would destroy an input. Choose another name.")
