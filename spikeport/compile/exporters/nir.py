"""Write a Network as a NIR file, where the format can hold it."""

from typing import Any

import numpy as np

from spikeport.compile.importers.circuit import blaming
from spikeport.compile.importers.nir.structure import Node
from spikeport.graph import Convolution, Network, Population, Projection, linear
from spikeport.support.errors import ModelError
from spikeport.support.files import PathLike
from spikeport.support.hdf5 import write_tree

_VERSION = "1.0.8"
_DEFAULT_DT = 1e-4  # what snnTorch's importer assumes


def write_nir(network: Network, path: PathLike) -> None:
    writer = _Writer(network)
    for population in network.populations:
        with blaming(population.name):
            writer.add_layer(population)
    shape = network.population(network.output).shape
    writer.add("output", {"type": "Output", "shape": shape}, writer.names[network.output])
    metadata = {"dt": writer.dt}
    graph = {"type": "NIRGraph", "nodes": writer.nodes, "edges": writer.edges, "metadata": metadata}
    write_tree(path, {"version": _VERSION, "node": graph})


class _Writer:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.dt = network.dt or _DEFAULT_DT
        self.nodes: dict[str, Node] = {}
        self.edges: list[tuple[str, str]] = []
        self.names = {name: self.add(name, {}) for name in network.nodes}
        self.nodes[self.names[network.input.name]] = {"type": "Input", "shape": network.input.shape}

    def add(self, name: str, node: Node, source: str | None = None) -> str:
        name = name.replace("/", "_")  # HDF5 would read it as a path
        while name in self.nodes or name == ".":
            name += "_"
        self.nodes[name] = node
        self.edges += [(source, name)] if source else []
        return name

    def add_layer(self, population: Population) -> None:
        node, bias = _neurons(population, self.dt)
        self.nodes[self.names[population.name]] = node
        for projection in self.network.incoming(population.name):
            if (end := self._add_path(projection, bias)) is None:
                raise ModelError("NIR cannot reshape values into this layer's shape.")
            if "bias" in self.nodes[end]:
                bias = 0 * bias
            self.edges.append((end, self.names[population.name]))
        if bias.any():
            raise ModelError("NIR has no place for these biases.")

    def _add_path(self, projection: Projection, bias: np.ndarray) -> str | None:
        """Nodes from the source to just before the target. The last takes the bias if it can."""
        weights, stem = projection.weights, projection.target
        shape, wanted = (self.network.node(end).shape for end in (projection.source, stem))
        end = self.names[projection.source]
        # Readers give a loop one step by themselves.
        if projection.delay > (projection.source == stem):
            seconds = np.full(shape, projection.delay * self.dt)
            end = self.add(f"{stem}.delay", {"type": "Delay", "delay": seconds}, end)
        if isinstance(weights, Convolution) and (
            node := _convolution(weights, shape, wanted, bias)
        ):
            return self.add(f"{stem}.conv", node, end)
        if (
            shape == wanted
            and not bias.any()
            and (gains := linear.channel_gain(weights, (weights.shape[0],))) is not None
        ):
            return self.add(f"{stem}.scale", {"type": "Scale", "scale": gains.reshape(shape)}, end)
        if len(wanted) > 1:
            return None
        if len(shape) > 1:
            flatten = {"type": "Flatten", "start_dim": 0, "end_dim": -1, "input_type": shape}
            end = self.add(f"{stem}.flatten", flatten, end)
        node = {"type": "Linear", "weight": linear.as_dense(weights)}
        return self.add(
            f"{stem}.weights", node | ({"type": "Affine", "bias": bias} if bias.any() else {}), end
        )


def _convolution(
    weights: Convolution, source: tuple[int, ...], target: tuple[int, ...], bias: np.ndarray
) -> Node | None:
    flat = len(source) == 2
    kept = slice(1, None) if flat else slice(None)
    shapes = [(shape[0], *shape[1:][kept]) for shape in (weights.input_shape, weights.output_shape)]
    if shapes != [source, target] or not linear.pads_evenly(weights):
        return None
    by_channel = bias.reshape(target[0], -1)
    if np.any(by_channel != by_channel[:, :1]):
        raise ModelError("NIR's convolutions have one bias a channel, and these differ by pixel.")
    kernel, groups = weights.values, weights.groups
    if groups > 1:  # the nir package takes the number of input channels from the kernel
        kernel, groups = linear.regrouped(weights, 1)[0].astype(np.float32), 1
    geometry = {field: getattr(weights, field) for field in ("stride", "padding", "dilation")}
    if not flat:
        # The nir package takes a kernel's height for its width too. Zeros make that true.
        margins, odd = np.divmod(max(kernel.shape[2:]) - np.array(kernel.shape[2:]), 2)
        if odd.any():
            raise ModelError("the nir package cannot open a kernel with one odd and one even side.")
        kernel = np.pad(kernel, [(0, 0), (0, 0), *zip(margins, margins, strict=True)])
        geometry["padding"] = weights.padding + margins * weights.dilation
    geometry["input_shape"] = weights.input_shape[1:]
    return {
        "type": "Conv1d" if flat else "Conv2d",
        "weight": kernel[:, :, 0] if flat else kernel,
        "bias": by_channel[:, 0],
        "groups": groups,
        **{field: value[1] if flat else value for field, value in geometry.items()},
    }


def _neurons(population: Population, dt: float) -> tuple[Node, np.ndarray]:
    """The node, whose input gain is one; and the bias that the weights before it must add."""
    firing = population.firing
    if firing and (firing.reset, firing.timing, firing.max_spikes) != ("value", "now", 1):
        raise ModelError("NIR's neurons spike once and reset to a value at once, and these do not.")
    if np.isfinite(population.floor).any() or population.initial_voltage.any():
        raise ModelError("NIR has no voltage floor, and no initial voltage.")
    leak, current_leak = 1 - population.voltage_keep, 1 - population.current_keep
    bias = population.current_bias
    fields: dict[str, Any]
    if not leak.any() and np.all(current_leak == 1):
        kind, fields, bias = "I", {"r": 1 / dt}, bias + population.voltage_bias
    elif not (leak.all() and current_leak.all()):
        raise ModelError("NIR's time constants are finite, and a state here never decays.")
    elif np.all(current_leak == 1):
        rest = (bias + population.voltage_bias) / leak
        kind, fields, bias = "LI", {"tau": dt / leak, "r": 1 / leak, "v_leak": rest}, 0 * bias
    else:
        kind, fields = (
            "CubaLI",
            {
                "tau_mem": dt / leak,
                "tau_syn": dt / current_leak,
                "r": 1 / leak,
                "w_in": 1 / current_leak,
                "v_leak": population.voltage_bias / leak,
            },
        )
    if firing:
        threshold = population.threshold.astype(np.float32)
        below = np.nextafter(threshold, np.float32("-inf"))
        fields |= {
            "v_threshold": below if firing.inclusive else threshold,
            "v_reset": population.reset_level,
        }
    node: Node = {"type": kind + "F" * bool(firing)}
    for field, values in fields.items():
        node[field] = (
            np.broadcast_to(values, population.size).reshape(population.shape).astype(float)
        )
    return node, np.broadcast_to(bias, population.size)
