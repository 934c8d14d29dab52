from pathlib import Path
from typing import Annotated

import typer

from spikeport.cli.common import Dt, Json, ModelFile, Reset, check_apart, show, show_notes


def command(
    model: ModelFile,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .spk file to write.")],
    weight_bits: Annotated[int, typer.Option(help="2 to 8.")] = 8,
    dt: Dt = None,
    reset: Reset = None,
    as_json: Json = False,
) -> None:
    """Quantize a float model to an integer program."""
    from spikeport.api import load, quantize
    from spikeport.report.terminal import model_table

    check_apart(output, model)
    program = quantize(load(model, dt, reset), None, weight_bits)
    program.save(output)
    show_notes(program.notes)
    show(as_json, {"output": str(output)}, model_table(program), f"Wrote {output}")
