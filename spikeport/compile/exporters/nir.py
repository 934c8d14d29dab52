"""Write a Network as a NIR file, in the form that the frameworks' importers take."""

from dataclasses import replace

import numpy as np

from spikeport.compile.exporters.nir_neurons import neuron_node
from spikeport.compile.importers.circuit import blaming
from spikeport.compile.importers.nir.sources import SNNTORCH_DT
from spikeport.compile.importers.nir.structure import Node
from spikeport.compile.model_record import RECORD, left_to_the_host, record_of
from spikeport.graph import Convolution, Network, Population, Projection, Sparse, linear
from spikeport.graph.kernels import regrouped
from spikeport.graph.program import DECAY_UNITY
from spikeport.support.errors import ModelError, check_choice
from spikeport.support.files import PathLike
from spikeport.support.hdf5 import write_tree
from spikeport.support.notes import announce

_VERSION = "1.0.8"


def write_nir(network: Network, path: PathLike, reader: str | None = None) -> None:
    if reader is not None:
        check_choice("reader", reader, ("snntorch", "norse", "spikeport"))
    writer = _Writer(network, reader)
    for population in network.populations_of(Population, "NIR"):
        with blaming(population.name):
            writer.add_layer(population)
    output = writer.names[network.output]
    if writer.nodes[output]["type"] != "Output":
        shape = network.population(network.output).shape
        writer.add("output", {"type": "Output", "shape": shape}, output)
    metadata = {"dt": writer.dt, RECORD: record_of(network)}
    graph = {"type": "NIRGraph", "nodes": writer.nodes, "edges": writer.edges, "metadata": metadata}
    write_tree(path, {"version": _VERSION, "node": graph})
    if reader != "spikeport":
        announce(writer.notes() + left_to_the_host(network, "other importers"))


class _Writer:
    def __init__(self, network: Network, reader: str | None) -> None:
        self.network, self.reader = network, reader
        self.dt = SNNTORCH_DT if reader == "snntorch" else network.dt or SNNTORCH_DT
        self.nodes: dict[str, Node] = {}
        self.edges: list[tuple[str, str]] = []
        self.names = {name: self.add(name, {}) for name in network.nodes}
        self.nodes[self.names[network.input.name]] = {"type": "Input", "shape": network.input.shape}

    def notes(self) -> list[str]:
        notes = [f"The file is written for steps of {self.dt:g} s: give its importer that dt."]
        if self.dt != SNNTORCH_DT or any(node["type"] == "IF" for node in self.nodes.values()):
            notes.append(
                "snnTorch has no IF and no other dt than 0.0001 s. For it, add --reader snntorch."
            )
        uses_r = any(
            each["type"] == "LIF" and np.any(each["r"] != 1) for each in self.nodes.values()
        )
        if uses_r and not self.reader:
            notes.append("Norse misreads decays that differ by neuron. For it, add --reader norse.")
        if any(np.any(node.get("v_reset", 0)) for node in self.nodes.values()):
            notes.append("The importers of snnTorch and Norse ignore v_reset, which is not 0 here.")
        return notes

    def add(self, name: str, node: Node, source: str | None = None) -> str:
        name = name.replace("/", "_")  # HDF5 would read it as a path
        while name in self.nodes or name == ".":
            name += "_"
        self.nodes[name] = node
        self.edges += [(source, name)] if source else []
        return name

    def add_layer(self, population: Population) -> None:
        name = self.names[population.name]
        node, gain, bias = neuron_node(population, self.dt, self.reader)
        if self._only_passes_on(population):
            node, gain = {"type": "Output", "shape": population.shape}, 1.0
        self.nodes[name] = node
        # Readers leave a loop out of the first step, so the bias goes on a forward path.
        for projection in sorted(self.network.incoming(population.name), key=lambda p: p.delay):
            end = self._add_path(_scaled(projection, gain), bias * gain)
            if np.any(self.nodes[end].get("bias", 0)):
                bias = np.zeros_like(bias)
            self.edges.append((end, name))
        if bias.any():
            if node["type"] not in ("LI", "LIF"):
                raise ModelError("NIR has no place for biases that differ within a channel.")
            leak = self.dt / node["tau"]
            node["v_leak"] = node["v_leak"] + bias.reshape(population.shape) / leak

    def _only_passes_on(self, population: Population) -> bool:
        """A linear output needs no neurons, and the frameworks import none that do not spike."""
        own = [p for p in self.network.projections if population.name in (p.source, p.target)]
        # A Program's voltage keeps 1/4096 where the float model's kept nothing.
        forgets = population.voltage_keep.max() <= 1 / DECAY_UNITY
        stateless = forgets and not population.current_keep.any()
        is_flat = len(population.shape) == 1 and not np.isfinite(population.floor).any()
        is_output = population.name == self.network.output
        return is_output and population.graded and stateless and is_flat and len(own) == 1

    def _add_path(self, projection: Projection, bias: np.ndarray) -> str:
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
        if len(wanted) > 1:
            gains = linear.channel_gain(weights, (weights.shape[0],))
            if shape != wanted or gains is None:
                raise ModelError("NIR cannot reshape values into this layer's shape.")
            return self.add(f"{stem}.scale", {"type": "Scale", "scale": gains.reshape(shape)}, end)
        # snnTorch's importer fails on a loop of two nodes, so a loop gets this third one.
        if len(shape) > 1 or projection.source == stem:
            # Counted from the end, since readers disagree on whether a batch axis comes first.
            axes = {"start_dim": -len(shape), "end_dim": -1, "input_type": shape}
            end = self.add(f"{stem}.flatten", {"type": "Flatten", **axes}, end)
        node = {"type": "Linear", "weight": linear.as_dense(weights)}
        return self.add(
            f"{stem}.weights", node | ({"type": "Affine", "bias": bias} if bias.any() else {}), end
        )


def _scaled(projection: Projection, gain: np.ndarray | float) -> Projection:
    """In float64, so that dividing by the gain gives the same float32 weights back."""
    if np.ndim(gain):
        by_target = Sparse.diagonal(np.asarray(gain))
        return replace(projection, weights=linear.compose(by_target, projection.weights))
    if gain == 1:
        return projection
    values = projection.weights.values.astype(np.float64) * gain
    return replace(projection, weights=replace(projection.weights, values=values))


def _convolution(
    weights: Convolution, source: tuple[int, ...], target: tuple[int, ...], bias: np.ndarray
) -> Node | None:
    flat = len(source) == 2
    kept = slice(1, None) if flat else slice(None)
    shapes = [(shape[0], *shape[1:][kept]) for shape in (weights.input_shape, weights.output_shape)]
    if shapes != [source, target] or not linear.pads_evenly(weights):
        return None
    by_channel = bias.reshape(target[0], -1)
    has_one_a_channel = np.all(by_channel == by_channel[:, :1])
    kernel, groups = weights.values, weights.groups
    if groups > 1:  # the nir package takes the number of input channels from the kernel
        kernel, groups = regrouped(weights, 1)[0].astype(kernel.dtype), 1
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
        "bias": by_channel[:, 0] if has_one_a_channel else np.zeros(target[0]),
        "groups": groups,
        **{field: value[1] if flat else value for field, value in geometry.items()},
    }
