from pathlib import Path
from typing import Annotated

import typer

from spikeport.cli.common import Json, ProgramFile, check_apart, load_program, show
from spikeport.cli.model_options import InputShape, ModelOptions, ReadoutName


def command(
    program: ProgramFile,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder or file to write.")],
    to: Annotated[str, typer.Option(help="lava (a folder), netx or nir.")] = "lava",
    reader: Annotated[
        str | None, typer.Option(help="NIR: write for snntorch, norse or spikeport alone.")
    ] = None,
    input_shape: InputShape = None,
    readout: ReadoutName = None,
    as_json: Json = False,
) -> None:
    """Write a program for another tool."""
    from spikeport.compile.exporters.export import export

    check_apart(output, program)
    model = load_program(program, ModelOptions(input_shape=input_shape, readout=readout))
    export(model, output, to, reader=reader)
    show(as_json, {"format": to, "output": str(output)}, f"Wrote {output}")
