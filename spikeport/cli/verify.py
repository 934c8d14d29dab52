from typing import Annotated

import typer

from spikeport.cli.common import (
    Bin,
    DataFile,
    Json,
    ProgramFile,
    Steps,
    load_program,
    read_data,
    show,
    working,
)
from spikeport.cli.model_options import InputShape, ModelOptions


def command(
    program: ProgramFile,
    data: DataFile,
    backend: Annotated[
        list[str] | None, typer.Option(help="brian2 or lava. Default: both.")
    ] = None,
    samples: Annotated[
        str | None,
        typer.Option(metavar="N|all", help="Default: some thousands of steps' worth."),
    ] = None,
    input_shape: InputShape = None,
    bin_width: Bin = None,
    steps: Steps = None,
    as_json: Json = False,
) -> None:
    """Compare every spike and state with Brian2 and Lava. Exit 1 on a mismatch."""
    from spikeport.references.verify import verify

    loaded = load_program(program, ModelOptions(input_shape=input_shape))
    given = read_data(data, loaded, bin_width, steps)
    with working("Running the engine") as status:
        verification = verify(
            loaded,
            given.inputs,
            backend or None,
            samples=int(samples) if samples and samples.isdecimal() else samples,  # type: ignore[arg-type]
            on_backend=lambda name: status.update(f"Running {name}"),
        )
    show(as_json, verification.to_dict(), str(verification))
    raise typer.Exit(0 if verification.ok else 1)
