"""What each exporter means by a NIR neuron, and how a file shows which one wrote it."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import lambertw

from spikeport.compile.importers.nir.equations import ROUNDING, Equations, Step
from spikeport.compile.importers.nir.structure import FlatGraph
from spikeport.graph import MAX_COUNT, Firing
from spikeport.neurons.lif import Reset
from spikeport.support.errors import ModelError

SNNTORCH_DT = 1e-4


def _subtracts_every_multiple(reset: Reset | None, reset_delay: bool | None) -> Firing:
    return Firing(True, reset or "subtract", "next" if reset_delay else "now", MAX_COUNT)


def _common(values: list[np.ndarray], tolerance: float = ROUNDING) -> float | None:
    """The one positive value that all of these have."""
    joined = np.concatenate([np.ravel(each) for each in values or [np.zeros(1)]])
    first = float(joined[0])
    shared = 0 < first < math.inf and np.allclose(joined, first, rtol=tolerance, atol=0)
    return float(f"{first:.7g}") if shared else None


@dataclass(frozen=True)
class Standard:
    """NIR as it is defined, stepped by forward Euler. The exporters below depart from it."""

    title: ClassVar[str] = "NIR"
    summary: ClassVar[str] = "Neurons reset to v_reset, as NIR defines"
    fits_the_equations: ClassVar[bool] = True  # whether its constants mean what NIR says
    graph: FlatGraph
    layers: dict[str, Equations]

    def wrote_it(self) -> bool:
        """Whether the file has the marks of this exporter, which drops settings."""
        return False

    def time_step(self) -> tuple[float | None, str]:
        """The step in seconds (None: the file has no use for one), and how it is known."""
        if self._has_snntorch_times():
            return SNNTORCH_DT, "since tau / r has that value for every neuron, as snnTorch writes"
        if not self._leaky:
            if self._counts_steps and not self.graph.has("Delay"):
                return None, ""
            if not self._counts_steps and (gain := _common([e.r for e in self._integrators])):
                return 1 / gain, "since every integrator has r = 1 / dt"
        raise ModelError(
            "the file does not say how long a time step is, and the neurons depend on it.\n"
            "Give the step used in training (--dt SECONDS), or name the exporter (--source)."
        )

    def step(self, layer: Equations, dt: float | None) -> Step:
        return layer.euler(1.0 if self._counts_steps else dt or 1.0)

    def firing(self, name: str, reset: Reset | None, reset_delay: bool | None) -> Firing:
        """With the user's choices, where there are any."""
        return Firing(reset=reset or "value", timing="next" if reset_delay else "now")

    def initial_voltage(self, layer: Equations) -> np.ndarray | float:
        return 0.0

    def floor(self, layer: Equations) -> np.ndarray | float:
        return -math.inf

    def notes(self, dt: float | None) -> list[str]:
        return []

    @property
    def _leaky(self) -> list[Equations]:
        return [each for each in self.layers.values() if each.tau is not None]

    @property
    def _integrators(self) -> list[Equations]:
        return [each for each in self.layers.values() if each.is_integrator]

    @property
    def _counts_steps(self) -> bool:
        """Integrators with r = 1 add their input once a step, however long that is."""
        return not self._leaky and all(np.all(each.r == 1) for each in self._integrators)

    def _has_snntorch_times(self) -> bool:
        ratios = [each.tau_over_r(SNNTORCH_DT) for each in self._leaky]
        # With r = 1 the ratio is just tau, and proves nothing.
        informative = any(np.any(each.r != 1) for each in self._leaky)
        return informative and math.isclose(_common(ratios) or 0, SNNTORCH_DT, rel_tol=ROUNDING)

    def _has_torchs_unit_gains(self) -> bool:
        """Norse and Sinabs write float32 tensors, r = 1, and an Affine even where no bias is."""
        plain = all(each.is_float32 and np.all(each.r == 1) for each in self.layers.values())
        return plain and not self.graph.has("Linear", "Threshold", "Scale", "Delay", "I")


