"""From a .net file straight to a Program, with no requantization."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from spikeport.compile.importers.circuit import blaming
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
from spikeport.graph.program import DECAY_UNITY, STATE_SHIFT, has_both_signs
from spikeport.support.errors import ModelError
from spikeport.support.files import PathLike, reading
from spikeport.support.hdf5 import read_tree
from spikeport.targets.retime import MAX_LAVA_DELAY

Layer = dict[str, Any]
_KINDS = ("input", "dense", "dense_rec", "conv", "flatten")


def read_netx(path: PathLike) -> Program:
    with reading(path, "a netx file") as source:
        numbered = read_tree(source)["layer"]
        chain = _Chain()
        for number in range(len(numbered)):
            layer = numbered[str(number)]
            name = layer.get("name", f"layer{number}")
            with blaming(name):
                chain.add(name, layer)
        return chain.finish()


def _text(value: Any) -> str:
    return str(np.ravel(value)[0])


def _shape(layer: Layer) -> tuple[int, ...]:
    return tuple(np.ravel(layer["shape"]).astype(int).tolist())


class _Chain:
    def __init__(self) -> None:
        self.port: Input | None = None
        self.populations: list[IntegerPopulation] = []
        self.projections: list[Projection] = []
        self.notes: list[str] = []

    def finish(self) -> Program:
        if self.port is None or not self.populations:
            raise ModelError("it has no layers of neurons.")
        output = self.populations[-1].name
        chain = Program(self.port, tuple(self.populations), tuple(self.projections), output)
        program = aligned(chain, self.port.graded)
        if program is None:
            program = with_latency(chain, self.port.graded)
            self.notes.append(
                "Biases cause spikes before any input arrives, so netx's latency is kept."
            )
        return replace(program, notes=tuple(self.notes))

    def add(self, name: str, layer: Layer) -> None:
        kind = _text(layer["type"])
        if kind not in _KINDS:
            raise ModelError(f"a {kind} layer is not supported. These are: {', '.join(_KINDS)}.")
        if kind == "input":
            self.port = Input("input", _shape(layer), graded="neuron" in layer)
        if kind == "flatten" or (kind == "input" and "neuron" not in layer):
            return
        if "neuron" not in layer:
            raise ModelError("a layer without neurons is not supported.")
        population = _neurons(name, layer)
        if kind == "input":
            self._add_driven_input(population, layer)
        elif kind == "conv":
            self._add_convolution(population, layer)
        else:
            self._add_dense(population, layer, kind == "dense_rec")

    def _source(self) -> Input | IntegerPopulation:
        if self.port is None:
            raise ModelError("the file does not give the shape of its input.")
        return self.populations[-1] if self.populations else self.port

    def _add_driven_input(self, population: IntegerPopulation, layer: Layer) -> None:
        # With no current kept, a weight of one does what a bias of exponent 6 does.
        wire = Sparse.diagonal(np.ones(population.size))
        self.projections.append(Projection("input", population.name, wire))
        self.populations.append(replace(population, current_decay=DECAY_UNITY - 1))
        gain, offset = (int(np.ravel(layer.get(*key))[0]) for key in (("weight", 64), ("bias", 0)))
        self.notes.append(
            f"As in netx, the input is {population.name}'s bias mantissa: for a value x, "
            f"give {gain} * x + {offset}, shaped (channels, y, x)."
        )

    def _add_convolution(self, population: IntegerPopulation, layer: Layer) -> None:
        if np.any(layer.get("delay", 0)):
            raise ModelError("netx ignores the delays of a convolution, which changes the model.")
        kernel = layer["weight"].reshape(layer["weight"].shape[:4])
        geometry = (layer[field] for field in ("stride", "padding", "dilation", "groups"))
        weights, _ = linear.convolution(kernel, self._source().shape, *geometry)
        self.projections += _projections(self._source().name, population.name, weights, 0)
        self.populations.append(population)

    def _add_dense(self, population: IntegerPopulation, layer: Layer, recurrent: bool) -> None:
        matrix = self._within_range(population, layer["weight"])
        self.port = self.port or Input("input", matrix.shape[1:])
        source = self._source().name
        if np.any(layer.get("delay", 0)):
            if recurrent:
                raise ModelError("netx drops the weight exponent of a recurrent layer with delays.")
            delays = self._delays(population.name, layer["delay"], matrix.shape)
            for delay in np.unique(delays[matrix != 0]).tolist():
                weights = Sparse.from_matrix(matrix * (delays == delay))
                self.projections += _projections(source, population.name, weights, delay)
        else:
            self.projections += _projections(source, population.name, Dense(matrix), 0)
        if recurrent:
            feedback = Dense(self._within_range(population, layer["weight_rec"]))
            self.projections += _projections(population.name, population.name, feedback, 1)
        self.populations.append(population)

    def _within_range(self, population: IntegerPopulation, weights: np.ndarray) -> np.ndarray:
        matrix = weights.reshape(population.size, -1)
        if has_both_signs(matrix) and not -256 <= matrix.min() <= matrix.max() <= 254:
            self.notes.append(f"{population.name}: weights are clipped to -256..254, as in netx.")
            return np.clip(matrix, -256, 254)
        return matrix

    def _delays(self, name: str, delays: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        if delays.max() > MAX_LAVA_DELAY:
            self.notes.append(f"{name}: delays are clipped to {MAX_LAVA_DELAY}, as in netx.")
        steps = np.minimum(delays, MAX_LAVA_DELAY).astype(int)
        # A vector is per target if it can be, and otherwise per source.
        return np.broadcast_to(steps[:, None] if steps.shape == shape[:1] else steps, shape)


def _neurons(name: str, layer: Layer) -> IntegerPopulation:
    neuron = layer["neuron"]
    kind = _text(neuron["type"])
    if kind not in ("CUBA", "LOIHI"):
        known = "sigma-delta" if kind == "SDNN" else "resonate-and-fire" if "RF" in kind else kind
        raise ModelError(f"{known} neurons are not supported. CUBA neurons are.")
    if neuron.get("gradedSpike") or neuron.get("messageBits"):
        raise ModelError("graded spikes are not supported.")
    dense = _text(layer["type"]).startswith("dense")
    shape = (math.prod(_shape(layer)),) if dense else _shape(layer)
    bias = np.asarray(0 if _text(layer["type"]) == "input" else layer.get("bias", 0))
    if not dense and bias.ndim:
        # Lava's axes are (x, y, channel).
        bias = np.broadcast_to(bias, shape[::-1]).T
    return IntegerPopulation(
        name,
        shape,
        threshold=neuron["vThMant"],
        current_decay=np.asarray(neuron["iDecay"], np.int64) - 1,
        voltage_decay=neuron["vDecay"],
        bias_mantissa=bias,
        bias_exponent=STATE_SHIFT,
    )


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
