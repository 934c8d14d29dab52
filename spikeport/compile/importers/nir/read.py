"""From a NIR file to a Network."""

import math
from dataclasses import replace

import numpy as np

from spikeport.compile.importers.circuit import CLOCK, Circuit, Signal, blaming
from spikeport.compile.importers.nir import neurons
from spikeport.compile.importers.nir.structure import FlatGraph, Node, flatten
from spikeport.graph import Input, Network, Projection, linear
from spikeport.support.errors import ModelError, SpikeportError, check_choice
from spikeport.support.files import PathLike, reading
from spikeport.support.hdf5 import read_tree

_MAPS = ("Linear", "Affine", "Scale", "Conv1d", "Conv2d", "SumPool2d", "AvgPool2d", "Flatten")
_SUPPORTED = (*_MAPS, "Delay", *neurons.NEURONS, "Input", "Output")


def read_nir(path: PathLike, dt: float | None = None, reset: str | None = None) -> Network:
    if reset is not None:
        check_choice("reset", reset, ("zero", "subtract"))
    if dt is not None and not 0 < dt < math.inf:
        raise SpikeportError(f"The time step must be a positive number of seconds, not {dt}.")
    with reading(path, "a NIR file") as source:
        root = read_tree(source)["node"]
        graph = flatten(root)
        for name, node in graph.nodes.items():
            if node["type"] not in (*_SUPPORTED, "Port"):
                raise ModelError(
                    f"{name}: a {node['type']} node is not supported.\n"
                    f"These are: {', '.join(_SUPPORTED)}."
                )
        notes = []
        if dt is None:
            dt, reason = neurons.find_time_step(root, graph.nodes)
            notes += [f"The time step is {dt:g} s, {reason}."] if dt else []
        if any(node["type"].endswith("F") for node in graph.nodes.values()):
            notes.append(_reset_note(reset))
        return _Builder(graph, dt, reset).build(notes)


def _reset_note(reset: str | None) -> str:
    if reset:
        return f"Neurons reset {'by subtraction' if reset == 'subtract' else 'to zero'}, as asked."
    return (
        "Neurons reset to v_reset, as NIR defines. A file cannot say that the model was trained "
        "with subtraction (the default of snnTorch and Sinabs): if it was, use --reset subtract."
    )


def _without_batch(shape: tuple[int, ...], dimensions: int) -> tuple[int, ...]:
    """Some exporters leave batch and time in a shape, as leading ones."""
    while len(shape) > dimensions and shape[0] == 1:
        shape = shape[1:]
    return shape


