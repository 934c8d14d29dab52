"""A readout over a run that is still going on, in memory that does not grow with it."""

import numpy as np

from spikeport.graph import Readout
from spikeport.graph.scoring import REDUCTIONS, finished, reduced

_NEUTRAL = {"sum": 0.0, "mean": 0.0, "max": -np.inf, "min": np.inf}


class RunningReadout:
    """`recent` holds the last steps, as many as a window that counts from the end can reach.

    Older steps have gone into `total`, if they are in the window.
    """

    def __init__(self, readout: Readout, outputs: int) -> None:
        self.readout, self.steps = readout, 0
        self.total = np.full(outputs, _NEUTRAL[readout.over_time])
        self.recent = np.zeros((max(-readout.start, -(readout.stop or 0), 0), outputs))

    def add(self, output: np.ndarray) -> None:
        """Take further steps, shaped (steps, outputs)."""
        readout, first = self.readout, self.steps - len(self.recent)
        rows = np.concatenate([self.recent, output]) if len(self.recent) else output
        self.steps += len(output)
        if readout.start >= 0:
            ends = [first + len(output)]
            ends += [readout.stop] if readout.stop is not None and readout.stop >= 0 else []
            ends += [] if readout.weights is None else [len(readout.weights)]
            self.total = self._with(rows, first, range(max(readout.start, first), min(ends)))
        self.recent[...] = rows[len(output) :]

    def scores(self) -> np.ndarray:
        window, first = self.readout.window(self.steps), self.steps - len(self.recent)
        total = self._with(self.recent, first, range(max(window.start, first), window.stop))
        return np.asarray(finished(self.readout, total[None], len(window))[0])

    def _with(self, rows: np.ndarray, first: int, steps: range) -> np.ndarray:
        """The total, with `steps` in it. `rows` begin at step `first`."""
        if not steps:
            return self.total.copy()
        chosen = rows[None, steps.start - first : steps.stop - first]
        more = reduced(self.readout, chosen, steps.start)[0]
        return np.asarray(REDUCTIONS[self.readout.over_time](self.total, more))
