"""Run one layer on what the calibration data makes the layers before it send."""

from dataclasses import replace
from typing import Any

import numpy as np

from spikeport.compile.quantize.fidelity import agreement, differences
from spikeport.compile.quantize.layer import IntegerLayer, Peaks
from spikeport.data.samples import checked_frames
from spikeport.graph import Graph, Input, Network, Population, Program, Projection, Sparse
from spikeport.neuro_sim.run import run

_MOST_VALUES = 2**27  # of neurons times steps, held in memory
_MOST_STEPS = 2**16  # of all samples together; more would add time, but no precision
_WINDOW = 25


class Calibration:
    """`in_float` and `in_integers` hold what each node sends, as (samples, steps, neurons)."""

    def __init__(self, network: Network, inputs: Any) -> None:
        self.network = network
        size = sum(node.size for node in network.nodes.values())
        frames = checked_frames(network, inputs, max(min(_MOST_VALUES // size, _MOST_STEPS), 1))
        traces = run(network, frames, record="all", record_state=False).traces
        port = network.input
        self.in_float = {name: _compact(trace.output) for name, trace in traces.items()}
        self.in_float[port.name] = frames = _compact(frames)
        self.in_integers = {port.name: np.rint(frames * port.scale) if port.graded else frames}

    def sent(self, name: str, scale: float) -> np.ndarray:
        """Round a loop, a source is not quantized yet. Its float activity stands in."""
        if name in self.in_integers:
            return self.in_integers[name]
        return self.in_float[name] if scale == 1 else np.rint(self.in_float[name] * scale)

    def respond(self, layer: IntegerLayer, scales: dict[str, float]) -> np.ndarray:
        sent = {name: self.sent(name, scale) for name, scale in scales.items()}
        trace = self._run_alone(Program, layer.population, list(layer.projections), sent, False)
        return _compact(trace.output)

    def error(self, layer: IntegerLayer, output: np.ndarray) -> float:
        """How far its sums over windows, and over whole samples, are from those in float."""
        integers = layer.population
        windows = _window_sums(output) / np.float32(integers.message_scale)
        windows -= _window_sums(self.in_float[integers.name])
        return float(np.square(windows).sum() + np.square(windows.sum(axis=1)).sum())

    def agreement(self, layer: IntegerLayer, output: np.ndarray) -> float:
        integers = layer.population
        ours, theirs = (x.sum(axis=1, dtype=float) for x in (output, self.in_float[integers.name]))
        return agreement(*differences(ours / integers.message_scale, theirs))

    def peaks(self, population: Population) -> Peaks:
        incoming = self.network.incoming(population.name)
        sent = {each.source: self.in_float[each.source] for each in incoming}
        trace = self._run_alone(Network, population, incoming, sent, True)
        current = trace.current.reshape(*trace.current.shape[:2], -1)
        drive = current - population.current_bias.astype(np.float32)
        drive[:, 1:] -= current[:, :-1] * population.current_keep.astype(np.float32)
        return Peaks(*(float(max(x.max(), -x.min())) for x in (drive, current, trace.voltage)))

    def _run_alone(
        self,
        kind: type[Graph],
        population: Any,
        incoming: list[Projection],
        sent: dict[str, np.ndarray],
        state: bool,
    ) -> Any:
        """Its sources lie side by side on one port. Its own feedback stays a loop."""
        sources = {name: each for name, each in sent.items() if name != population.name}
        first, *others = sources.values()
        frames = np.concatenate([first, *others], axis=2) if others else first
        graded = any(self.network.node(name).graded for name in sources)
        port = Input(f"{population.name} input", frames.shape[2:], graded)
        offsets = np.cumsum([0, *(each.shape[2] for each in sources.values())])
        places = dict(zip(sources, offsets.tolist(), strict=False))
        rewired = tuple(
            _from_port(each, port, places[each.source]) if each.source in places else each
            for each in incoming
        )
        alone = kind(port, (population,), rewired, population.name)
        result = run(alone, frames, record="all", record_state=state)
        return result.traces[population.name]


def _from_port(projection: Projection, port: Input, offset: int) -> Projection:
    weights = projection.weights
    if (after := port.size - offset - weights.shape[1]) or offset:
        weights = Sparse.from_matrix(weights.to_matrix())
        weights = replace(weights, starts=np.pad(weights.starts, (offset, after), mode="edge"))
    return replace(projection, source=port.name, weights=weights)


def _compact(activity: np.ndarray) -> np.ndarray:
    """Flat, and as bytes where they hold it, which the engine reads fastest."""
    flat = activity.reshape(*activity.shape[:2], -1)
    if flat.dtype == np.int8:
        return flat.view(np.uint8)
    return flat.astype(np.uint8) if flat.dtype == np.int16 and flat.max() < 256 else flat


def _window_sums(activity: np.ndarray) -> np.ndarray:
    wide = np.uint16 if activity.dtype == np.uint8 else np.float32
    parts = np.split(activity, range(_WINDOW, activity.shape[1], _WINDOW), axis=1)
    return np.stack([part.sum(axis=1, dtype=wide) for part in parts], axis=1).astype(np.float32)
