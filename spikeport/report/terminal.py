"""Tables for a terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from spikeport.compile.fit import Fit
from spikeport.compile.quantizer.fidelity import Fidelity
from spikeport.graph import Graph, Neurons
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


def model_table(model: Graph, fit: Fit | None = None) -> Table:
    port = model.input
    rows = [[port.name, f"{'graded' if port.graded else 'spike'} input", "", _shape(port.shape)]]
    for each in model.populations:
        incoming = model.incoming(each.name)
        sources = ", ".join(dict.fromkeys(p.source for p in incoming))
        synapses = sum(int(p.weights.fan_out().sum()) for p in incoming)
        rows.append([each.name, neuron_kind(each), sources, _shape(each.shape), f"{synapses:,}"])
    headings = ["Layer", "Kind", "From", "Neurons", "Synapses"]
    if fit:
        headings += ["Bits", "KiB", "Cores", "Bound by", "In Lava"]
        for row, layer in zip(rows[1:], fit.layers, strict=True):
            row += [str(layer.weight_bits), f"{layer.weight_bytes / 1024:,.1f}", f"{layer.cores:,}"]
            row += [layer.limit, "stock" if layer.stock else "needs microcode"]
    return table(headings, rows, 3)


def neuron_kind(neurons: Neurons) -> str:
    if neurons.firing is None:
        return "sends voltage"
    reset = {"value": "resets", "subtract": "subtracts", "none": "no reset"}[neurons.firing.reset]
    return f"{'spikes' if neurons.binary else 'bursts'}, {reset}"


def _shape(shape: tuple[int, ...]) -> str:
    return " x ".join(f"{size:,}" for size in shape)


def share(value: float | None, digits: int = 1) -> str:
    return "" if value is None else f"{value:.{digits}%}"


def fidelity_table(fidelity: Fidelity, data: str, proved: Sequence[str]) -> Group:
    """`proved` are the layers that cannot overflow. The others were checked on the data."""
    headings = ["Layer", "Bits", "Scale", "Zeroed", "No overflow"]
    unproved = "checked" if fidelity.samples else "assumed"
    rows = [
        [
            e.name,
            e.bits,
            f"{e.scale:,.0f}",
            share(e.zeroed),
            "proved" if e.name in proved else unproved,
        ]
        for e in fidelity.layers
    ]
    if not fidelity.samples:
        return Group(
            table(headings, rows), Text("Give --calibrate DATA to measure and cut the error.")
        )
    headings += ["Float rate", "Integer rate", "Agreement"]
    for row, e in zip(rows, fidelity.layers, strict=True):
        row += [share(e.float_rate, 2), share(e.integer_rate, 2), share(e.agreement)]
    summary = (
        f"On {fidelity.samples:,} {data} samples, {share(fidelity.same_class)} get the same class."
    )
    if fidelity.float_accuracy is not None:
        summary += (
            f" Accuracy is {share(fidelity.float_accuracy, 2)} in float and "
            f"{share(fidelity.integer_accuracy, 2)} in integers."
        )
    return Group(table(headings, rows), Text(summary))
