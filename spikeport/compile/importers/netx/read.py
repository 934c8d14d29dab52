"""From a .net file straight to a Program, with no requantization."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from spikeport.compile.importers.circuit import blaming
from spikeport.compile.importers.netx.neurons import Layer, read_layer
from spikeport.compile.importers.stored import (
    Table,
    convolution_geometry,
    number,
    numbers,
    sizes,
    text,
)
from spikeport.compile.model_record import RECORD, with_record
from spikeport.compile.netx_timing import aligned, with_latency
from spikeport.graph import (
    Dense,
    Input,
    IntegerPopulation,
    Program,
    Projection,
    Sparse,
    Weights,
    linear,
)
from spikeport.graph.program import has_both_signs
from spikeport.support.errors import ModelError
from spikeport.support.files import PathLike, reading
from spikeport.support.hdf5 import read_tree
from spikeport.support.schema import entry
from spikeport.targets.netx import NETX, change_on_loading

_FEEDBACK_KEYS = {"dense_rec": "weight_rec", "recurrent": "recWeight"}
_KINDS = ("input", "dense", *_FEEDBACK_KEYS, "conv", "flatten")


def read_netx(path: PathLike, input_shape: Sequence[int] | None = None) -> Program:
    port = None if input_shape is None else Input("input", tuple(input_shape))
    with reading(path, "a netx file") as source:
        tree = read_tree(source)
        numbered = entry(tree, "layer", dict)
        chain = _Chain(port)
        for place in range(len(numbered)):
            table = entry(numbered, str(place), dict)
            name = text(table, "name", f"layer{place}")
            with blaming(name):
                chain.add(name, table, place == len(numbered) - 1)
        program = chain.finish()
        record = entry(tree, RECORD, dict, {})
        return with_record(program, record) if record else program


class _Chain:
    def __init__(self, port: Input | None) -> None:
        self.port = port
        self.populations: list[IntegerPopulation] = []
        self.projections: list[Projection] = []
        self.notes: list[str] = []

    def finish(self) -> Program:
        if self.port is None or not self.populations:
            raise ModelError("it has no layers of neurons.")
        output = self.populations[-1].name
        chain = Program(self.port, tuple(self.populations), tuple(self.projections), output)
        program = aligned(chain)
        if program is None:
            program = with_latency(chain)
            self.notes.append(
                "Biases cause spikes before any input arrives, so netx's latency is kept."
            )
        return replace(program, notes=tuple(self.notes))

    def add(self, name: str, table: Table, is_last: bool) -> None:
        kind = text(table, "type")
        if kind not in _KINDS:
            raise ModelError(f"a {kind} layer is not supported. These are: {', '.join(_KINDS)}.")
        if kind == "input":
            self._set_port(Input("input", sizes(table, "shape"), graded="neuron" in table))
        if kind == "flatten" or (kind == "input" and "neuron" not in table):
            return
        layer = read_layer(name, kind, table, is_last)
        self.notes += layer.notes
        if kind == "input":
            self._add_driven_input(layer, table)
        elif kind == "conv":
            self._add_convolution(layer, table)
        else:
            self._add_dense(layer, table, _FEEDBACK_KEYS.get(kind))
        if layer.integrator:
            self.populations.append(layer.integrator)
            wire = Sparse.diagonal(np.ones(layer.neurons.size))
            self.projections.append(Projection(layer.integrator.name, name, wire))
        self.populations.append(layer.neurons)

    def _set_port(self, port: Input) -> None:
        if self.populations:
            raise ModelError("an input layer must come first.")
        if self.port and self.port.shape != port.shape:
            raise ModelError(f"the file's input is {port.shape}, not {self.port.shape}.")
        self.port = port

    def _source(self) -> Input | IntegerPopulation:
        if self.port is None:
            raise ModelError(
                "the file does not give the shape of its input.\n"
                "Give it as --input-shape CHANNELS,HEIGHT,WIDTH, or input_shape= in Python."
            )
        return self.populations[-1] if self.populations else self.port

    def _connect(self, source: str, layer: Layer, weights: Weights, delay: int = 0) -> None:
        self.projections += [
            replace(each, exponent=each.exponent + layer.weight_exponent)
            for each in _projections(source, layer.receiver.name, weights, delay)
        ]

    def _add_driven_input(self, layer: Layer, table: Table) -> None:
        # With no current kept, a weight of one does what a bias of exponent 6 does.
        self._connect("input", layer, Sparse.diagonal(np.ones(layer.neurons.size)))
        gain, offset = number(table, "weight", 64), number(table, "bias", 0)
        self.notes.append(
            f"As in netx, the input is {layer.neurons.name}'s bias mantissa: for a value x, "
            f"give {int(gain)} * x + {int(offset)}, shaped (channels, y, x)."
        )

    def _add_convolution(self, layer: Layer, table: Table) -> None:
        if numbers(table, "delay", 0).any():
            raise ModelError("netx ignores the delays of a convolution, which changes the model.")
        kernel = numbers(table, "weight")
        kernel = kernel[..., 0] if kernel.shape[4:] == (1,) else kernel
        source = self._source()
        weights, shape = linear.convolution(
            kernel, source.shape, *convolution_geometry(table, kernel)
        )
        if shape != layer.neurons.shape:
            raise ModelError(
                f"an input of {source.shape} gives {shape}, not its own {layer.neurons.shape}."
            )
        self._connect(source.name, layer, weights)

    def _add_dense(self, layer: Layer, table: Table, feedback_key: str | None) -> None:
        name = layer.neurons.name
        matrices = [self._matrix(layer, table, key) for key in ("weight", feedback_key) if key]
        if change := change_on_loading(matrices):
            self.notes.append(f"{name} keeps the file's weights. netx would {change}.")
        matrix = matrices[0]
        self.port = self.port or Input("input", matrix.shape[1:])
        source = self._source().name
        if numbers(table, "delay", 0).any():
            if feedback_key:
                raise ModelError("netx drops the weight exponent of a recurrent layer with delays.")
            delays = self._delays(name, numbers(table, "delay"), matrix.shape)
            for delay in np.unique(delays[matrix != 0]).tolist():
                self._connect(source, layer, Sparse.from_matrix(matrix * (delays == delay)), delay)
        else:
            self._connect(source, layer, Dense(matrix))
        if feedback_key:
            self._connect(name, layer, Dense(matrices[1]), 1)

    def _matrix(self, layer: Layer, table: Table, key: str) -> np.ndarray:
        weights, neurons = numbers(table, key), layer.neurons
        if weights.size % neurons.size:
            raise ModelError(f"weights of shape {weights.shape} do not fit {neurons.size} neurons.")
        matrix = weights.reshape(neurons.size, -1)
        if has_both_signs(matrix) and not -256 <= matrix.min() <= matrix.max() <= 254:
            self.notes.append(f"{neurons.name}: weights are clipped to -256..254, as in netx.")
            return np.clip(matrix, -256, 254)
        return matrix

    def _delays(self, name: str, delays: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        if delays.shape not in ((), (1,), shape[:1], shape[1:], shape) or delays.min() < 0:
            raise ModelError(f"its delays are negative, or do not fit weights of shape {shape}.")
        if delays.max() > NETX.max_delay:
            self.notes.append(f"{name}: delays are clipped to {NETX.max_delay}, as in netx.")
        steps = np.minimum(delays, NETX.max_delay).astype(int)
        # A vector is per target if it can be, and otherwise per source.
        return np.broadcast_to(steps[:, None] if steps.shape == shape[:1] else steps, shape)


def _projections(source: str, target: str, weights: Weights, delay: int) -> list[Projection]:
    """The same weights in 8 bits: halved where they are even, or else parted by sign."""
    values = weights.values
    if has_both_signs(values) and not -128 <= values.min() <= values.max() <= 127:
        if np.any(values % 2):
            signs = np.maximum(values, 0), np.minimum(values, 0)
            return [Projection(source, target, replace(weights, values=v), delay) for v in signs]
    elif values.min(initial=0) >= -255:
        return [Projection(source, target, weights, delay)]
    return [Projection(source, target, replace(weights, values=values / 2), delay, exponent=1)]
