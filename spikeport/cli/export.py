from pathlib import Path
from typing import Annotated

import typer

from spikeport.cli.common import Json, ProgramFile, check_apart, load_program, show


def command(
    program: ProgramFile,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder or file to write.")],
    to: Annotated[str, typer.Option(help="lava (a folder), netx or nir.")] = "lava",
    as_json: Json = False,
) -> None:
    """Write a program for another tool."""
    from spikeport.compile.exporters.export import export

    check_apart(output, program)
    export(load_program(program), output, to)
    show(as_json, {"format": to, "output": str(output)}, f"Wrote {output}")
