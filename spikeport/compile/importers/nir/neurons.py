"""From a NIR neuron to a Population: the exporter's conventions, then the user's choices."""

import math
from dataclasses import dataclass, replace

import numpy as np

from spikeport.compile.importers.circuit import Signal
from spikeport.compile.importers.nir.equations import ROUNDING
from spikeport.compile.importers.nir.sources import SOURCES, Standard
from spikeport.compile.importers.stored import numbers
from spikeport.compile.model_record import RECORD, restored
from spikeport.graph import Firing, Population
from spikeport.neurons.lif import Reset
from spikeport.support.errors import SpikeportError, check_choice
from spikeport.support.schema import entry

_RESETS: dict[str, Reset] = {"zero": "value", "subtract": "subtract", "none": "none"}


@dataclass(frozen=True)
class Choices:
    """What the user says of a NIR file. `load` explains each; None leaves it to the source."""

    source: str | None = None
    dt: float | None = None
    reset: str | None = None
    reset_delay: bool | None = None
    max_spikes: int | None = None
    floor: float | None = None

    def __post_init__(self) -> None:
        if self.source is not None:
            check_choice("source", self.source, sorted(SOURCES))
        if self.reset is not None:
            check_choice("reset", self.reset, _RESETS)
        if self.dt is not None and not 0 < self.dt < math.inf:
            raise SpikeportError(
                f"The time step must be a positive number of seconds, not {self.dt}."
            )

    def overrides(self) -> list[str]:
        """Those that change how neurons fire, as they are written in Python."""
        names = ("reset", "reset_delay", "max_spikes", "floor")
        return [f"{name}={value}" for name in names if (value := getattr(self, name)) is not None]


def discretize(
    name: str, source: Standard, choices: Choices, drive: Signal, dt: float | None
) -> tuple[Population, Signal]:
    """The neurons, and their input current in their own units."""
    layer = source.layers[name]
    step = source.step(layer, dt)
    parameters = {
        "threshold": layer.threshold,
        "current_keep": step.current_keep,
        "voltage_keep": step.voltage_keep,
        "voltage_bias": layer.v_leak * (1 - step.voltage_keep),
        "initial_voltage": source.initial_voltage(layer),
        "floor": source.floor(layer),
        "reset_level": layer.v_reset,
    }
    firing = Firing() if layer.kind == "Threshold" else None
    if layer.fires:
        firing = source.firing(name, _RESETS.get(choices.reset or ""), choices.reset_delay)
        if firing.reset == "subtract":
            parameters["reset_level"] = layer.threshold

    if record := entry(entry(source.graph.nodes[name], "metadata", dict, {}), RECORD, dict, {}):
        for key in record.keys() & {"initial_voltage", "floor", "reset_level"}:
            parameters[key] = numbers(record, key, finite=False)
        if layer.fires:
            firing = restored(Firing, record, "firing")
            parameters["threshold"] = off_the_tie(layer.threshold, not firing.inclusive)
            firing = _with_chosen_reset(firing, choices)
    if firing and layer.fires:
        if choices.max_spikes is not None:
            inclusive = firing.inclusive or choices.max_spikes > 1
            firing = replace(firing, inclusive=inclusive, max_spikes=choices.max_spikes)
        if choices.reset:
            parameters["reset_level"] = parameters["threshold"] if firing.reset == "subtract" else 0
        if choices.floor is not None:
            parameters["floor"] = choices.floor

    flat = {key: drive.flat(values) for key, values in parameters.items()}
    gain = np.where(np.abs(step.gain - 1) < ROUNDING, 1, step.gain)
    return Population(name, drive.shape, firing, **flat), drive.scaled(gain)


def off_the_tie(threshold: np.ndarray, lower: bool) -> np.ndarray:
    """The next float32. Readers differ on > and >=, and agree on a threshold moved off the tie."""
    return np.asarray(
        np.nextafter(threshold.astype(np.float32), np.float32(-np.inf if lower else np.inf))
    )


def _with_chosen_reset(firing: Firing, choices: Choices) -> Firing:
    if choices.reset:
        firing = replace(firing, reset=_RESETS[choices.reset])
    if choices.reset_delay is not None:
        firing = replace(firing, timing="next" if choices.reset_delay else "now")
    return firing