class SnnTorch(Standard):
    title = "snnTorch"
    summary = "Neurons subtract their threshold a step after the spike, as is snnTorch's default"

    def wrote_it(self) -> bool:
        return self._has_snntorch_times()

    def time_step(self) -> tuple[float | None, str]:
        return SNNTORCH_DT, "which snnTorch always writes"

    def step(self, layer: Equations, dt: float | None) -> Step:
        # snnTorch has decay factors and no time, so a dt only says how long a step lasts.
        return replace(layer.euler(SNNTORCH_DT), gain=1.0)

    def firing(self, name: str, reset: Reset | None, reset_delay: bool | None) -> Firing:
        reset = reset or "subtract"
        # Leaky zeroes its voltage before the next input arrives, which is the same as at once.
        is_leaky = self.layers[name].tau_syn is None and not self.graph.feeds_itself(name)
        if reset == "none" or (reset == "value" and (is_leaky or reset_delay is False)):
            return Firing(reset=reset)
        return Firing(reset=reset, timing="both" if reset_delay is False else "next")


class SpikingJelly(Standard):
    title = "SpikingJelly"
    summary = "Neurons start at v_reset, fire at >= and reset to v_reset, as in SpikingJelly"

    def wrote_it(self) -> bool:
        """Only where it matters: its neurons start at v_reset, or could pass for snnTorch's."""
        starts_elsewhere = any(each.v_reset.any() for each in self.layers.values())
        return (
            (starts_elsewhere or self._has_snntorch_times())
            and all(map(self._has_its_form, self.layers.values()))
            and not any(map(self.graph.feeds_itself, self.layers))
        )

    @staticmethod
    def _has_its_form(layer: Equations) -> bool:
        shared = all(np.ptp(each) == 0 for each in (layer.r, layer.v_reset, layer.v_leak))
        rest = layer.v_reset.max() if layer.kind == "LIF" else 0
        return bool(layer.fires and shared and not layer.is_float32 and layer.v_leak.max() == rest)

    def time_step(self) -> tuple[float | None, str]:
        shown = [1 / each.r for each in self._integrators if np.all(each.r > 1)]
        shown += [each.tau_over_r(0) for each in self._leaky if np.any(each.r != 1)]
        if dt := _common(shown):
            return dt, "as r shows"
        return 1e-4, "the default of SpikingJelly's exporter"

    def firing(self, name: str, reset: Reset | None, reset_delay: bool | None) -> Firing:
        return replace(super().firing(name, reset, reset_delay), inclusive=True)

    def initial_voltage(self, layer: Equations) -> np.ndarray | float:
        return layer.v_reset


class Norse(Standard):
    title = "Norse"
    summary = "Neurons start at v_leak and reset to v_reset, as is Norse's default"
    fits_the_equations = False
    _DT = 1e-3

    def wrote_it(self) -> bool:
        """Norse 1.1 writes tau times dt, which is far shorter than any real time constant."""
        times = [each.tau.max() for each in self.layers.values() if each.tau is not None]
        return self._has_torchs_unit_gains() and max(times, default=0) < self._DT

    def time_step(self) -> tuple[float | None, str]:
        return self._DT, "Norse's default"

    def _holds_tau_times_dt(self, dt: float | None) -> bool:
        return any(each.shortest_time < (dt or self._DT) * (1 - ROUNDING) for each in self._leaky)

    def step(self, layer: Equations, dt: float | None) -> Step:
        if layer.is_integrator:
            return layer.euler(1.0)
        seconds = dt or self._DT
        step = layer.euler(seconds**2 if self._holds_tau_times_dt(dt) else seconds)
        # LIFCell adds its input to the current whole.
        return replace(step, gain=layer.r * layer.w_in * (1 - step.voltage_keep))

    def initial_voltage(self, layer: Equations) -> np.ndarray | float:
        return layer.v_leak

    def notes(self, dt: float | None) -> list[str]:
        if not self._holds_tau_times_dt(dt):
            return []
        return [
            "The time constants are read as tau times dt, as Norse 1.1 writes them. "
            "That is right if `to_nir` was given the cells' own dt."
        ]


