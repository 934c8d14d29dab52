"""Build the network in graph.json and its parameters from Lava processes."""

# Lava runs every file in this folder by itself to look for process models: no relative imports.

import json
import math
import runpy
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from lava.magma.core.decorator import implements, requires, tag
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort, PyRefPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.model.sub.model import AbstractSubProcessModel
from lava.magma.core.process.ports.ports import InPort, OutPort, RefPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.process.variable import Var
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from lava.proc.dense.process import DelayDense, Dense
from lava.proc.sparse.process import DelaySparse, Sparse
from scipy.sparse import csr_matrix, vstack

Spec = dict[str, Any]

_STARTER_PORTS = tuple(f"variable{number}" for number in range(5))


class Model(AbstractProcess):
    """The whole network. The answer to the input of step t leaves `s_out` at t + `latency`.

    Every projection takes a step in Lava, so a layer begins to run at its own `start` step.
    `layers` holds the neuron processes by name.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        folder = Path(__file__).parent
        self.graph = json.loads((folder / "graph.json").read_text())
        self.specs = {spec["name"]: spec for spec in self.graph["layers"]}
        port = self.graph["input"]
        self.s_in = InPort(shape=(math.prod(port["shape"]),))
        self.layers: dict[str, Any] = {}
        self._rest: list[tuple[Var, np.ndarray]] = []
        with np.load(folder / self.graph["parameters"]) as arrays:
            for name, spec in self.specs.items():
                self.layers[name] = self._add_layer(spec, arrays)
            senders = {name: layer.s_out for name, layer in self.layers.items()}
            senders[port["name"]] = self.s_in
            for spec in self.graph["projections"]:
                self._connect(senders[spec["source"]], spec, arrays)

        output = self.graph["output"]
        self.s_out = OutPort(shape=senders[output].shape)
        senders[output].connect(self.s_out)
        self.latency = self.specs[output]["start"]

    def stop(self) -> None:
        # If the run began from another process, only the layers were given its runtime.
        self.layers[self.graph["output"]].stop()

    def reset(self) -> None:
        """Between two runs, return to rest and drop the spikes that are under way."""
        for variable, value in self._rest:
            variable.set(value)

    def _restore_on_reset(self, *variables: Var) -> None:
        self._rest += [(each, np.broadcast_to(each.init, each.shape).copy()) for each in variables]

    def state_variables(self, name: str) -> list[Var]:
        """Those that hold a layer's states, in the order of its neuron's definition."""
        layer, spec = self.layers[name], self.specs[name]
        if spec["process"]:
            return [getattr(layer, variable) for variable in spec["process"]["states"].values()]
        return [layer.states] if spec["neuron"]["states"] else []

    def _add_layer(self, spec: Spec, arrays: Any) -> Any:
        size = math.prod(spec["shape"])
        parameters = _by_neuron(spec["parameters"], arrays, size)
        if spec["process"]:
            return self._add_stock(spec, parameters, arrays, size)
        layer = Neurons(spec, parameters, size)
        self._restore_on_reset(layer.states, layer.steps_to_wait)
        return layer

    def _add_stock(
        self, spec: Spec, parameters: dict[str, np.ndarray], arrays: Any, size: int
    ) -> AbstractProcess:
        process = spec["process"]
        kind = getattr(import_module(f"lava.proc.{process['module']}.process"), process["name"])
        arguments = {
            k: arrays[x] if isinstance(x, str) else x for k, x in process["arguments"].items()
        }
        layer = kind(shape=(size,), **arguments)
        for name, value in process["constants"].items():
            getattr(layer, name).init = value

        first = _by_neuron(process["biases"], arrays, size)
        idle = dict.fromkeys(first, 0)
        for state, name in process["states"].items():
            idle[name] = process["offsets"].get(state, 0)
            first[name] = parameters[f"initial_{state}"] + idle[name]
        held_back = {k: x for k, x in first.items() if spec["start"] and np.any(x != idle[k])}
        for name, values in first.items():
            getattr(layer, name).init = idle[name] if name in held_back else values
        changing = {*process["states"].values(), *held_back}
        self._restore_on_reset(*(getattr(layer, name) for name in changing))
        if held_back:
            self._restore_on_reset(Starter(layer, spec["start"], held_back).steps_to_wait)
        return layer

    def _connect(self, sender: Any, spec: Spec, arrays: Any) -> None:
        layer, process = self.layers[spec["target"]], self.specs[spec["target"]]["process"]
        receiver = getattr(layer, process["ports"][spec["port"]] if process else "a_in")
        key = spec["arrays"]
        weights = arrays[f"{key}.weights"].astype(np.int32)
        kernel, sparse = spec["kernel"], spec["sparse"] or spec["kernel"]
        if kernel and kernel["process"] == "Conv":
            return self._connect_conv(sender, receiver, weights, spec)
        if kernel and kernel["process"] == "Kernel":
            return self._link(sender, Kernel(weights, spec, sender.size, receiver.size), receiver)
        if kernel:
            weights = _beside("convolutions.py")["as_matrix"](weights, kernel)
        elif sparse:
            shape = (*layer.s_out.shape, *sender.shape)
            weights = csr_matrix(
                (weights, arrays[f"{key}.indices"], arrays[f"{key}.indptr"]), shape
            )
        if (ports := receiver.size // layer.s_out.size) > 1:
            blocks = [weights * (port == spec["port"]) for port in range(ports)]
            weights = csr_matrix(vstack(blocks)) if sparse else np.vstack(blocks)
        options = {name: spec[name] for name in ("weight_exp", "num_message_bits")}
        if spec["delay"]:
            kind = DelaySparse if sparse else DelayDense
            options["delays"] = spec["delay"]
        else:
            kind = Sparse if sparse else Dense
        return self._link(sender, kind(weights=weights, **options), receiver)

    def _link(self, sender: Any, synapses: Any, receiver: Any) -> None:
        sender.connect(synapses.s_in)
        synapses.a_out.connect(receiver)
        self._restore_on_reset(synapses.a_buff)

    def _connect_conv(self, sender: Any, receiver: Any, kernel: np.ndarray, spec: Spec) -> None:
        """Conv's axes are (x, y, channel), and it flips its kernel. It ignores `weight_exp`."""
        from lava.proc.conv.process import Conv  # slow to import

        geometry = spec["kernel"]
        shape = tuple(geometry["input_shape"])
        synapses = Conv(
            weight=kernel.transpose(0, 3, 2, 1)[:, ::-1, ::-1].copy() << spec["weight_exp"],
            input_shape=shape[::-1],
            groups=geometry["groups"],
            num_message_bits=spec["num_message_bits"],
            **{name: tuple(geometry[name][::-1]) for name in ("stride", "padding", "dilation")},
        )
        sender.reshape(shape).transpose().connect(synapses.s_in)
        synapses.a_out.transpose().flatten().connect(receiver)
        self._restore_on_reset(synapses.a_buf)


