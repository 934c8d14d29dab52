"""Build the network in graph.json and its parameters from Lava processes."""

# Lava runs every file in this folder by itself to look for process models: no relative imports.

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from lava.magma.core.decorator import implements, requires, tag
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyOutPort, PyRefPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.model.sub.model import AbstractSubProcessModel
from lava.magma.core.process.ports.ports import InPort, OutPort, RefPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.process.variable import Var
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from lava.proc.dense.process import DelayDense, Dense
from lava.proc.lif.models import AbstractPyLifModelFixed
from lava.proc.lif.process import LIF
from lava.proc.sparse.process import DelaySparse, Sparse
from scipy.sparse import csr_matrix

Spec = dict[str, Any]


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
                self._connect(senders[spec["source"]], self.layers[spec["target"]], spec, arrays)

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

    def _add_layer(self, spec: Spec, arrays: Any) -> Any:
        size = math.prod(spec["shape"])

        def values(register: str) -> np.ndarray:
            value = spec[register]
            return np.full(size, arrays[value] if isinstance(value, str) else value, np.int32)

        at_rest = {
            "u": values("initial_current"),
            "v": values("initial_voltage"),
            "bias_mant": values("bias_mantissa"),
        }
        if not spec["stock"]:
            layer = Neurons(
                spec,
                du=values("current_decay"),
                dv=values("voltage_decay"),
                vth=values("threshold"),
                bias_exp=values("bias_exponent"),
                reset_level=values("reset_level"),
                floor=values("floor"),
                **at_rest,
            )
            self._restore_on_reset(layer.u, layer.v, layer.steps_to_wait)
            return layer

        held_back = spec["start"] > 0 and any(each.any() for each in at_rest.values())
        layer = LIF(
            shape=(size,),
            du=spec["current_decay"],
            dv=spec["voltage_decay"],
            vth=spec["threshold"],
            bias_exp=values("bias_exponent"),
            **({} if held_back else at_rest),
        )
        self._restore_on_reset(layer.u, layer.v)
        if held_back:
            starter = Starter(layer, spec["start"], at_rest)
            self._restore_on_reset(layer.bias_mant, starter.steps_to_wait)
        return layer

    def _connect(self, sender: Any, layer: Any, spec: Spec, arrays: Any) -> None:
        key = spec["arrays"]
        weights = arrays[f"{key}.weights"].astype(np.int32)
        if spec["sparse"]:
            shape = (*layer.a_in.shape, *sender.shape)
            weights = csr_matrix(
                (weights, arrays[f"{key}.indices"], arrays[f"{key}.indptr"]), shape
            )
        options = {name: spec[name] for name in ("weight_exp", "num_message_bits")}
        if spec["delay"]:
            kind = DelaySparse if spec["sparse"] else DelayDense
            options["delays"] = spec["delay"]
        else:
            kind = Sparse if spec["sparse"] else Dense
        synapses = kind(weights=weights, **options)
        sender.connect(synapses.s_in)
        synapses.a_out.connect(layer.a_in)
        self._restore_on_reset(synapses.a_buff)


@implements(proc=Model, protocol=LoihiProtocol)
class ModelParts(AbstractSubProcessModel):
    """Empty: the parts are wired from the start, so that monitors can be attached to them."""

    def __init__(self, model: Model) -> None:
        pass


class Starter(AbstractProcess):
    """Gives a stock LIF its bias and first state when its first input is about to arrive.

    Until then the layer is all zeros, so nothing integrates while the pipeline fills.
    """

    def __init__(self, layer: LIF, start: int, values: dict[str, np.ndarray]) -> None:
        super().__init__(values=values)
        self.steps_to_wait = Var(shape=(1,), init=start)
        for name in values:
            port = RefPort(shape=layer.v.shape)
            setattr(self, name, port)
            port.connect_var(getattr(layer, name))


@implements(proc=Starter, protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class StarterModel(PyLoihiProcessModel):
    steps_to_wait: np.ndarray = LavaPyType(np.ndarray, np.int32)
    u: PyRefPort = LavaPyType(PyRefPort.VEC_DENSE, np.int32)
    v: PyRefPort = LavaPyType(PyRefPort.VEC_DENSE, np.int32)
    bias_mant: PyRefPort = LavaPyType(PyRefPort.VEC_DENSE, np.int16)

    def run_spk(self) -> None:
        self.steps_to_wait[0] = max(self.steps_to_wait[0] - 1, -1)

    def post_guard(self) -> bool:
        return bool(self.steps_to_wait[0] == 0)

    def run_post_mgmt(self) -> None:
        for name, values in self.proc_params["values"].items():
            port = getattr(self, name)
            port.write(values)
            port.wait()


class Neurons(AbstractProcess):
    """LIF dynamics with a firing rule that no stock process has. A chip needs microcode for it."""

    def __init__(self, spec: Spec, **variables: np.ndarray) -> None:
        super().__init__(firing=spec["firing"], message_shift=spec["message_shift"])
        shape = variables["v"].shape
        self.a_in = InPort(shape=shape)
        self.s_out = OutPort(shape=shape)
        self.steps_to_wait = Var(shape=(1,), init=spec["start"])
        for name, values in variables.items():
            setattr(self, name, Var(shape=shape, init=values))


@implements(proc=Neurons, protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class NeuronsModel(AbstractPyLifModelFixed):
    """Current and voltage are Lava's own; only the spike and the reset are added."""

    s_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, np.int32, precision=24)
    du: np.ndarray = LavaPyType(np.ndarray, np.int32, precision=12)
    dv: np.ndarray = LavaPyType(np.ndarray, np.int32, precision=12)
    vth: np.ndarray = LavaPyType(np.ndarray, np.int32, precision=17)
    reset_level: np.ndarray = LavaPyType(np.ndarray, np.int32, precision=24)
    floor: np.ndarray = LavaPyType(np.ndarray, np.int32, precision=24)
    steps_to_wait: np.ndarray = LavaPyType(np.ndarray, np.int32)

    def run_spk(self) -> None:
        activation = self.a_in.recv()
        if self.steps_to_wait[0] > 0:
            self.steps_to_wait[0] -= 1
            self.s_out.send(np.zeros_like(self.v))
            return
        before = self.v.copy()
        self.scale_bias()
        self.subthr_dynamics(activation)
        firing = self.proc_params["firing"]
        spikes = self.fire(firing, before) if firing else None
        self.v[:] = np.clip(self.v, self.floor, self.max_uv_val - 1)
        self.s_out.send(spikes if firing else self.v >> self.proc_params["message_shift"])

    def fire(self, firing: Spec, before: np.ndarray) -> np.ndarray:
        threshold = self.vth << self.vth_shift

        def spikes_at(voltage: np.ndarray) -> np.ndarray:
            if firing["max_spikes"] > 1:
                return np.clip(voltage // threshold, 0, firing["max_spikes"])
            past = voltage >= threshold if firing["inclusive"] else voltage > threshold
            return past.astype(np.int32)

        def reset_by(spikes: np.ndarray) -> np.ndarray:
            if firing["reset"] == "value":
                return np.where(spikes > 0, self.reset_level, self.v)
            return self.v - spikes * self.reset_level if firing["reset"] == "subtract" else self.v

        compared = self.v if firing["timing"] == "now" else reset_by(spikes_at(before))
        spikes = spikes_at(compared)
        self.v[:] = compared if firing["timing"] == "next" else reset_by(spikes)
        return spikes