class Sinabs(Standard):
    title = "Sinabs"
    summary = "Neurons spike once for each threshold reached and subtract it, as is Sinabs' default"

    def wrote_it(self) -> bool:
        in_steps = all(each.shortest_time >= 0.5 and not each.v_leak.any() for each in self._leaky)
        return self._has_torchs_unit_gains() and in_steps

    def time_step(self) -> tuple[float | None, str]:
        return None, ""

    def step(self, layer: Equations, dt: float | None) -> Step:
        step = layer.exponential(1.0)
        # LIF normalizes its input by default. IAF and ExpLeak do not.
        return replace(step, gain=layer.r * (1 - step.voltage_keep if layer.kind == "LIF" else 1))

    def firing(self, name: str, reset: Reset | None, reset_delay: bool | None) -> Firing:
        return _subtracts_every_multiple(reset, reset_delay)

    @property
    def _has_floor(self) -> bool:
        """Its layers have none by default. Its ReLU conversion has, and so have its CNN chips."""
        converted = any("spiking_model" in name or "spike_output" in name for name in self.layers)
        return converted or (self.graph.has("Conv2d") and not self.graph.has_biases())

    def floor(self, layer: Equations) -> np.ndarray | float:
        return -layer.threshold if layer.kind == "IF" and self._has_floor else -math.inf

    def notes(self, dt: float | None) -> list[str]:
        taken = (
            "minus the threshold, as in its converted and on-chip networks (none is --floor=-inf)"
            if self._has_floor
            else "None, as in its layers (`from_model` sets --floor=-1)"
        )
        return [f"Sinabs does not write min_v_mem. The default is {taken}."]


class Rockpool(Standard):
    title = "Rockpool"
    summary = "Neurons spike once for each threshold reached and subtract it, as in Rockpool"
    fits_the_equations = False

    def wrote_it(self) -> bool:
        unit_input = all(np.all(each.w_in == 1) for each in self._leaky)
        # It leaves a batch and a time axis in the Output.
        output = self.graph.shape_of("Output")
        return len(output) == 3 and unit_input and self._shown_dt() is not None

    def _shown_dt(self) -> float | None:
        """r = exp(-x) / x with x = dt / tau, which Lambert's W solves."""
        if not all(np.all(each.r > 0) and np.any(each.r != 1) for each in self._leaky):
            return None
        return _common([lambertw(1 / each.r).real * each.tau for each in self._leaky], 1e-4)

    def time_step(self) -> tuple[float | None, str]:
        if dt := self._shown_dt():
            return dt, "since r = tau exp(-dt / tau) / dt, as Rockpool writes"
        return 1e-3, "Rockpool's default"

    def step(self, layer: Equations, dt: float | None) -> Step:
        step = layer.exponential(dt or 1.0)
        # A synapse decays after its input is added. A neuron without one takes the input whole.
        if layer.tau_syn is not None:
            return replace(step, gain=layer.w_in * step.current_keep)
        return replace(step, gain=1.0 if layer.fires else step.voltage_keep)

    def firing(self, name: str, reset: Reset | None, reset_delay: bool | None) -> Firing:
        return _subtracts_every_multiple(reset, reset_delay)

    def notes(self, dt: float | None) -> list[str]:
        return ["Rockpool does not write its neurons' biases. They are taken as zero."]


SOURCES: dict[str, type[Standard]] = {
    "snntorch": SnnTorch,
    "spikingjelly": SpikingJelly,
    "sinabs": Sinabs,
    "norse": Norse,
    "rockpool": Rockpool,
}
