"""A classifier's scores as a table and as a picture."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from spikeport.report.plots import label, new_figure, save_figure
from spikeport.report.tables import Table, share
from spikeport.support.files import PathLike
from spikeport.support.metrics import Scores

_ACROSS = 4
_MOST_NUMBERED = 12


def scores_table(scores: Scores) -> Table:
    """A row for each true class, with how its samples were named."""
    named = [] if scores.confusion is None else scores.classes
    rows = []
    for name, recall in scores.recall.items():
        counts = [] if scores.confusion is None else scores.confusion[scores.classes.index(name)]
        rows.append(
            [name, share(recall), share(scores.precision[name]), *(f"{x:,}" for x in counts)]
        )
    return Table(["Class", "Recall", "Precision", *(f"as {name}" for name in named)], rows)


def save_confusion(by_title: Mapping[str, Scores], path: PathLike) -> None:
    save_figure(confusion_figure(by_title), path)


def confusion_figure(by_title: Mapping[str, Scores]) -> Any:
    across, down = min(len(by_title), _ACROSS), math.ceil(len(by_title) / _ACROSS)
    figure = new_figure(4 * across, 3.8 * down)
    for place, (title, scores) in enumerate(by_title.items(), start=1):
        axes, names = figure.add_subplot(down, across, place), list(map(label, scores.recall))
        axes.set_title(f"{title}: {scores.accuracy:.1%}", fontsize=10)
        axes.set_yticks(range(len(names)), names)
        if scores.confusion is None:
            shares = np.array([list(scores.recall.values()), list(scores.precision.values())]).T
            axes.set_xticks([0, 1], ["Recall", "Precision"])
        else:
            counts = scores.confusion[scores.confusion.any(axis=1)]
            shares = counts / counts.sum(axis=1, keepdims=True)
            axes.set_xticks(range(len(scores.classes)), map(label, scores.classes), rotation=60)
            axes.set(xlabel="Answer", ylabel="Truth")
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        for row, column in np.argwhere(shares >= 0.005) if len(names) <= _MOST_NUMBERED else ():
            value = shares[row, column]
            axes.text(
                column,
                row,
                f"{100 * value:.0f}",
                ha="center",
                va="center",
                color="w" if value > 0.5 else "k",
            )
    return figure
