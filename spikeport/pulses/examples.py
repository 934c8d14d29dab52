"""Endless training examples from a few labelled recordings."""

from dataclasses import replace

import numpy as np

from spikeport.pulses.library import Emitter, Library, check_class_names
from spikeport.pulses.recognizer import FEWEST_PULSES
from spikeport.pulses.recording import PulseRecording
from spikeport.pulses.simulator import PulseTrains, with_spurious
from spikeport.support.errors import DataError
from spikeport.support.metrics import UNKNOWN

_MOST_ADDED_NOISE = 0.3
_STRETCH = 0.02


class Examples:
    """`outline` is a rough library of the recordings, for choosing an encoder and unknown emitters.

    Trains that are labelled "unknown" teach that answer.
    """

    def __init__(self, recording: PulseRecording) -> None:
        if not (recording.names and recording.labels) or "" in recording.labels:
            raise DataError(
                "Training needs a `train` column, and a `label` column with one label a train."
            )
        self.recording, self.lengths = recording, np.diff(recording.starts)
        labels = np.array(recording.labels)
        names = sorted(set(recording.labels) - {UNKNOWN})
        check_class_names(names)
        usable = self.lengths >= FEWEST_PULSES
        self.trains = [np.flatnonzero((labels == name) & usable) for name in (*names, UNKNOWN)]
        gaps, train = np.diff(recording.arrivals), np.repeat(np.arange(len(labels)), self.lengths)
        emitters, spreads = [], []
        for name, own in zip(names, self.trains, strict=False):
            chosen = np.isin(train, own)
            between = gaps[chosen[1:] & (np.diff(train) == 0) & (gaps > 0)]
            if not between.size:
                raise DataError(f"No train of {name} has {FEWEST_PULSES} pulses or more.")
            width = float(np.median(recording.widths[chosen]))
            emitters.append(Emitter(name, (float(np.median(between)),), max(width, 1e-6)))
            spreads.append(np.quantile(np.abs(recording.widths[chosen] - width), 0.4) * 1.5)
        fastest = min(each.intervals[0] for each in emitters)
        width_error = max(float(np.median(spreads)), max(each.width for each in emitters) / 100)
        self.outline = Library(tuple(emitters), fastest / 100, width_error)

    def draw(self, rng: np.random.Generator, trains: int, pulses: int) -> PulseTrains:
        """Stretches of each class alike, with pulses dropped and added and their time stretched."""
        labels = rng.integers(len(self.trains) - (not self.trains[-1].size), size=trains)
        chosen = np.array([self.trains[x][rng.integers(self.trains[x].size)] for x in labels])
        skipped = rng.integers(np.maximum(self.lengths[chosen] - pulses, 0) + 1)
        firsts, counts = self.recording.starts[chosen] + skipped, self.lengths[chosen] - skipped
        arrivals, widths = self.recording.padded(firsts, counts, 2 * pulses)
        missing, spurious = rng.uniform(0, _MOST_ADDED_NOISE, (2, trains, 1))
        kept = np.argsort(rng.random(arrivals.shape) < missing, axis=1, kind="stable")[
            :, : pulses + 1
        ]
        arrivals, widths = (
            np.take_along_axis(x, np.sort(kept), axis=1) for x in (arrivals, widths)
        )
        arrivals = (arrivals - arrivals[:, :1]) * (
            1 + rng.uniform(-_STRETCH, _STRETCH, (trains, 1))
        )
        extra = rng.poisson(spurious, (trains, pulses))
        return replace(
            with_spurious(rng, arrivals, widths[:, :-1], extra, self.outline.spurious_widths),
            labels=labels,
        )
