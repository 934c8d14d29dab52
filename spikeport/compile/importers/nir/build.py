"""Fold a NIR graph's nodes into layers of neurons and the projections between them."""

import contextlib
import math
from dataclasses import replace

import numpy as np

from spikeport.compile.importers.circuit import CLOCK, Circuit, Signal, blaming
from spikeport.compile.importers.nir.neurons import Choices, discretize
from spikeport.compile.importers.nir.sources import Standard
from spikeport.compile.importers.nir.structure import FlatGraph, Node
from spikeport.compile.importers.stored import convolution_geometry, number, numbers, sizes
from spikeport.graph import Input, Network, Projection, linear
from spikeport.graph.structure import MAX_DELAY
from spikeport.support.errors import ModelError

_WEIGHTS = ("Linear", "Affine", "Conv1d", "Conv2d")
MAPS = (*_WEIGHTS, "Scale", "SumPool2d", "AvgPool2d", "Flatten")


def build_network(
    source: Standard, choices: Choices, dt: float | None, notes: list[str]
) -> Network:
    """Leading axes of the Input are batch or time if the layers fit together without them."""
    stated = source.graph.shape_of("Input")
    fewest = _fewest_input_axes(source.graph)
    usual = _without_batch(stated, fewest)
    for axes in range(fewest, len(usual) if source.graph.has(*_WEIGHTS) else 0):
        shape = stated[-axes:]
        note = f"The input is {shape}: the leading axes of {stated} are taken for batch or time."
        with contextlib.suppress(ModelError):
            return _Builder(source, choices, dt, shape).build([*notes, note])
    return _Builder(source, choices, dt, usual).build(notes)


def _fewest_input_axes(graph: FlatGraph) -> int:
    port = graph.only("Input")
    takers = {node["type"] for name, node in graph.nodes.items() if port in graph.sources[name]}
    return 2 if "Conv1d" in takers else 3 if any("2d" in each for each in takers) else 1


def _without_batch(shape: tuple[int, ...], dimensions: int) -> tuple[int, ...]:
    """Some exporters leave batch and time in a shape, as leading ones."""
    while len(shape) > dimensions and shape[0] == 1:
        shape = shape[1:]
    return shape


class _Builder:
    def __init__(
        self, source: Standard, choices: Choices, dt: float | None, input_shape: tuple[int, ...]
    ) -> None:
        self.source, self.choices, self.graph, self.dt = source, choices, source.graph, dt
        self.order = self.graph.flow_order()
        self.entered: set[str] = set()
        self.circuit = Circuit(Input(self.order[0], input_shape))
        self.signals = {self.order[0]: Signal.of(self.order[0], input_shape)}

    def build(self, notes: list[str]) -> Network:
        output = self.graph.only("Output")
        for name in self.graph.nodes.keys() - set(self.order):
            if name == output or any(name in self.graph.sources[each] for each in self.order):
                raise ModelError(f"{name}: no path leads here from the input.")
        layers = [name for name in self.order if name in self.source.layers]
        # Shapes first, from the forward paths, since a loop reads a layer before it is built.
        for name in layers:
            shape = self._drive(name, forward_only=True).shape
            own = self.source.layers[name].shape
            if math.prod(own) == math.prod(shape) > 1 and len(shape) == 1:
                shape = _without_batch(own, 1)
            self.signals[name] = Signal.of(name, shape)
        self.signals = {name: self.signals[name] for name in (self.order[0], *layers)}

        for name in layers:
            drive = self._drive(name)
            with blaming(name):
                drive = drive.reshaped(self.signals[name].shape)
                self.circuit.add(*discretize(name, self.source, self.choices, drive, self.dt))
        readout = self.circuit.add_readout(output, self._drive(output))
        self.circuit.resolve_junctions()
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
            weight = numbers(node, "weight")
            matrix = weight.reshape(_without_batch(weight.shape, 2))
            return signal.through_matrix(matrix).shifted(numbers(node, "bias", 0.0))
        if kind == "Scale":
            return signal.scaled(numbers(node, "scale"))
        if kind == "Delay":
            return self._delayed(signal, signal.flat(numbers(node, "delay")))
        if kind in ("Conv1d", "Conv2d"):
            return _convolved(node, signal)
        if kind in ("SumPool2d", "AvgPool2d"):
            shape = (1,) * (3 - len(signal.shape)) + _without_batch(signal.shape, 3)
            if len(shape) > 3:
                raise ModelError(f"it pools (channels, height, width), and is given {shape}.")
            window, stride = (sizes(node, key, 1, 2) for key in ("kernel_size", "stride"))
            weights, pooled = linear.sum_pooling(
                shape, window, stride, sizes(node, "padding", 0, 2)
            )
            area = weights.values[0].size if kind == "AvgPool2d" else 1
            return signal.through(weights, pooled).scaled(1 / area)
        if kind == "Flatten":
            # Exporters disagree on whether dimensions count the batch. The values keep their order
            # either way, and `through_matrix` takes all of them where its weights say so.
            rank = len(signal.shape)
            first, last = int(number(node, "start_dim")), int(number(node, "end_dim"))
            first, last = min(first, rank - 1) % rank, min(last, rank - 1) % rank + 1
            merged = math.prod(signal.shape[first:last])
            return signal.reshaped((*signal.shape[:first], merged, *signal.shape[last:]))
        return signal

    def _delayed(self, signal: Signal, seconds: np.ndarray) -> Signal:
        exact = seconds / (self.dt or 1.0)
        steps = np.rint(exact)
        if steps.max() > MAX_DELAY:
            raise ModelError(f"a delay of {steps.max():g} steps is past the limit of {MAX_DELAY}.")
        if not np.all((steps >= 0) & (np.abs(exact - steps) < 1e-3)):
            worst = seconds[np.argmax(np.abs(exact - steps) + (steps < 0))]
            raise ModelError(
                f"a delay of {worst:g} s is not a whole number of {self.dt or 1:g} s steps."
            )
        first, *others = (
            signal.routed(chosen, chosen, signal.shape).starting_late(int(delay))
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
            and position.get(each.source, -1) >= position.get(each.target, len(position))
            and closes_loop(each)
            else each
            for each in projections
        ]


def _convolved(node: Node, signal: Signal) -> Signal:
    kernel, bias = numbers(node, "weight"), numbers(node, "bias", 0.0)
    stride, padding, dilation, groups = convolution_geometry(node, kernel)
    shape = _without_batch(signal.shape, kernel.ndim - 1)
    if len(shape) == 1 and "input_shape" in node:
        shape = (kernel.shape[1] * groups, *sizes(node, "input_shape"))
    convolution = linear.convolution(kernel, shape, stride, padding, dilation, groups)
    return signal.through(*convolution).shifted_by_channel(bias)