class _Builder:
    def __init__(self, graph: FlatGraph, dt: float | None, reset: str | None) -> None:
        self.graph, self.dt, self.reset = graph, dt, reset
        self.order = graph.flow_order()
        self.signals: dict[str, Signal] = {}
        self.entered: set[str] = set()
        name = self.order[0]
        shape = tuple(np.ravel(graph.nodes[name]["shape"]).astype(int))
        takers = {node["type"] for each, node in graph.nodes.items() if name in graph.sources[each]}
        least = 2 if "Conv1d" in takers else 3 if any("2d" in each for each in takers) else 1
        self.circuit = Circuit(Input(name, _without_batch(shape, least)))
        self.signals[name] = Signal.of(name, self.circuit.port.shape)

    def build(self, notes: list[str]) -> Network:
        output = self.graph.only("Output")
        for name in self.graph.nodes.keys() - set(self.order):
            if name == output or any(name in self.graph.sources[each] for each in self.order):
                raise ModelError(f"{name}: no path leads here from the input.")
        layers = [name for name in self.order if self.graph.nodes[name]["type"] in neurons.NEURONS]
        # Shapes first, from the forward paths, since a loop reads a layer before it is built.
        for name in layers:
            shape = self._drive(name, forward_only=True).shape
            own = neurons.layer_shape(self.graph.nodes[name])
            if own and math.prod(own) == math.prod(shape) and len(shape) == 1:
                shape = _without_batch(own, 1)
            self.signals[name] = Signal.of(name, shape)
        self.signals = {name: self.signals[name] for name in (self.order[0], *layers)}

        step = 1.0 if neurons.counts_per_step(self.graph.nodes) else self.dt
        for name in layers:
            drive = self._drive(name)
            with blaming(name):
                drive = drive.reshaped(self.signals[name].shape)
                node = self.graph.nodes[name]
                self.circuit.add(*neurons.discretize(name, node, drive, step or 1.0, self.reset))
        readout = self.circuit.add_readout(output, self._drive(output))
        self.circuit.projections = self._with_loops_delayed(self.circuit.projections)
        return self.circuit.network(readout, self.dt, notes)

    def _drive(self, name: str, forward_only: bool = False) -> Signal:
        sources = self.graph.sources[name]
        if forward_only:
            sources = [each for each in sources if self.order.index(each) < self.order.index(name)]
        first, *others = (self._sent_by(source, forward_only) for source in sources)
        with blaming(name):
            return sum(others, first)

    def _sent_by(self, name: str, forward_only: bool) -> Signal:
        if name not in self.signals:
            if name in self.entered:
                raise ModelError(f"{name}: it lies on a loop that has no neurons.")
            self.entered.add(name)
            drive = self._drive(name, forward_only)
            with blaming(name):
                self.signals[name] = self._map(self.graph.nodes[name], drive)
            self.entered.remove(name)
        return self.signals[name]

    def _map(self, node: Node, signal: Signal) -> Signal:
        kind = node["type"]
        if kind in ("Linear", "Affine"):
            matrix = node["weight"].reshape(_without_batch(node["weight"].shape, 2))
            return signal.through_matrix(matrix).shifted(node["bias"] if kind == "Affine" else 0)
        if kind == "Scale":
            return signal.scaled(node["scale"])
        if kind == "Delay":
            return self._delayed(signal, signal.flat(node["delay"]))
        if kind in ("Conv1d", "Conv2d"):
            shape = _without_batch(signal.shape, node["weight"].ndim - 1)
            if len(shape) == 1 and "input_shape" in node:
                channels = node["weight"].shape[1] * int(node["groups"])
                shape = (channels, *np.ravel(node["input_shape"]))
            geometry = (node[field] for field in ("stride", "padding", "dilation", "groups"))
            result = signal.through(*linear.convolution(node["weight"], shape, *geometry))
            return result.shifted_by_channel(node.get("bias", 0))
        if kind in ("SumPool2d", "AvgPool2d"):
            shape = (1,) * (3 - len(signal.shape)) + _without_batch(signal.shape, 3)
            geometry = (node[field] for field in ("kernel_size", "stride", "padding"))
            weights, pooled = linear.sum_pooling(shape, *geometry)
            area = weights.values[0].size if kind == "AvgPool2d" else 1
            return signal.through(weights, pooled).scaled(1 / area)
        if kind == "Flatten":
            # Exporters disagree on whether dimensions count the batch. The values keep their order
            # either way, and `through_matrix` takes all of them where its weights say so.
            rank = len(signal.shape)
            first, last = int(node["start_dim"]), int(node["end_dim"])
            first, last = min(first, rank - 1) % rank, min(last, rank - 1) % rank + 1
            merged = math.prod(signal.shape[first:last])
            return signal.reshaped((*signal.shape[:first], merged, *signal.shape[last:]))
        return signal

    def _delayed(self, signal: Signal, seconds: np.ndarray) -> Signal:
        exact = seconds / (self.dt or 1.0)
        steps = np.rint(exact)
        if not np.all((steps >= 0) & (np.abs(exact - steps) < 1e-3)):
            worst = seconds[np.argmax(np.abs(exact - steps) + (steps < 0))]
            raise ModelError(
                f"a delay of {worst:g} s is not a whole number of {self.dt:g} s steps."
            )
        if steps.any():
            signal = self.circuit.constant_as_spikes(signal)
        first, *others = (
            signal.routed(chosen, chosen, signal.shape).delayed(int(delay))
            for delay in np.unique(steps)
            for chosen in [np.flatnonzero(steps == delay)]
        )
        return sum(others, first)

    def _with_loops_delayed(self, projections: list[Projection]) -> list[Projection]:
        """Where a loop has no Delay node, its way back takes one step."""
        position = {name: index for index, name in enumerate([CLOCK, *self.order])}

        def closes_loop(projection: Projection) -> bool:
            reached = {projection.target}
            immediate = [each for each in projections if each.delay == 0]
            while more := {p.target for p in immediate if p.source in reached} - reached:
                reached |= more
            return projection.source in reached

        return [
            replace(each, delay=1)
            if each.delay == 0
            and position[each.source] >= position.get(each.target, len(position))
            and closes_loop(each)
            else each
            for each in projections
        ]
