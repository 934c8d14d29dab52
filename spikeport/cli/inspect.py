import contextlib
from typing import TYPE_CHECKING, Annotated

import typer

from spikeport.cli.common import Json, ModelFile, show
from spikeport.cli.model_options import ModelOptions, with_model_options
from spikeport.support.errors import ModelError
from spikeport.support.notes import announce

if TYPE_CHECKING:
    from spikeport.graph import Network, Program


@with_model_options
def command(
    model: ModelFile,
    target: Annotated[
        str | None,
        typer.Option(
            help="loihi2, loihi1, netx, generic or a TOML file. Default: the compiled one."
        ),
    ] = None,
    *,
    options: ModelOptions,
    as_json: Json = False,
) -> None:
    """Show a model's layers, and estimate the cores, memory and chips that it needs."""
    import spikeport as sp
    from spikeport.report.model_tables import model_table, neuron_kind

    graph = options.load(model)
    if model.suffix.lower() == ".spk":
        announce(graph.notes)
    if isinstance(graph, sp.Network):
        announce(["This is a float model. The estimate is for 8-bit weights."])
    fit = sp.fit(graph if isinstance(graph, sp.Program) else _compiled(graph, target), target)
    layers = [
        {"name": each.name, "shape": each.shape, "kind": neuron_kind(each)}
        for each in graph.populations
    ]
    fields = ("name", "shape", "graded", "signed", "steps", "held")
    summary = {
        "input": {name: getattr(graph.input, name) for name in fields},
        "layers": layers,
        "readout": str(graph.readout),
        "dt": graph.dt,
        "fit": fit.to_dict(),
    }
    ends = f"Input: {graph.input.presentation}.\nReadout of {graph.output}: {graph.readout}."
    show(as_json, summary, model_table(graph, fit), ends, str(fit))


def _compiled(network: "Network", target: str | None) -> "Program":
    """For the target, if it takes the model. Otherwise the fit lists each rule that is broken."""
    from spikeport.compile.quantize.quantize import quantize

    if target:
        with contextlib.suppress(ModelError):
            return quantize(network, target=target, check=False)
    return quantize(network, check=False)
