"""Made-up input, to try a program on when there is no calibration data."""

import math

import numpy as np

from spikeport.graph import Network

_DENSITIES = (0.02, 0.1, 0.3)
_STEPS, _LOUD_STEPS = 200, 2000
_LOUD_SAMPLES = 12
_WORK = 2**28  # synapses times steps


def noise(network: Network) -> np.ndarray:
    """Sparse random spikes, or random values within the port's range."""
    rng = np.random.default_rng(0)
    shape = 1, _steps(network, _STEPS), network.input.size
    active = rng.random(shape, np.float32) < np.array(_DENSITIES)[:, None, None]
    return _as_input(network, active, rng.uniform(-0.5, 0.5, shape))


def loud(network: Network) -> np.ndarray:
    """For a model that noise leaves silent: sets of inputs that stay at full strength."""
    rng = np.random.default_rng(0)
    shape = _LOUD_SAMPLES, 1, network.input.size
    active = rng.random(shape) < np.geomspace(0.05, 1, _LOUD_SAMPLES)[:, None, None]
    sides = rng.choice([-1.0, 1.0], shape)
    active[-2:], sides[-2], sides[-1] = True, -1, 1
    frames = _as_input(network, active, sides)
    steps = _steps(network, _LOUD_STEPS)
    return np.broadcast_to(frames, (_LOUD_SAMPLES, steps, network.input.size))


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
