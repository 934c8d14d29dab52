"""All that the quantizer needs to know of a kind of neuron on a target.

A layer's gain is the integer synaptic input that stands for a float one of 1.
"""

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

from spikeport.compile.quantize import general, lif, native
from spikeport.compile.quantize.bounds import DriveBound, Peaks
from spikeport.compile.quantize.grids import Grid
from spikeport.graph import (
    FloatNeurons,
    IntegerNeurons,
    IntegerPopulation,
    Network,
    Population,
    Target,
)
from spikeport.neuro_sim.result import Trace

Integers = TypeVar("Integers", bound=IntegerNeurons)


class NeuronRules(Protocol[Integers]):
    """For one float population."""

    @property
    def population(self) -> FloatNeurons:
        """What is quantized: neurons that send the same as the model's own."""

    @property
    def decay_factors(self) -> tuple[float, ...]:
        """Of the low-pass filters, one after the other, through which the neurons feel input."""

    @property
    def takes_drive(self) -> bool:
        """Whether a constant can be added to the synaptic input."""

    @property
    def constant_drive(self) -> np.ndarray:
        """The synaptic input that the model's own biases amount to."""

    @property
    def biased(self) -> bool:
        """Whether it has such a constant. Others must rest without input, and get no correction."""

    @property
    def scales_states_apart(self) -> bool:
        """Whether the states' scales follow their peaks, and not the gain."""

    @property
    def sum_limit(self) -> int:
        """The largest synaptic input of a step."""

    @property
    def lowest_exponent(self) -> int:
        """Of a projection's weights."""

    def bound(self, drive: DriveBound, steps: int | None) -> Peaks:
        """What input within `drive` can reach, in a run of `steps` if that is fixed."""

    def observed(self, run: Callable[[FloatNeurons], Trace]) -> Peaks:
        """What the neurons reach on the calibration data. `run` runs any in their place."""

    def gain(self, grids: list[Grid], peaks: Peaks, most: float) -> float:
        """A power of two over the grids' steps, precise enough and with room for `peaks`."""

    def lasting_gain(self, peaks: Peaks, steps: int) -> float:
        """Up to which there is room for much longer runs than the `steps` that gave `peaks`."""

    def snap(self, gain: float) -> float:
        """By how much coarser grids should be, for the parameters to be whole numbers."""

    def integers(
        self,
        gain: float,
        exact: bool,
        drive: np.ndarray | float,
        peaks: Peaks,
        message_peak: int,
        message_scale: float | None = None,
    ) -> Integers:
        """With `drive` added. `exact` says that no weight was rounded.

        A graded output is sent at `message_peak` at most, unless that is 0; or else at the
        `message_scale` that its readers were promised.
        """

    def sent_peak(self, integers: Integers, peaks: Peaks) -> float | None:
        """The largest integer that its readers should expect, where that is not the usual one."""

    def is_too_coarse(self, integers: Integers) -> bool:
        """Whether a parameter that the neurons cannot do without has rounded to zero."""

    def input_fits(self, integers: Integers, drive: DriveBound) -> bool:
        """Whether, for integer input within `drive`, no sum is too wide and no state wraps."""

    def saturation_matters(self, trace: Trace) -> bool:
        """Whether, in this integer run, stopping at a limit may have changed what was sent."""


def rules_for(
    network: Network, name: str, target: Target, sent: np.ndarray | None = None
) -> NeuronRules:
    """A neuron that the target has natively gets that neuron's rules, and any other fixed point.

    `sent` is what the float layer sends on the calibration data.
    """
    population = network.population(name)
    if isinstance(population, Population) and "lif" in target.native_neurons:
        return lif.LifRules(population, target)
    if found := native.native_on(target, network, name):
        return native.NativeRules(found, network, name, target, sent)
    return general.GeneralRules(population, target)


def never_overflows(integers: IntegerNeurons, drive: DriveBound, target: Target) -> bool:
    """Whether input within `drive` neither wraps nor saturates any state, however long it lasts."""
    if isinstance(integers, IntegerPopulation):
        return lif.currents_fit(integers, drive) and lif.voltages_fit(integers, drive)
    return general.never_overflows(integers, drive, target)
