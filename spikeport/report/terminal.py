"""Tables for a terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from spikeport.graph import Graph, IntegerPopulation
from spikeport.neuro_sim.energy import EnergyReport


def table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1
) -> Table:
    """Cells are never read as markup, and never cut short."""
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        result.add_column(
            heading, justify="left" if index < text_columns else "right", overflow="fold"
        )
    for row in rows:
        result.add_row(*(Text(str(cell)) for cell in row))
    return result


def energy_table(report: EnergyReport) -> Group:
    mac = report.costs.mac_pj or 0
    rows = [
        (
            e.name,
            f"{e.firing_rate:.1%}",
            f"{e.acs:,.0f}",
            f"{e.macs:,.0f}",
            f"{e.updates:,}",
            f"{e.synaptic_pj:,.1f}",
            f"{e.dense_macs * mac * report.steps:,.1f}",
        )
        for e in (*report.layers, report.total)
    ]
    headings = ["Layer", "Firing", "ACs", "MACs", "Updates", "pJ", "Dense ANN pJ"]
    title = (
        f"Mean per sample, over {report.samples:,} samples of {report.steps:,} steps. "
        f"An AC costs {report.costs.ac_pj:g} pJ and a MAC {mac:g} pJ."
    )
    return Group(
        Text(title),
        table(headings, rows),
        Text(
            "The dense ANN has the same shape and runs every step. Neuron updates and memory are not priced."
        ),
    )


def model_table(model: Graph) -> Table:
    rows = [
        (
            model.input.name,
            "graded input" if model.input.graded else "spike input",
            "",
            "",
            f"{model.input.size:,}",
            "",
        )
    ]
    for each in model.populations:
        incoming = model.incoming(each.name)
        rows.append(
            (
                each.name,
                "LIF" if each.firing else "readout",
                ("stock" if each.stock else "needs microcode")
                if isinstance(each, IntegerPopulation)
                else "float",
                ", ".join(dict.fromkeys(p.source for p in incoming)),
                f"{each.size:,}",
                f"{sum(int(p.weights.fan_out().sum()) for p in incoming):,}",
            )
        )
    return table(["Layer", "Kind", "In Lava", "From", "Neurons", "Synapses"], rows, 4)
