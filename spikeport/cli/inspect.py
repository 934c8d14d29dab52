from spikeport.cli.common import Dt, Json, ModelFile, Reset, show, show_notes


def command(model: ModelFile, dt: Dt = None, reset: Reset = None, as_json: Json = False) -> None:
    """Show a model's layers."""
    from spikeport.api import load
    from spikeport.report.terminal import model_table

    graph = load(model, dt, reset)
    show_notes(graph.notes)
    show(as_json, {"layers": list(graph.nodes)}, model_table(graph))
