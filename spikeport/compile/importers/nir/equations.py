"""NIR's neurons are differential equations. Here are their constants and their steps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from spikeport.compile.importers.nir.structure import Node
from spikeport.compile.importers.stored import numbers
from spikeport.support.errors import ModelError

INTEGRATORS = ("I", "IF")
LEAKY = ("LI", "LIF", "CubaLI", "CubaLIF")
NEURONS = (*INTEGRATORS, *LEAKY, "Threshold")
ROUNDING = 1e-5  # files hold float32


@dataclass(frozen=True)
class Step:
    """The decay factors of one time step, and the factor on its input."""

    gain: np.ndarray | float
    voltage_keep: np.ndarray | float
    current_keep: np.ndarray | float = 0.0


@dataclass(frozen=True)
class Equations:
    """tau_syn di/dt = w_in x - i, and tau dv/dt = v_leak - v + r i. Without tau, dv/dt = r x.

    All arrays have one shape, which has one element if the neurons share their constants.
    """

    kind: str
    is_float32: bool
    r: np.ndarray
    w_in: np.ndarray
    v_leak: np.ndarray
    v_reset: np.ndarray
    threshold: np.ndarray
    tau: np.ndarray | None = None
    tau_syn: np.ndarray | None = None

    @classmethod
    def of(cls, node: Node) -> Equations:
        kind = node["type"]
        is_cuba = kind.startswith("Cuba")
        # snnTorch writes infinity for a state that never decays.
        constants = {
            "r": np.ones(()) if kind == "Threshold" else numbers(node, "r", finite=False),
            "w_in": numbers(node, "w_in", 1.0, finite=False),
            "v_leak": numbers(node, "v_leak") if kind in LEAKY else np.zeros(()),
            "v_reset": numbers(node, "v_reset", 0.0),
            "threshold": np.zeros(()),
        }
        if kind == "Threshold" or kind.endswith("F"):
            constants["threshold"] = numbers(
                node, "v_threshold" if kind.endswith("F") else "threshold"
            )
        if kind in LEAKY:
            constants["tau"] = numbers(node, "tau_mem" if is_cuba else "tau", finite=False)
        if is_cuba:
            constants["tau_syn"] = numbers(node, "tau_syn", finite=False)
        return cls(kind, constants["r"].dtype == np.float32, **_in_one_shape(constants))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.r.shape

    @property
    def fires(self) -> bool:
        return self.kind.endswith("F")

    @property
    def is_integrator(self) -> bool:
        return self.kind in INTEGRATORS

    @property
    def shortest_time(self) -> float:
        times = [each.min() for each in (self.tau, self.tau_syn) if each is not None]
        return float(min(times, default=np.inf))

    def tau_over_r(self, if_both_infinite: float) -> np.ndarray:
        assert self.tau is not None
        return np.where(np.isinf(self.tau) & np.isinf(self.r), if_both_infinite, self.tau / self.r)

    def euler(self, dt: float) -> Step:
        if self.tau is None:
            return Step(self.r * dt, 1.0) if self.is_integrator else Step(1.0, 0.0)
        if not self.shortest_time >= dt * (1 - ROUNDING):
            raise ModelError(
                f"a time constant of {self.shortest_time:g} s is shorter than the step of {dt:g} s."
                "\nCheck --dt. If Norse or Rockpool wrote the file, say so with --source."
            )
        leak = np.minimum(dt / self.tau, 1)
        gain = _per_step(self.r, leak)
        if self.tau_syn is None:
            return Step(gain, 1 - leak)
        current_leak = np.minimum(dt / self.tau_syn, 1)
        return Step(gain * _per_step(self.w_in, current_leak), 1 - leak, 1 - current_leak)

    def exponential(self, dt: float) -> Step:
        """The exact decays. Exporters that use them differ on the input's factor, left at one."""
        return Step(
            1.0,
            1.0 if self.tau is None else np.exp(-dt / self.tau),
            0.0 if self.tau_syn is None else np.exp(-dt / self.tau_syn),
        )


def _per_step(gain: np.ndarray, leak: np.ndarray) -> np.ndarray:
    """An infinite gain goes with an infinite time constant, and cancels it."""
    return np.where(np.isinf(gain) & (leak == 0), 1, gain * leak)


def _in_one_shape(constants: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    shape = max(constants.values(), key=np.size).shape
    size = int(np.prod(shape))
    try:
        return {
            name: np.broadcast_to(
                values.reshape(shape) if values.size == size else values, shape
            ).astype(np.float64)
            for name, values in constants.items()
        }
    except ValueError:
        shapes = ", ".join(f"{name} {each.shape}" for name, each in constants.items() if each.ndim)
        raise ModelError(f"its parameters differ in shape: {shapes}.") from None
