from typing import Annotated

import typer

from spikeport.cli.common import DataFile, Dt, Json, ModelFile, Reset, Threads, show


def command(
    model: ModelFile,
    data: DataFile,
    costs: Annotated[str, typer.Option(help="45nm, 45nm-fp32, loihi1 or a TOML file.")] = "45nm",
    threads: Threads = None,
    dt: Dt = None,
    reset: Reset = None,
    as_json: Json = False,
) -> None:
    """Run a model, count its operations per layer, and price them."""
    from spikeport.api import load
    from spikeport.neuro_sim.data import load_data
    from spikeport.neuro_sim.energy import energy_report
    from spikeport.neuro_sim.simulate import simulate
    from spikeport.report.terminal import energy_table

    result = simulate(load(model, dt, reset), load_data(data).inputs, threads=threads)
    report = energy_report(result, costs)
    show(as_json, report.to_dict(), energy_table(report))
