"""Run one layer on what the calibration data makes the layers before it send."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spikeport.compile.quantize.fidelity import agreement, differences
from spikeport.compile.quantize.isolation import isolated
from spikeport.compile.quantize.layer import IntegerLayer
from spikeport.graph import (
    Convolution,
    FloatNeurons,
    IntegerNeurons,
    Network,
    Projection,
    Target,
)
from spikeport.neuro_sim.result import Trace
from spikeport.neuro_sim.run import run

_MOST_VALUES = 2**27  # of neurons times steps, held in memory
_MOST_STEPS = 2**16  # of all samples together; more would add time, but no precision
_FEWEST_SAMPLES, _FEWEST_STEPS = 16, 128
_WINDOW = 25
_GROUPS = 8
_AMPLE_STEPS = 2**12  # of all samples together
_RATE_TOLERANCE = 0.05  # a firing rate that is off by this share doubles a layer's error


def most_steps(network: Network) -> int:
    """How many steps, of all samples together, to calibrate on."""
    size = sum(node.size for node in network.nodes.values())
    return max(min(_MOST_VALUES // size, _MOST_STEPS), 1)


def float_activity(network: Network, frames: np.ndarray) -> dict[str, np.ndarray]:
    """What each node sends, as (samples, steps, neurons)."""
    traces = run(network, frames, record="all", record_state=False).traces
    activity = {name: _compact(trace.output) for name, trace in traces.items()}
    return activity | {network.input.name: frames}


@dataclass(frozen=True)
class Calibration:
    """The data of the layer `name`: what all nodes send in float, and its sources in integers."""

    network: Network
    target: Target
    name: str
    in_float: Mapping[str, np.ndarray]
    in_integers: Mapping[str, np.ndarray]

    @property
    def steps(self) -> int:
        return int(self.in_float[self.name].shape[1])

    @property
    def is_scant(self) -> bool:
        """Whether there is too little to fit weights to. It still shows ranges."""
        samples = len(self.in_float[self.name])
        maps = (each.weights for each in self.network.incoming(self.name))
        # A kernel meets other input at each pixel.
        pixels = max(math.prod(x.output_size) if isinstance(x, Convolution) else 1 for x in maps)
        return samples < _FEWEST_SAMPLES and samples * self.steps * pixels < _FEWEST_STEPS

    @property
    def steps_read(self) -> range:
        """The steps in which what this layer sends counts."""
        network, steps = self.network, range(self.steps)
        if self.name != network.output or any(p.source == self.name for p in network.projections):
            return steps
        return steps[network.readout.start : network.readout.stop] or steps

    def respond(self, layer: IntegerLayer) -> np.ndarray:
        projections = list(layer.projections)
        trace = self._run_alone(layer.population, projections, self.in_integers, False)
        return _compact(trace.output)

    def float_trace(self, population: FloatNeurons) -> Trace:
        incoming = self.network.incoming(self.name)
        sent = {each.source: self.in_float[each.source] for each in incoming}
        return self._run_alone(population, incoming, sent, True)

    def errors(self, layer: IntegerLayer) -> np.ndarray:
        """The squared error of what is read of the layer, as a share of that in float.

        It comes as the parts that groups of samples add, to tell a real gain from chance.
        """
        output, wanted = self.respond(layer), self.in_float[self.name]
        scale = np.float32(layer.population.message_scale)
        ours, theirs = _window_sums(output) / scale, self._float_windows
        errors = _relative(ours - theirs, theirs)
        if self._has_own_readout():
            readout = replace(self.network.readout, offset=None, then=None)
            scores = readout.scores(wanted)[:, None]
            missed = readout.scores(output / scale)[:, None] - scores
            # The other steps still count a little: a few scores alone are soon overfitted.
            errors = 0.8 * _relative(missed, scores) + 0.2 * errors
        if layer.population.graded:
            return errors
        # Squared error alone favours firing too little, since a doubtful spike is best left out.
        spikes = _by_group(np.abs(theirs))
        tolerance = _RATE_TOLERANCE * spikes + np.sqrt(spikes) + 1
        return np.asarray(errors * (1 + ((_by_group(np.abs(ours)) - spikes) / tolerance) ** 2))

    def is_clearly_less(self, errors: np.ndarray, others: np.ndarray) -> bool:
        """On little data, by more than the groups' scatter explains."""
        gains = others - errors
        if len(self.in_float[self.name]) * self.steps >= _AMPLE_STEPS:
            return bool(gains.mean() > 0)
        return bool(gains.mean() > gains.std(ddof=1) / np.sqrt(gains.size))

    @cached_property
    def _float_windows(self) -> np.ndarray:
        return _window_sums(self.in_float[self.name])

    def _has_own_readout(self) -> bool:
        """Other than the plain sum. Samples that were cut short may lack the steps it reads."""
        readout = self.network.readout
        if self.name != self.network.output or readout.is_plain_sum:
            return False
        if readout.weights is not None and readout.weights.size != self.steps:
            return False
        return bool(range(self.steps)[readout.start : readout.stop])

    def agreement(self, layer: IntegerLayer) -> float:
        both = self.respond(layer), self.in_float[self.name]
        ours, theirs = (each.sum(axis=1, dtype=float) for each in both)
        return agreement(*differences(ours / layer.population.message_scale, theirs))

    def active_share(self, source: str) -> float:
        """The share of steps in which `source` sends anything."""
        return float(self.in_integers[source].any(axis=2).mean())

    def _run_alone(
        self,
        population: FloatNeurons | IntegerNeurons,
        incoming: list[Projection],
        sent: Mapping[str, np.ndarray],
        state: bool,
    ) -> Trace:
        sources = {name: each for name, each in sent.items() if name != population.name}
        first, *others = sources.values()
        frames = np.concatenate([first, *others], axis=2) if others else first
        nodes = [self.network.node(name) for name in sources]
        alone = isolated(population, incoming, nodes, self.target)
        result = run(alone, frames, record=population.name, record_state=state)
        return result.traces[population.name]


def _compact(activity: np.ndarray) -> np.ndarray:
    """Flat, and as bytes where they hold it, which the engine reads fastest."""
    flat = activity.reshape(*activity.shape[:2], -1)
    if flat.dtype == np.int8:
        return flat.view(np.uint8)
    fits = flat.dtype == np.int16 and flat.min() >= 0 and flat.max() < 256
    return flat.astype(np.uint8) if fits else flat


def _window_sums(activity: np.ndarray) -> np.ndarray:
    wide = np.uint16 if activity.dtype == np.uint8 else np.float32
    parts = np.split(activity, range(_WINDOW, activity.shape[1], _WINDOW), axis=1)
    return np.stack([part.sum(axis=1, dtype=wide) for part in parts], axis=1).astype(np.float32)


def _by_group(values: np.ndarray) -> np.ndarray:
    """Totals of (samples, windows, neurons). Too few samples are parted by neuron as well."""
    flat = values.sum(axis=1, dtype=float).ravel()
    return np.array([part.sum() for part in np.array_split(flat, _GROUPS)])


def _relative(errors: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Of (samples, windows, neurons): each window counts, and so does each sample's total."""
    missed, size = (
        _by_group(np.square(x)) + _by_group(np.square(x.sum(axis=1, keepdims=True)))
        for x in (errors, sums)
    )
    return np.asarray(missed / (size.sum() or 1))
