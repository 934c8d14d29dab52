"""What each framework's neuron modules compute, read from their attributes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from spikeport.compile.importers.pytorch.subclasses import refuse_other_equations
from spikeport.graph import MAX_COUNT, Firing
from spikeport.neurons import Neuron
from spikeport.support.errors import ModelError

Layout = Literal["step", "time_first", "batch_first", "batch_times_time"]
_OUT_OF_REACH = 1e4  # a threshold this high is how users say that neurons never fire
TO_BE_TRACED = "_spikeport_traces_it"  # an attribute that sets a copy of a known neuron apart
_STATE = ("v", "v_seq", "mem", "syn", "spk", "v_mem", "i_syn")
_SETTINGS = ("threshold", "v_threshold", "spike_threshold", "alpha", "beta", "tau", "keep")


@dataclass(frozen=True)
class Cell:
    """A neuron module in a Population's terms. Its current is gain * (synapses(x) + recurrent(s)).

    `layout` is how one call holds time. `voltages` finds the membrane voltage after a call, given
    its result: that of the last step, or a sequence.
    """

    layout: Layout
    firing: Firing | None
    parameters: dict[str, Any]
    gain: Any = 1.0
    synapses: Callable[[Tensor], Tensor] | None = None
    recurrent: Callable[[Tensor], Tensor] | None = None
    recurrent_bias_waits: bool = False
    voltages: Callable[[Any], list[Any]] = lambda result: []
    dt: float | None = None
    built_in_batch: tuple[int, int] | None = None  # (samples, steps); -1 for one that is free
    neuron: Neuron | None = None  # for any but LIF; `firing` is then None
    ports: tuple[int, ...] = (0,)  # those among which the input's first axis is split

    @property
    def is_binary(self) -> bool:
        if self.neuron:
            return self.neuron.sends == "spikes"
        return self.firing is not None and self.firing.max_spikes == 1

    @property
    def most_spikes(self) -> int:
        """In one message; 0 if it sends anything else."""
        return self.firing.max_spikes if self.firing else int(self.is_binary)

    @property
    def never_resets(self) -> bool:
        """So its voltage is that of neurons that do not spike."""
        return self.firing is None or self.firing.reset == "none" or self.cannot_fire

    @property
    def cannot_fire(self) -> bool:
        return bool(torch.as_tensor(self.parameters.get("threshold", 0)).min() >= _OUT_OF_REACH)


def _lineage(thing: Any) -> list[str]:
    """Its classes as "package.Name", so that no framework has to be imported to know them."""
    kind = thing if isinstance(thing, type) else type(thing)
    return [f"{each.__module__.partition('.')[0]}.{each.__name__}" for each in kind.__mro__]


def _is(thing: Any, *names: str) -> bool:
    return not set(names).isdisjoint(_lineage(thing))


def _fires_at_threshold(spike_function: Callable[[Tensor], Tensor]) -> bool:
    below, at, above = spike_function(torch.tensor([-0.25, 0.0, 0.25])).tolist()
    if (below, above) != (0, 1):
        raise ModelError("its spike function gives values other than 0 and 1.")
    return bool(at == 1)


def _own(module: Any) -> Cell:
    if not _is(module, "spikeport.LIF", "spikeport.LI"):
        neuron, values = module.definition()
        ports = tuple(map(neuron.ports.index, module.ports))
        return Cell(
            "batch_first", None, values, recurrent=module.recurrent, neuron=neuron, ports=ports
        )
    firing, parameters = module.describe()
    return Cell("batch_first", firing, parameters, recurrent=module.recurrent)


def _snntorch(module: Any) -> Cell:
    for option in ("inhibition", "state_quant"):
        if getattr(module, option):
            raise ModelError(f"snnTorch's `{option}` changes its equations.")
    if torch.any(module.graded_spikes_factor != 1):
        raise ModelError("its spikes are graded.")
    reset: Any = ("subtract", "value", "none")[int(module.reset_mechanism_val)]
    # RSynaptic takes reset_delay=False but does not act on it. Leaky zeroes the voltage before
    # the next input arrives, which is the same as at once; the others zero it after.
    delayed = module.reset_delay or _is(module, "snntorch.RSynaptic")
    timing: Any = "next" if delayed else "both" if reset == "subtract" else "now"
    if reset == "none" or (reset == "value" and _is(module, "snntorch.Leaky")):
        timing = "now"
    return Cell(
        "step",
        Firing(_fires_at_threshold(module.spike_grad), reset, timing),
        {
            "threshold": module.threshold,
            "voltage_keep": module.beta.clamp(0, 1),
            "current_keep": module.alpha.clamp(0, 1) if hasattr(module, "alpha") else 0,
            "reset_level": module.threshold if reset == "subtract" else 0,
        },
        recurrent=getattr(module, "recurrent", None),
        voltages=lambda result: [module.mem],
    )


def _spikingjelly(module: Any) -> Cell:
    subtracts = module.v_reset is None
    rest = module.v_reset or 0.0
    parameters = {
        "threshold": module.v_threshold,
        "reset_level": module.v_threshold if subtracts else rest,
        "initial_voltage": rest,
    }
    gain = 1.0
    if _is(module, "spikingjelly.CUBALIFNode"):
        parameters |= {"current_keep": module.c_decay, "voltage_keep": module.v_decay}
    elif not _is(module, "spikingjelly.IFNode"):
        leak = module.w.sigmoid() if hasattr(module, "w") else 1 / module.tau
        parameters |= {"voltage_keep": 1 - leak, "voltage_bias": rest * leak}
        gain = leak if module.decay_input else 1.0
    inclusive = _fires_at_threshold(module.surrogate_function)
    firing = Firing(inclusive, "subtract" if subtracts else "value")
    return Cell(
        "time_first" if module.step_mode == "m" else "step",
        firing,
        parameters,
        gain,
        voltages=lambda result: [module.v, getattr(module, "v_seq", None)],
    )


def _norse(module: Any) -> Cell:
    settings = module.p
    leak = module.dt * getattr(settings, "tau_mem_inv", 0.0)
    rest = getattr(settings, "v_leak", getattr(settings, "v_reset", 0.0))
    parameters = {"voltage_keep": 1 - leak, "voltage_bias": leak * rest, "initial_voltage": rest}
    if hasattr(settings, "tau_syn_inv"):
        parameters["current_keep"] = 1 - module.dt * settings.tau_syn_inv
    firing = None
    if hasattr(settings, "v_th"):
        method = getattr(getattr(settings, "reset_method", None), "__name__", "reset_value")
        if method not in ("reset_value", "reset_subtract"):
            raise ModelError(f"its reset method {method} is not one of Norse's own.")
        subtracts = method == "reset_subtract"
        firing = Firing(reset="subtract" if subtracts else "value")
        parameters["threshold"] = settings.v_th
        parameters["reset_level"] = settings.v_th if subtracts else settings.v_reset

    def through(name: str) -> Callable[[Tensor], Tensor] | None:
        weights = getattr(module, name, None)
        return None if weights is None else lambda values: functional.linear(values, weights)

    return Cell(
        "time_first" if _is(module, "norse.SNN", "norse.SNNRecurrent") else "step",
        firing,
        parameters,
        gain=leak if hasattr(settings, "tau_mem_inv") else 1.0,
        synapses=through("input_weights"),
        recurrent=through("recurrent_weights"),
        voltages=lambda result: [result[1].v],
        dt=float(module.dt),
    )


def _sinabs_firing(module: Any) -> tuple[Firing, Any]:
    spike, reset = module.spike_fn, module.reset_fn
    if not _is(spike, "sinabs.SingleSpike", "sinabs.MultiSpike", "sinabs.MaxSpike"):
        raise ModelError("its spike function is not SingleSpike, MultiSpike or MaxSpike.")
    most = getattr(spike, "max_num_spikes_per_bin", None) or MAX_COUNT
    most = 1 if _is(spike, "sinabs.SingleSpike") else most
    if _is(reset, "sinabs.MembraneSubtract"):
        level = module.spike_threshold if reset.subtract_value is None else reset.subtract_value
        return Firing(True, "subtract", "now", most), level
    if _is(reset, "sinabs.MembraneReset") and reset.reset_value == 0:
        return Firing(True, "value", "now", most), 0
    raise ModelError(
        "its reset is neither MembraneSubtract nor MembraneReset to zero.\n"
        "Sinabs adds any other reset value at every step, with or without a spike."
    )


def _sinabs(module: Any) -> Cell:
    keep, current_keep = module.alpha_mem_calculated, module.alpha_syn_calculated
    parameters = {"voltage_keep": keep}
    gain = 1 - keep if module.norm_input else 1.0
    if current_keep is not None:
        parameters["current_keep"] = current_keep
        gain = gain * current_keep
    if module.min_v_mem is not None:
        parameters["floor"] = module.min_v_mem
    firing = None
    if module.spike_fn is not None:
        firing, parameters["reset_level"] = _sinabs_firing(module)
        parameters["threshold"] = module.spike_threshold
    elif module.min_v_mem is not None:
        raise ModelError("it sends its voltage from before the floor. Remove min_v_mem here.")
    squeezed = _is(module, "sinabs.SqueezeMixin")
    return Cell(
        "batch_times_time" if squeezed else "batch_first",
        firing,
        parameters,
        gain,
        recurrent=getattr(module, "rec_connect", None),
        recurrent_bias_waits=True,
        voltages=lambda result: [module.v_mem, getattr(module, "recordings", {}).get("v_mem")],
        built_in_batch=(module.batch_size, module.num_timesteps) if squeezed else None,
    )


_NORSE = "LIFCell LIF LIFRecurrentCell LIFRecurrent LIFBoxCell LICell LI LILinearCell LIBoxCell"
_SINABS = "LIF IAF ExpLeak LIFSqueeze IAFSqueeze ExpLeakSqueeze LIFRecurrent IAFRecurrent"
_SUPPORTED: dict[str, tuple[Callable[[Any], Cell], list[str]]] = {
    "spikeport": (_own, ["LIF", "LI", "TernaryLIF", "ResonateAndFire", "NeuronLayer"]),
    "snntorch": (_snntorch, ["Leaky", "Synaptic", "RLeaky", "RSynaptic"]),
    "spikingjelly": (_spikingjelly, ["IFNode", "LIFNode", "ParametricLIFNode", "CUBALIFNode"]),
    "norse": (_norse, [*_NORSE.split(), "IAFCell", "IAF"]),
    "sinabs": (_sinabs, _SINABS.split()),
}
_OTHER_NEURONS = (
    "snntorch.SpikingNeuron",
    "spikingjelly.BaseNode",
    "sinabs.StatefulLayer",
    *(f"norse.SNN{kind}" for kind in ("", "Cell", "Recurrent", "RecurrentCell")),
)


def known_class(module: nn.Module) -> type | None:
    """The nearest of its classes whose equations are known."""
    for kind, label in zip(type(module).__mro__, _lineage(module), strict=True):
        package, _, name = label.partition(".")
        if package in _SUPPORTED and name in _SUPPORTED[package][1]:
            return kind
    return None


def is_neuron(module: nn.Module) -> bool:
    return known_class(module) is not None or _is(module, *_OTHER_NEURONS)


def has_neurons(module: nn.Module) -> bool:
    """Of a framework. Those that are written by hand show only when the module runs."""
    return any(map(is_neuron, module.modules()))


def can_be_traced(module: nn.Module) -> bool:
    """Our own layers run as compiled kernels."""
    return not _is(module, *(f"spikeport.{name}" for name in _SUPPORTED["spikeport"][1]))


def describe(module: nn.Module) -> Cell | None:
    """None for a module whose equations only its arithmetic can show."""
    known = known_class(module)
    if known is None or TO_BE_TRACED in vars(module):
        return None
    try:
        refuse_other_equations(module, known)
        return _SUPPORTED[known.__module__.partition(".")[0]][0](module)
    except (ModelError, AttributeError):  # other equations, or another version of the framework
        if can_be_traced(module):
            return None
        raise


def kept_state(module: nn.Module) -> list[Tensor]:
    return _tensors_called(module, _STATE)


def settings(module: nn.Module) -> list[Tensor]:
    return _tensors_called(module, _SETTINGS)


def _tensors_called(module: nn.Module, names: tuple[str, ...]) -> list[Tensor]:
    return [each for name in names if isinstance(each := getattr(module, name, None), Tensor)]


def clear_state(module: Any) -> bool:
    """Forget what a framework's module kept from its last call. False for any other module."""
    if _is(module, "snntorch.SpikingNeuron") and hasattr(module, "reset_mem"):
        module.reset_mem()
    elif _is(module, "spikingjelly.MemoryModule"):
        module.reset()
    elif _is(module, "sinabs.StatefulLayer"):
        module.reset_states()
    else:
        return False
    return True
