from typing import Annotated

import typer

from spikeport.cli.common import Dt, Json, ModelFile, Reset, show, show_notes


def command(
    model: ModelFile,
    target: Annotated[
        str | None,
        typer.Option(help="loihi2, loihi1, netx or a TOML file. Default: the compiled one."),
    ] = None,
    dt: Dt = None,
    reset: Reset = None,
    as_json: Json = False,
) -> None:
    """Show a model's layers, and estimate the cores, memory and chips that it needs."""
    import spikeport as sp
    from spikeport.report.model_tables import model_table, neuron_kind

    graph = sp.load(model, dt, reset)
    notes = graph.notes
    if isinstance(graph, sp.Network):
        notes += ("This is a float model. The estimate is for 8-bit weights.",)
    fit = sp.fit(
        graph if isinstance(graph, sp.Program) else sp.quantize(graph, check=False), target
    )
    show_notes(notes)
    layers = [
        {"name": each.name, "shape": each.shape, "kind": neuron_kind(each)}
        for each in graph.populations
    ]
    port = {"name": graph.input.name, "shape": graph.input.shape, "graded": graph.input.graded}
    summary = {"input": port, "layers": layers, "dt": graph.dt, "fit": fit.to_dict()}
    show(as_json, summary, model_table(graph, fit), str(fit))
