"""An energy report as a figure."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spikeport.energy.account import EnergyAccount
from spikeport.energy.activity import measure_activity
from spikeport.support.errors import check_choice, require_extra
from spikeport.support.files import PathLike, replacing

PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_MOST_RASTERS = 8
_LONGEST_LABEL = 28


def new_figure(width: float, height: float) -> Any:
    require_extra("plots", "matplotlib")
    from matplotlib.figure import Figure

    return Figure((width, min(height, 100)), layout="constrained")


def label(name: str) -> str:
    """A user's name, which must not be read as a formula."""
    short = name if len(name) <= _LONGEST_LABEL else f"...{name[3 - _LONGEST_LABEL :]}"
    return short.replace("$", r"\$")


def save_figure(figure: Any, path: PathLike) -> None:
    kind = str(path).rpartition(".")[2].lower()
    check_choice("plot format", f".{kind}", PLOT_SUFFIXES)
    with replacing(path) as draft:
        figure.savefig(draft, format=kind, dpi=130)


def energy_figure(reports: Sequence[EnergyAccount]) -> Any:
    """A row for each model: energy by layer and, if it spikes, firing rates and rasters."""
    heights = [max(3.5, 1 + 0.2 * len(each.layers)) for each in reports]
    figure = new_figure(13, sum(heights))
    rows = figure.subfigures(len(reports), 1, height_ratios=heights, squeeze=False)[:, 0]
    for report, row in zip(reports, rows, strict=True):
        row.suptitle(label(report.name))
        left, middle, right = row.subfigures(1, 3)
        _energy(left.subplots(), report)
        if report.result and (layers := measure_activity(report.result)[0]):
            _rates(middle.subplots(), layers)
            rasters(right, layers[:: -(-len(layers) // _MOST_RASTERS)])
    return figure


def _energy(axes: Any, report: EnergyAccount) -> None:
    layers = report.layers
    spread = [each.spread["synaptic_pj"].deviation if each.spread else 0 for each in layers]
    axes.barh(range(len(layers)), [each.synaptic_pj for each in layers], xerr=spread)
    axes.set_yticks(range(len(layers)), [label(each.name) for each in layers])
    axes.set(
        xlabel=f"Synaptic pJ a sample ({label(report.costs.name)})", ylim=(len(layers) - 0.4, -0.6)
    )


def _rates(axes: Any, layers: list[Any]) -> None:
    for place, each in enumerate(layers):
        least, low, middle, high, most = np.quantile(100 * each.rates, [0, 0.25, 0.5, 0.75, 1])
        axes.hlines([place] * 2, [least, low], [most, high], linewidths=[1, 6])
        axes.plot(middle, place, "k|")
    names = [f"{label(e.name)} ({e.dead} dead, {e.saturated} saturated)" for e in layers]
    axes.set_yticks(range(len(layers)), names)
    axes.set(xlabel="Neurons' firing rates, %", ylim=(len(layers) - 0.4, -0.6))


def rasters(figure: Any, layers: list[Any]) -> None:
    for axes, each in zip(
        figure.subplots(len(layers), sharex=True, squeeze=False)[:, 0], layers, strict=True
    ):
        axes.imshow(each.raster, cmap="Greys", vmin=0, vmax=1, aspect="auto", interpolation="none")
        axes.set_yticks([])
        axes.set_ylabel(label(each.name), rotation=0, ha="right", va="center")
    axes.set_xlabel("Step of the first sample")
