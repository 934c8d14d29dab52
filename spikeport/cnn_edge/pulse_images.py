"""Pulses as time-frequency pictures."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from spikeport.cnn_edge.findings import Findings
from spikeport.cnn_edge.front import Front
from spikeport.report.plots import label, new_figure, save_figure
from spikeport.support.files import PathLike
from spikeport.support.notes import announce

_MOST_PICTURES = 48
_ACROSS = 6


def save_pictures(findings: Findings, path: PathLike) -> None:
    shown = findings.rows[:_MOST_PICTURES]
    titles = [f"{number}: {row['label']}" for number, row in enumerate(shown)]
    save_figure(pulse_figure(list(map(findings.samples, range(len(shown)))), titles), path)
    if len(shown) < len(findings.rows):
        announce([f"The plot shows the first {_MOST_PICTURES} pulses."])


def pulse_figure(pulses: Sequence[np.ndarray], titles: Sequence[str]) -> Any:
    """Each pulse's Choi-Williams distribution, around its own carrier."""
    front = Front(image=128)
    across, down = max(min(len(pulses), _ACROSS), 1), max(math.ceil(len(pulses) / _ACROSS), 1)
    figure = new_figure(2.4 * across + 0.5, 2.4 * down + 0.4)
    for place, (pulse, title) in enumerate(zip(pulses, titles, strict=True), start=1):
        axes = figure.add_subplot(down, across, place)
        axes.imshow(front.features(front.band_of_pulse(pulse)[None])[0, 0], origin="lower", vmin=0)
        axes.set_title(label(title), fontsize=10)
        axes.set(xticks=[], yticks=[])
    figure.supxlabel("Time")
    figure.supylabel("Frequency")
    return figure
