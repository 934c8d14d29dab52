"""One HTML page that needs nothing else: no script, no font, no network."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from spikeport.compile.quantize.fidelity import Fidelity
from spikeport.compile.quantize.proof import proved_layers
from spikeport.energy.account import EnergyAccount
from spikeport.energy.activity import SATURATED_RATE, LayerActivity, measure_activity
from spikeport.graph import Graph, Input, Program
from spikeport.report import energy_tables as tables
from spikeport.report.model_tables import fidelity_blocks, model_table, neuron_kind, shape_text
from spikeport.targets.fit import fit

if TYPE_CHECKING:
    from spikeport.references.verify import Verification

_ROW = 52  # pixels; the style sheet gets it from here
_RATE_BINS = 20

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("spikeport.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(tables=tables, row_height=_ROW, saturated_rate=SATURATED_RATE)


def page(reports: Sequence[EnergyAccount], verification: "Verification | None") -> str:
    sections = [_section(each) for each in reports]
    return _TEMPLATES.get_template("page.html").render(
        reports=reports, sections=sections, verification=verification
    )


def notebook_view(report: EnergyAccount) -> str:
    parts: Any = _TEMPLATES.get_template("parts.html").module
    return str(parts.blocks(tables.energy_blocks([report])))


def _section(report: EnergyAccount) -> dict[str, Any]:
    section: dict[str, Any] = dict.fromkeys(("arcs", "activity", "fit", "fidelity"))
    section |= {
        "report": report,
        "most_pj": max((e.synaptic_pj for e in report.layers), default=0) or 1,
    }
    energies = {each.name: each for each in report.layers}
    if not report.result:
        return section | {
            "nodes": [(name, f"{e.neurons:,} outputs", e) for name, e in energies.items()]
        }
    model = report.result.model
    section["nodes"] = [
        (
            name,
            f"{shape_text(node.shape)}, "
            f"{'input' if isinstance(node, Input) else neuron_kind(node)}",
            energies.get(name),
        )
        for name, node in model.nodes.items()
    ]
    activity, section["active_samples"] = measure_activity(report.result)
    section |= {"arcs": _arcs(model), "activity": list(map(_drawn, activity))}
    if isinstance(model, Program):
        estimate = fit(model)
        section["fit"] = [model_table(model, estimate), str(estimate)]
        if measured := Fidelity.of(model):
            proved = proved_layers(model)
            section["fidelity"] = fidelity_blocks(measured, "calibration", proved)
    return section


def _arcs(model: Graph) -> list[dict[str, Any]]:
    """SVG paths.

    Neighbours are joined straight, and all other projections curve out to the left.
    """
    place = {name: (index + 0.5) * _ROW for index, name in enumerate(model.nodes)}
    arcs = []
    for source, target, delay in dict.fromkeys(
        (p.source, p.target, p.delay) for p in model.projections
    ):
        start, end = place[source], place[target]
        bulge = 26 - min(abs(end - start) / _ROW, 9) * 3
        if end - start == _ROW:
            path = f"M56 {start + 7}V{end - 9}"
        elif start == end:
            path = f"M50 {start + 4}C22 {start + 22} 22 {start - 22} 48 {start - 5}"
        else:
            path = f"M49 {start}C{bulge} {start} {bulge} {end} 47 {end}"
        arcs.append({"path": path, "delay": delay, "title": f"{source} to {target}, delay {delay}"})
    return arcs


def _drawn(layer: LayerActivity) -> dict[str, Any]:
    counts, _ = np.histogram(layer.rates, _RATE_BINS, (0, layer.rates.max() or 1))
    heights = np.ceil(20 * counts / counts.max()).astype(int)
    return {
        "layer": layer,
        "raster": "".join(
            f"M{step} {neuron}h1v1h-1z" for neuron, step in np.argwhere(layer.raster)
        ),
        "histogram": "".join(f"M{x} 20v-{height}h.9v{height}z" for x, height in enumerate(heights)),
    }
