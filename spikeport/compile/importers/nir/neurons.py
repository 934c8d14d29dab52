"""NIR's neurons are differential equations. Step them by forward Euler, as its exporters do."""

import math
from typing import Any

import numpy as np

from spikeport.compile.importers.circuit import Signal
from spikeport.compile.importers.nir.structure import Node
from spikeport.graph import Firing, Population
from spikeport.support.errors import ModelError

INTEGRATORS = ("I", "IF")
LEAKY = ("LI", "LIF", "CubaLI", "CubaLIF")
NEURONS = (*INTEGRATORS, *LEAKY, "Threshold")
_SNNTORCH_DT = 1e-4
_ROUNDING = 1e-5  # files hold float32


def _membrane_time(node: Node) -> np.ndarray:
    return np.asarray(node["tau_mem" if node["type"].startswith("Cuba") else "tau"], np.float64)


def counts_per_step(nodes: dict[str, Node]) -> bool:
    """Sinabs writes no time at all: its integrators have r = 1 a step."""
    timed = [node for node in nodes.values() if node["type"] in (*INTEGRATORS, *LEAKY)]
    return all(node["type"] in INTEGRATORS and np.all(node["r"] == 1) for node in timed)


def find_time_step(graph: Node, nodes: dict[str, Node]) -> tuple[float | None, str]:
    """The time step where the file states or proves it (None: it has no use for one), and why."""
    owners = [graph, *nodes.values()]
    stated = {float(each["metadata"]["dt"]) for each in owners if "dt" in each.get("metadata", {})}
    if len(stated) == 1:
        return stated.pop(), "from the file's metadata"
    leaky = [node for node in nodes.values() if node["type"] in LEAKY]
    gains = [np.ravel(node["r"]) for node in nodes.values() if node["type"] in INTEGRATORS]
    has_delay = any(node["type"] == "Delay" for node in nodes.values())
    if leaky:
        with np.errstate(all="ignore"):
            ratios = np.concatenate([np.ravel(_membrane_time(node) / node["r"]) for node in leaky])
        # With r = 1 the ratio is just tau, and proves nothing.
        informative = any(np.any(node["r"] != 1) for node in leaky)
        if informative and np.allclose(ratios, _SNNTORCH_DT, rtol=_ROUNDING, atol=0):
            return _SNNTORCH_DT, "since tau / r has that value for every neuron, as snnTorch writes"
    elif counts_per_step(nodes):
        if not has_delay:
            return None, ""
    elif np.ptp(all_gains := np.concatenate(gains)) == 0 and all_gains[0] > 0:
        return 1 / float(all_gains[0]), "since every integrator has r = 1 / dt"
    raise ModelError(
        "the file does not say how long a time step is, and the neurons depend on it.\n"
        "Give the step used in training: --dt SECONDS, or dt= in Python."
    )


def layer_shape(node: Node) -> tuple[int, ...] | None:
    """The shape of the parameters, unless they are shared by all neurons."""
    arrays = [value for value in node.values() if isinstance(value, np.ndarray) and value.size > 1]
    return max(arrays, key=np.size).shape if arrays else None


def discretize(
    name: str, node: Node, drive: Signal, dt: float, reset: str | None
) -> tuple[Population, Signal]:
    """The neurons, and their input current in their own units."""
    kind = node["type"]
    fields: dict[str, Any] = {}
    gain: Any = 1.0
    if kind in INTEGRATORS:
        gain = drive.flat(node["r"]) * dt
    elif kind in LEAKY:
        leak = _leak(drive.flat(_membrane_time(node)), dt)
        gain = drive.flat(node["r"]) * leak
        fields |= {"voltage_keep": 1 - leak, "voltage_bias": drive.flat(node["v_leak"]) * leak}
    if kind.startswith("Cuba"):
        leak = _leak(drive.flat(node["tau_syn"]), dt)
        gain = gain * drive.flat(node.get("w_in", 1.0)) * leak
        fields["current_keep"] = 1 - leak

    firing = None
    if kind == "Threshold":
        firing = Firing()
        fields |= {"threshold": drive.flat(node["threshold"]), "voltage_keep": 0}
    elif kind.endswith("F"):
        threshold = drive.flat(node["v_threshold"])
        firing = Firing(reset="subtract" if reset == "subtract" else "value")
        level = {"subtract": threshold, "zero": 0, None: drive.flat(node.get("v_reset", 0))}[reset]
        fields |= {"threshold": threshold, "reset_level": level}
    gain = np.where(np.abs(gain - 1) < _ROUNDING, 1, gain)
    return Population(name, drive.shape, firing, **fields), drive.scaled(gain)


def _leak(time_constant: np.ndarray, dt: float) -> np.ndarray:
    shortest = time_constant.min()
    if not shortest >= dt * (1 - _ROUNDING) or math.isinf(time_constant.max()):
        worst = time_constant.max() if shortest >= dt else shortest
        raise ModelError(
            f"a time constant of {worst:g} s is infinite, or shorter than the step of {dt:g} s."
        )
    return np.minimum(dt / time_constant, 1)
