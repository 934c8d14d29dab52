from typing import Annotated

import typer

from spikeport.cli.common import DataFile, Json, ProgramFile, load_program, show, working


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
    as_json: Json = False,
) -> None:
    """Compare every spike, current and voltage with Brian2 and Lava. Exit 1 on a mismatch."""
    from spikeport.neuro_sim.data import load_data
    from spikeport.neuro_sim.verify import verify

    loaded, given = load_program(program), load_data(data)
    with working("Running the engine") as status:
        verification = verify(
            loaded,
            given.inputs,
            backend or ("brian2", "lava"),
            samples=int(samples) if samples and samples.isdecimal() else samples,  # type: ignore[arg-type]
            on_backend=lambda name: status.update(f"Running {name}"),
        )
    show(as_json, verification.to_dict(), str(verification))
    raise typer.Exit(0 if verification.ok else 1)
