"""A model's layers, its fit on a chip and its fidelity, as tables of text."""

from collections.abc import Sequence

from spikeport.compile.quantize.fidelity import Fidelity
from spikeport.graph import Graph, Neurons
from spikeport.graph.population import LifNeurons
from spikeport.report.tables import Block, Table, share
from spikeport.targets.fit import Fit


def model_table(model: Graph, fit: Fit | None = None) -> Table:
    port = model.input
    rows = [
        [port.name, f"{'graded' if port.graded else 'spike'} input", "", shape_text(port.shape)]
    ]
    for each in model.populations:
        incoming = model.incoming(each.name)
        sources = ", ".join(dict.fromkeys(p.source for p in incoming))
        synapses = sum(int(p.weights.fan_out().sum()) for p in incoming)
        rows.append(
            [each.name, neuron_kind(each), sources, shape_text(each.shape), f"{synapses:,}"]
        )
    headings = ["Layer", "Kind", "From", "Neurons", "Synapses"]
    if fit:
        headings += ["Bits", "KiB", "Cores", "Bound by", "In Lava"]
        for row, layer in zip(rows[1:], fit.layers, strict=True):
            row += [str(layer.weight_bits), f"{layer.weight_bytes / 1024:,.1f}", f"{layer.cores:,}"]
            row += [layer.limit, "stock" if layer.stock else "needs microcode"]
    rows[0] += [""] * (len(headings) - len(rows[0]))
    return Table(headings, rows, 3)


def neuron_kind(neurons: Neurons) -> str:
    if not isinstance(neurons, LifNeurons):
        return f"{neurons.neuron.name}, sends {neurons.neuron.sends}"
    if neurons.firing is None:
        return "sends voltage"
    reset = {"value": "resets", "subtract": "subtracts", "none": "no reset"}[neurons.firing.reset]
    return f"{'spikes' if neurons.binary else 'bursts'}, {reset}"


def shape_text(shape: tuple[int, ...]) -> str:
    return " x ".join(f"{size:,}" for size in shape)


def fidelity_blocks(fidelity: Fidelity, data: str, proved: Sequence[str]) -> list[Block]:
    """`proved` are the layers that cannot overflow."""
    headings = ["Layer", "Bits", "Scale", "Zeroed", "No overflow"]
    unproved = "checked" if fidelity.samples else "assumed"
    rows = [
        [
            e.name,
            str(e.bits),
            f"{e.scale:,.0f}",
            share(e.zeroed),
            "proved" if e.name in proved else unproved,
        ]
        for e in fidelity.layers
    ]
    if not fidelity.samples:
        return [
            Table(headings, rows),
            "Compile with calibration data to measure and cut the error.",
        ]
    headings += ["Float rate", "Integer rate", "Agreement"]
    for row, e in zip(rows, fidelity.layers, strict=True):
        row += [share(e.float_rate, 2), share(e.integer_rate, 2), share(e.agreement)]
    summary = (
        f"On {fidelity.samples:,} {data} samples, {share(fidelity.same_class)} get the same class."
    )
    if fidelity.score_agreement is not None:
        summary += f" The scores agree to {share(fidelity.score_agreement)}."
    if fidelity.input_error:
        summary += f" Rounding at the input port adds an error of {share(fidelity.input_error)}."
    if fidelity.float_accuracy is not None:
        summary += (
            f" Accuracy is {share(fidelity.float_accuracy, 2)} in float and "
            f"{share(fidelity.integer_accuracy, 2)} in integers."
        )
    return [Table(headings, rows), summary]
