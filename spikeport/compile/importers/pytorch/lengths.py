"""From readouts found at one number of steps to a readout for any number."""

import math
from dataclasses import replace

import numpy as np

from spikeport.compile.importers.pytorch.answer import Answer
from spikeport.graph import Readout


def for_these_steps(readout: Readout, steps: int) -> Readout:
    """The plainest form of a readout that need hold only for `steps`."""
    window = readout.window(steps)
    start = -1 if window.start == steps - 1 else window.start
    stop = None if window.stop == steps else window.stop
    is_mean = len(window) > 1 and math.isclose(_gain(readout) * len(window), 1, rel_tol=1e-6)
    return _restated(readout, start, stop, len(window) if is_mean else None)


def for_any_steps(one: Answer, steps: int, other: Answer, other_steps: int) -> Readout | None:
    """What two answers, found at different lengths, have in common; None if that is no readout."""
    if one.readout.weights is not None or other.readout.weights is not None:
        return None
    window, other_window = one.readout.window(steps), other.readout.window(other_steps)
    start = window.start if window.start == other_window.start else window.start - steps
    stop = window.stop if window.stop == other_window.stop else window.stop - steps or None
    if range(other_steps)[start:stop] != other_window:
        return None
    ratio = _strength(other) / _strength(one)
    if not math.isclose(ratio * len(other_window), len(window), rel_tol=1e-4):
        is_mean = False
    else:
        # A window of fixed size may be either; they differ in a run that is shorter than it.
        is_mean = len(window) != len(other_window) or math.isclose(
            _gain(one.readout) * len(window), 1
        )
    return _restated(one.readout, start, stop, len(window) if is_mean else None)


def _gain(readout: Readout) -> float:
    return 1.0 if readout.gain is None else float(readout.gain)


def _strength(answer: Answer) -> float:
    """It is proportional to any factor that lies between the neurons and the scores."""
    path = list(answer.signal.terms[:1])
    while path and path[-1].junction:
        path.append(path[-1].junction.terms[0])
    maps = [term.weights.values for term in path if term.weights]
    if answer.readout.matrix is not None:
        maps.append(answer.readout.matrix)
    return _gain(answer.readout) * math.prod(float(np.abs(each).sum()) or 1 for each in maps)


def _restated(readout: Readout, start: int, stop: int | None, mean_of: int | None) -> Readout:
    gain = _gain(readout)
    if mean_of and mean_of > 1 and readout.over_time == "sum":
        readout, gain = replace(readout, over_time="mean"), gain * mean_of
    return replace(
        readout, start=start, stop=stop, gain=None if math.isclose(gain, 1, rel_tol=1e-6) else gain
    )
