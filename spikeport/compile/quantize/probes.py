"""Made-up input, to try a program on when there is no calibration data."""

import math

import numpy as np

from spikeport.compile.quantize.port_weights import readers
from spikeport.graph import Network, linear

_DENSITIES = (0.02, 0.1, 0.3)
_STEPS, _LOUD_STEPS = 200, 2000
_LOUD_SAMPLES = 8
_WORK = 2**28  # synapses times steps


def noise(network: Network) -> np.ndarray:
    """Sparse random spikes, or random values within the port's range."""
    rng = np.random.default_rng(0)
    shape = 1, _steps(network, _STEPS), network.input.size
    active = rng.random(shape, np.float32) < np.array(_DENSITIES)[:, None, None]
    return _as_input(network, active, rng.uniform(-0.5, 0.5, shape))


def wide_ranging(network: Network) -> np.ndarray:
    """Random input over the port's whole range, to show what graded layers reach."""
    rng = np.random.default_rng(0)
    shape = 1, _steps(network, _STEPS), network.input.size
    places = rng.uniform(-1, 1, shape)
    places = np.concatenate([places, np.abs(places), np.sign(places)])
    densities = np.array(_DENSITIES)[:, None, None] * 2
    return _as_input(network, network.input.graded | (rng.random(shape) < densities), places)


def loud(network: Network) -> np.ndarray:
    """For a model that noise leaves silent: frames that are held at full strength.

    They are random sets of inputs, up to all, and the frames that suit single neurons best.
    """
    rng, size = np.random.default_rng(0), network.input.size
    shares = np.geomspace(0.05, 1, _LOUD_SAMPLES)[:, None]
    random = (rng.random((_LOUD_SAMPLES, size)) < shares) * rng.choice([-1.0, 1.0], size)
    weights = readers(network)[0].weights
    chosen = rng.permutation(weights.shape[0])[:_LOUD_SAMPLES]
    best = np.sign(linear.apply_transposed(weights, np.arange(weights.shape[0]) == chosen[:, None]))
    if not (network.input.graded or network.input.signed):
        best = np.maximum(best, 0)
    places = np.concatenate([random, best, np.ones((1, size))])[:, None]
    frames = _as_input(network, places != 0, places)
    return np.broadcast_to(frames, (len(frames), _steps(network, _LOUD_STEPS), size))


def _as_input(network: Network, active: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`places` run from -1 to 1 over the port's range."""
    port = network.input
    if not port.graded:
        return active * np.sign(places).astype(np.int8) if port.signed else active
    low, high = port.expected_range
    return np.asarray((low + high) / 2 + (high - low) / 2 * places * active, np.float32)


def _steps(network: Network, wanted: int) -> int:
    """A length that the model takes, and that leaves its readout something to read."""
    readout = network.readout
    if network.input.steps or readout.weights is not None:
        return network.input.steps or int(readout.weights.size)
    synapses = sum(each.weights.synapses for each in network.projections)
    steps = min(wanted, math.ceil(_WORK / max(synapses, 1)))
    steps += sum(each.delay for each in network.projections)
    if readout.start < 0 and (readout.stop or 0) > 0:
        return min(steps, -readout.start)
    return steps + max(readout.start, 0) - min(readout.stop or 0, 0)