def _beside(file: str) -> dict[str, Any]:
    return runpy.run_path(str(Path(__file__).with_name(file)))


def _by_neuron(stored: Spec, arrays: Any, size: int) -> dict[str, np.ndarray]:
    return {
        name: np.full(size, arrays[value] if isinstance(value, str) else value, np.int32)
        for name, value in stored.items()
    }


@implements(proc=Model, protocol=LoihiProtocol)
class ModelParts(AbstractSubProcessModel):
    """Empty: the parts are wired from the start, so that monitors can be attached to them."""

    def __init__(self, model: Model) -> None:
        pass


class Starter(AbstractProcess):
    """Gives a stock process its bias and first state when its first input is about to arrive.

    Until then the layer is at rest, so nothing integrates while the pipeline fills.
    """

    def __init__(self, layer: Any, start: int, values: dict[str, np.ndarray]) -> None:
        super().__init__(values=list(values.values()))
        self.steps_to_wait = Var(shape=(1,), init=start)
        for port in _STARTER_PORTS:
            setattr(self, port, RefPort(shape=layer.s_out.shape))
        for port, name in zip(_STARTER_PORTS, values, strict=False):
            getattr(self, port).connect_var(getattr(layer, name))


@implements(proc=Starter, protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class StarterModel(PyLoihiProcessModel):
    steps_to_wait: np.ndarray = LavaPyType(np.ndarray, np.int32)
    variable0: PyRefPort = LavaPyType(PyRefPort.VEC_DENSE, np.int32)
    variable1: PyRefPort = LavaPyType(PyRefPort.VEC_DENSE, np.int32)
    variable2: PyRefPort = LavaPyType(PyRefPort.VEC_DENSE, np.int32)
    variable3: PyRefPort = LavaPyType(PyRefPort.VEC_DENSE, np.int32)
    variable4: PyRefPort = LavaPyType(PyRefPort.VEC_DENSE, np.int32)

    def run_spk(self) -> None:
        self.steps_to_wait[0] = max(self.steps_to_wait[0] - 1, -1)

    def post_guard(self) -> bool:
        return bool(self.steps_to_wait[0] == 0)

    def run_post_mgmt(self) -> None:
        for name, values in zip(_STARTER_PORTS, self.proc_params["values"], strict=False):
            port = getattr(self, name)
            port.write(values)
            port.wait()


class Kernel(AbstractProcess):
    """A convolution that Conv would not get right, and that is too large for Sparse."""

    def __init__(self, kernel: np.ndarray, spec: Spec, inputs: int, outputs: int) -> None:
        super().__init__(kernel=kernel, spec=spec)
        self.s_in, self.a_out = InPort(shape=(inputs,)), OutPort(shape=(outputs,))
        self.a_buff = Var(shape=(spec["delay"] + 1, outputs), init=0)


@implements(proc=Kernel, protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class KernelModel(PyLoihiProcessModel):
    s_in: PyInPort = LavaPyType(PyInPort.VEC_DENSE, np.int32)
    a_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, np.int32)
    a_buff: np.ndarray = LavaPyType(np.ndarray, np.int32)

    def __init__(self, proc_params: Any) -> None:
        super().__init__(proc_params)
        self.convolve = _beside("convolutions.py")["convolve"]

    def run_spk(self) -> None:
        spec = self.proc_params["spec"]
        self.a_out.send(self.a_buff[0].copy())
        sums = self.convolve(self.s_in.recv(), self.proc_params["kernel"], spec["kernel"])
        sums = sums.astype(np.int32) << max(spec["weight_exp"], 0) >> max(-spec["weight_exp"], 0)
        self.a_buff = np.roll(self.a_buff, -1, axis=0)
        self.a_buff[-1] = 0
        self.a_buff[-1, spec["port"] * sums.size :][: sums.size] = sums


class Neurons(AbstractProcess):
    """Neurons that no stock process has. A chip needs microcode for them.

    Their input ports lie end to end in `a_in`, and their states in `states`.
    """

    def __init__(self, spec: Spec, parameters: dict[str, np.ndarray], size: int) -> None:
        neuron = spec["neuron"]
        super().__init__(neuron=neuron, parameters=parameters)
        at_rest = [parameters[f"initial_{name}"] for name in neuron["states"]]
        states = np.concatenate(at_rest or [np.zeros(size, np.int32)])
        self.a_in = InPort(shape=(len(neuron["ports"]) * size,))
        self.s_out = OutPort(shape=(size,))
        self.states = Var(shape=states.shape, init=states)
        self.steps_to_wait = Var(shape=(1,), init=spec["start"])


@implements(proc=Neurons, protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class NeuronsModel(PyLoihiProcessModel):
    """Runs the neuron's list of operations, by the rules in arithmetic.py."""

    a_in: PyInPort = LavaPyType(PyInPort.VEC_DENSE, np.int32)
    s_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, np.int32)
    states: np.ndarray = LavaPyType(np.ndarray, np.int32)
    steps_to_wait: np.ndarray = LavaPyType(np.ndarray, np.int32)

    def __init__(self, proc_params: Any) -> None:
        super().__init__(proc_params)
        arithmetic = _beside("arithmetic.py")
        self.evaluate, self.rules = arithmetic["evaluate"], arithmetic["INTEGER"]

    def run_spk(self) -> None:
        neuron, (size,) = self.proc_params["neuron"], self.s_out.shape
        sums, states = self.a_in.recv().reshape(-1, size), self.states.reshape(-1, size)
        if self.steps_to_wait[0] > 0:
            self.steps_to_wait[0] -= 1
            self.s_out.send(np.zeros(size, np.int32))
            return
        given = self.proc_params["parameters"] | dict(zip(neuron["ports"], sums, strict=True))
        given |= dict(zip(neuron["states"], states, strict=False))
        widened = {name: values.astype(np.int64) for name, values in given.items()}
        values = self.evaluate(neuron["operations"], self.rules, widened)
        for state, number in zip(states, neuron["updates"], strict=False):
            state[:] = values[number]
        self.s_out.send(np.full(size, values[neuron["message"]], np.int32))
