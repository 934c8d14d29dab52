"""From a .net file straight to a Program, with no requantization."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from spikeport.compile.importers.circuit import blaming
from spikeport.compile.importers.netx.neurons import (
    GRADED_SCALE,
    Layer,
    read_layer,
    sends_graded_spikes,
)
from spikeport.compile.importers.netx.periodic_reset import PeriodicReset
from spikeport.compile.importers.netx.slayer_layers import relay
from spikeport.compile.importers.netx.synapses import (
    IMAGE_KINDS,
    group_sums,
    image_weights,
    in_eight_bits,
)
from spikeport.compile.importers.stored import (
    Table,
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
    IntegerNeurons,
    IntegerPopulation,
    Program,
    Projection,
    Sparse,
    Weights,
)
from spikeport.graph.program import has_both_signs
from spikeport.support.errors import ModelError
from spikeport.support.files import PathLike, reading
from spikeport.support.hdf5 import read_tree
from spikeport.support.schema import entry
from spikeport.targets.netx import NETX, change_on_loading

_FEEDBACK_KEYS = {"dense_rec": "weight_rec", "recurrent": "recWeight"}
_SPIKE_GAIN = 64  # netx's spike_exp of 6
_KINDS = ("input", "dense", *_FEEDBACK_KEYS, *IMAGE_KINDS, "flatten", "average")


def read_netx(
    path: PathLike,
    input_shape: Sequence[int] | None = None,
    graded: bool = False,
    reset: PeriodicReset | None = None,
) -> Program:
    port = None if input_shape is None else Input("input", tuple(input_shape))
    with reading(path, "a netx file") as source:
        tree = read_tree(source)
        numbered = entry(tree, "layer", dict)
        chain = _Chain(port, graded, reset)
        for place in range(len(numbered)):
            table = entry(numbered, str(place), dict)
            name = text(table, "name", f"layer{place}")
            with blaming(name):
                chain.add(name, table, place == len(numbered) - 1)
        program = chain.finish()
        record = entry(tree, RECORD, dict, {})
        return with_record(program, record) if record else program


class _Chain:
    def __init__(self, port: Input | None, graded: bool, reset: PeriodicReset | None) -> None:
        self.port, self.graded, self.reset = port, graded, reset
        self.depth, self.source_scale = 0, 1.0
        self.populations: list[IntegerNeurons] = []
        self.projections: list[Projection] = []
        self.notes: list[str] = []

    def finish(self) -> Program:
        if self.port is None or not self.populations:
            raise ModelError("it has no layers of neurons.")
        output = self.populations[-1].name
        port = replace(self.port, graded=self.port.graded or self.graded)
        chain = Program(port, tuple(self.populations), tuple(self.projections), output)
        program = aligned(chain)
        if program is None:
            program = with_latency(chain)
            self.notes.append(
                "Biases cause spikes before any input arrives, so netx's latency is kept."
            )
        return replace(program, notes=tuple(dict.fromkeys(self.notes)))

    def add(self, name: str, table: Table, is_last: bool) -> None:
        kind = text(table, "type")
        if kind not in _KINDS:
            raise ModelError(f"a {kind} layer is not supported. These are: {', '.join(_KINDS)}.")
        if kind == "input":
            self._set_port(Input("input", sizes(table, "shape"), graded="neuron" in table))
        if kind == "flatten" or (kind == "input" and "neuron" not in table):
            return
        if kind == "average":
            self._add_average(name, sizes(table, "shape"))
            return
        layer = read_layer(name, kind, table, is_last, self.source_scale)
        self.notes += layer.notes
        is_sigma_delta = text(entry(table, "neuron", dict, {}), "type", "") == "SDNN"
        self.graded |= is_sigma_delta and not self.populations
        if kind == "input" and is_sigma_delta:
            self._add_delta_input(layer)
        elif kind == "input":
            self._add_driven_input(layer, table)
        elif kind in IMAGE_KINDS:
            self._add_image(kind, layer, table)
        else:
            self._add_dense(layer, table, _FEEDBACK_KEYS.get(kind))
        if layer.integrator:
            self._add_neurons(layer.integrator)
            wire = Sparse.diagonal(np.ones(layer.neurons.size))
            self.projections.append(Projection(layer.integrator.name, name, wire))
        self._add_neurons(layer.neurons)
        self.depth += 1
        self.source_scale = GRADED_SCALE if sends_graded_spikes(table) else 1.0

    def _add_neurons(self, neurons: IntegerNeurons) -> None:
        if self.reset and isinstance(neurons, IntegerPopulation):
            neurons = self.reset.applied(neurons, self.depth)
        elif self.reset:
            self.notes.append(f"{neurons.name} is never reset. As in netx, only CUBA neurons are.")
        self.populations.append(neurons)

    def _add_average(self, name: str, shape: tuple[int, ...]) -> None:
        source, groups = self._source(), math.prod(shape)
        self.projections.append(Projection(source.name, name, group_sums(source.size, groups)))
        self.populations.append(relay(name, (groups,), source.size / groups))
        self.source_scale *= source.size / groups

    def _set_port(self, port: Input) -> None:
        if self.populations:
            raise ModelError("an input layer must come first.")
        if self.port and self.port.shape != port.shape:
            raise ModelError(f"the file's input is {port.shape}, not {self.port.shape}.")
        self.port = port

    def _source(self) -> Input | IntegerNeurons:
        if self.port is None:
            raise ModelError(
                "the file does not give the shape of its input.\n"
                "Give it as --input-shape CHANNELS,HEIGHT,WIDTH, or input_shape= in Python."
            )
        return self.populations[-1] if self.populations else self.port

    def _connect(
        self, source: str, layer: Layer, weights: Weights, delay: int = 0, port: int = 0
    ) -> None:
        target, exponent = layer.receiver.name, layer.weight_exponent
        self.projections += in_eight_bits(
            Projection(source, target, weights, delay, exponent, port)
        )

    def _add_delta_input(self, layer: Layer) -> None:
        self._connect("input", layer, Sparse.diagonal(np.full(layer.neurons.size, _SPIKE_GAIN)))
        self.notes.append(
            f"As in netx, input and output are integers. For a value x, give {_SPIKE_GAIN} * x, "
            "shaped (channels, y, x). Divide the output of a Sigma layer by 2^18."
        )

    def _add_driven_input(self, layer: Layer, table: Table) -> None:
        # With no current kept, a weight of one does what a bias of exponent 6 does.
        self._connect("input", layer, Sparse.diagonal(np.ones(layer.neurons.size)))
        gain, offset = number(table, "weight", 64), number(table, "bias", 0)
        self.notes.append(
            f"As in netx, the input is {layer.neurons.name}'s bias mantissa: for a value x, "
            f"give {int(gain)} * x + {int(offset)}, shaped (channels, y, x)."
        )

    def _add_image(self, kind: str, layer: Layer, table: Table) -> None:
        if numbers(table, "delay", 0).any():
            raise ModelError("netx ignores the delays of a convolution, which changes the model.")
        source = self._source()
        for port, kernel in enumerate(_by_port(table, "weight")):
            weights = image_weights(kind, kernel, table, source.shape, layer.neurons.shape)
            self._connect(source.name, layer, weights, port=port)

    def _add_dense(self, layer: Layer, table: Table, feedback_key: str | None) -> None:
        name = layer.neurons.name
        forward = [self._matrix(layer, each) for each in _by_port(table, "weight")]
        feedback = [self._matrix(layer, numbers(table, feedback_key))] if feedback_key else []
        changes = (change_on_loading([each, *feedback]) for each in forward)
        if change := next(filter(None, changes), None):
            self.notes.append(f"{name} keeps the file's weights. netx would {change}.")
        self.port = self.port or Input("input", forward[0].shape[1:])
        source, delays = self._source().name, numbers(table, "delay", 0)
        if delays.any() and feedback:
            raise ModelError("netx drops the weight exponent of a recurrent layer with delays.")
        for port, matrix in enumerate(forward):
            if not delays.any():
                self._connect(source, layer, Dense(matrix), port=port)
                continue
            steps = self._delays(name, delays, matrix.shape)
            for delay in np.unique(steps[matrix != 0]).tolist():
                weights = Sparse.from_matrix(matrix * (steps == delay))
                self._connect(source, layer, weights, delay, port)
        for matrix in feedback:
            self._connect(name, layer, Dense(matrix), 1)

    def _matrix(self, layer: Layer, weights: np.ndarray) -> np.ndarray:
        neurons = layer.neurons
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


def _by_port(table: Table, key: str) -> list[np.ndarray]:
    """Complex weights come as their two parts."""
    if isinstance(parts := table.get(key), dict):
        return [numbers(parts, "real"), numbers(parts, "imag")]
    return [numbers(table, key)]
