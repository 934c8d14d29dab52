"""Find the LIF neuron in a traced one, however it was spelt, so that it lands on a stock process.

Spellings differ in what they keep as state, so the neuron is judged by its behaviour. A few pulses
of input give each parameter, and the LIF that has them must then follow it on random input.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spikeport.compile.importers.native_recognition import as_native, port_in
from spikeport.graph import (
    Firing,
    FloatNeurons,
    GeneralPopulation,
    Network,
    Population,
    Projection,
    Sparse,
    linear,
)
from spikeport.neurons.arithmetic import FLOAT, evaluate
from spikeport.neurons.definition import Neuron, bias, initial, needed_by, varying
from spikeport.neurons.lif import Reset, Timing, lif
from spikeport.targets.native.catalog import native_for

Parameters = Mapping[str, np.ndarray]

_MOST_LATENCY = 2  # some loops fire before they integrate, and integrate before they add input
_PULSE_STEPS = _MOST_LATENCY + 3
_SMALL, _DEEP, _HUGE = 2.0**-10, 2.0**7, 2.0**20  # as shares of the way from rest to the threshold
_TRIAL_STEPS = 40
_TRIAL_STRENGTHS = (0.3, 1, 3, 1e2, 1e5)
_TOLERANCE = 1e-6
_RULES: list[tuple[Reset, Timing]] = [
    ("none", "now"),
    ("value", "now"),
    ("subtract", "now"),
    ("subtract", "next"),
    ("value", "next"),
    ("subtract", "both"),
]


def recognized(network: Network) -> Network:
    """The same network, with LIF or another native neuron wherever one behaves the same."""
    populations: dict[str, FloatNeurons] = {each.name: each for each in network.populations}
    projections = list(network.projections)
    for each in network.populations:
        with np.errstate(all="ignore"):
            found = _found_in(each) if isinstance(each, GeneralPopulation) else None
        if found:
            populations[each.name] = found.population
            projections = [found.rewired(p) if p.target == each.name else p for p in projections]
    return replace(network, populations=tuple(populations.values()), projections=tuple(projections))


@dataclass(frozen=True)
class _Found:
    """Each port's input reaches the neurons times its gain, `latency` steps late."""

    population: FloatNeurons
    gains: np.ndarray
    latency: int

    def rewired(self, projection: Projection) -> Projection:
        gain, weights = self.gains[projection.port], projection.weights
        if np.any(gain != 1):
            weights = linear.compose(Sparse.diagonal(np.resize(gain, weights.shape[0])), weights)
        port = port_in(self.population.neuron, projection.port)
        return replace(
            projection, weights=weights, delay=projection.delay + self.latency, port=port
        )


@dataclass(frozen=True)
class _Subject:
    """Neurons to experiment on, in double precision."""

    neuron: Neuron
    parameters: Parameters

    def run(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The level and the message at each step, for sums shaped (steps, ports, ..., neurons).

        The level is what decides the message: the excess over the threshold, or the voltage.
        """
        neuron, decider = self.neuron, _decider(self.neuron)
        states = {name: self.parameters[initial(name)] for name in neuron.states}
        levels, messages = np.zeros((2, len(sums), *sums.shape[2:]))
        for step, arriving in enumerate(sums):
            ports = dict(zip(neuron.ports, arriving, strict=True))
            values = evaluate(neuron.operations, FLOAT, {**self.parameters, **states, **ports})
            states = {name: values[at] for name, at in zip(states, neuron.updates, strict=True)}
            messages[step] = levels[step] = values[neuron.message]
            if decider is not None:
                kind, (left, right), _ = neuron.operations[decider]
                levels[step] = (
                    values[left] / values[right]
                    if kind == "quotient"
                    else values[left] - values[right]
                )
        return levels, messages


def _decider(neuron: Neuron) -> int | None:
    """The comparison, or the division, that makes the spikes."""
    operations = neuron.operations
    needed = needed_by(operations, [neuron.message])
    if neuron.sends == "counts":
        return next((at for at in needed if operations[at].kind == "quotient"), None)
    comparisons = (
        at
        for at in reversed(needed if neuron.sends == "spikes" else [])
        if operations[at].kind in ("greater", "at_least")
        and not all(neuron.truths[each] for each in operations[at].operands)
    )
    return next(comparisons, None)


def _has_a_clock(neuron: Neuron) -> bool:
    """A state that no input reaches could act at a later step than any trial gets to."""
    driven = set(neuron.ports)
    for _ in neuron.states:
        varies = varying(neuron.operations, driven)
        driven |= {
            name for name, at in zip(neuron.states, neuron.updates, strict=True) if varies[at]
        }
    return not driven >= set(neuron.states)


def _found_in(population: GeneralPopulation) -> _Found | None:
    if native_for(population) or _has_a_clock(population.neuron):
        return None
    if found := _as_lif(population):
        return found
    if native := as_native(population):
        return _Found(native[0], np.array([native[1]] * len(population.neuron.ports)), 0)
    return None


def _as_lif(population: GeneralPopulation) -> _Found | None:
    neuron = population.neuron
    if neuron.sends != "values" and _decider(neuron) is None:
        return None
    experiments = _Experiments(population)
    if experiments.latency is None:
        return None
    for firing in experiments.firing_rules():
        # Pulses cannot tell which of two decays is the voltage's. Only a reset shows that.
        first, second = (experiments.candidate(firing, swapped) for swapped in (False, True))
        holds = experiments.holds(firing, first)
        if not holds.all() and (holds | experiments.holds(firing, second)).all():
            first = {name: np.where(holds, first[name], second[name]) for name in first}
        elif not holds.all():
            continue
        if (found := experiments.found(firing, first)) is not None:
            return found
    return None


class _Experiments:
    """Each array has a value for each neuron, or one for all where their parameters are shared."""

    def __init__(self, population: GeneralPopulation) -> None:
        self.population, neuron = population, population.neuron
        self.biases = [population.parameters[bias(port)] for port in neuron.ports]
        unbiased = {**population.parameters, **{bias(port): np.zeros(()) for port in neuron.ports}}
        self.subject = _Subject(neuron, unbiased)
        self.size = max(each.size for each in unbiased.values())
        self.at_rest = self._levels(0, 0.0)
        # How far the level has to go, which sets the size of each pulse.
        distance = np.abs(self.at_rest[0] - (neuron.sends == "counts"))
        self.distance = np.where(distance > 0, distance, 1.0)
        pulse = self.distance * _SMALL
        responses = [
            (self._levels(x, pulse) - self.at_rest) / pulse for x in range(len(neuron.ports))
        ]
        felt = np.abs(responses[0][: _MOST_LATENCY + 1]) > 0
        self.latency = int(felt.any(axis=1).argmax()) if felt.any() else None
        self.gains = np.array([each[self.latency or 0] for each in responses])
        self.response = responses[0][self.latency or 0 :] / self.gains[0]

    def _levels(self, port: int, pulse: np.ndarray | float) -> np.ndarray:
        return self._pulsed(port, pulse)[0]

    def _pulsed(self, port: int, pulse: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        sums = np.zeros((_PULSE_STEPS, len(self.subject.neuron.ports), self.size))
        sums[0, port] = pulse
        return self.subject.run(sums)

    def _after(self, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Bring the neurons to `level`. Gives the next level, and that of a linear neuron."""
        step = self.latency or 0
        rise = level - self.at_rest[step]
        linear_level = self.at_rest[step + 1] + rise * self.response[1]
        return self._levels(0, rise / self.gains[0])[step + 1], linear_level

    def firing_rules(self) -> Iterator[Firing | None]:
        neuron = self.subject.neuron
        if (decider := _decider(neuron)) is None:
            yield None
            return
        most = int(self._pulsed(0, self.distance * _HUGE / self.gains[0])[1].max())
        counts = neuron.sends == "counts" and most > 1
        inclusive = neuron.operations[decider].kind != "greater"
        for reset, timing in _RULES:
            if timing == "now" or not counts:
                yield Firing(inclusive, reset, timing, most if counts else 1)

    def candidate(self, firing: Firing | None, swapped: bool) -> dict[str, np.ndarray]:
        """The parameters that the pulses call for. Its voltage is the level."""
        keep, current_keep = self._decays()[:: -1 if swapped else 1]
        first, second = (self.at_rest[x + 1] - keep * self.at_rest[x] for x in (0, 1))
        current_bias = np.where(current_keep > 0, (second - first) / current_keep**2, 0)
        voltage_bias = first - current_bias * (1 + current_keep)
        start = (self.at_rest[0] - current_bias - voltage_bias) / keep
        threshold = np.full(self.size, float(self.subject.neuron.sends == "counts"))

        depth = self.distance * _DEEP
        reached, linear_level = self._after(-depth)
        held_up = reached - linear_level
        floor = np.where(held_up > depth * _TOLERANCE, held_up / keep - depth, -np.inf)
        peak = threshold + self.distance / 4
        reached, linear_level = self._after(peak)
        lost = linear_level - reached
        level = np.zeros(self.size)
        if firing and firing.reset == "value":
            level = (
                reached if firing.timing == "next" else np.where(keep > 0, peak - lost / keep, 0)
            )
        elif firing and firing.reset == "subtract":
            level = lost if firing.timing == "next" else lost / keep
        return {
            "voltage_keep": keep,
            "current_keep": current_keep,
            "voltage_bias": voltage_bias,
            "current_bias": current_bias,
            "initial_voltage": np.where(keep > 0, start, voltage_bias),
            "threshold": threshold,
            "reset_level": level,
            "floor": floor,
        }

    def _decays(self) -> tuple[np.ndarray, np.ndarray]:
        """Two decays a and b answer a pulse with 1, a + b, a^2 + ab + b^2. The slower is first."""
        total = self.response[1]
        product = total**2 - self.response[2]
        product = np.where(np.abs(product) < _TOLERANCE**1.5, 0, product)
        apart = np.sqrt(np.maximum(total**2 - 4 * product, 0))
        return (total + apart) / 2, np.where(product == 0, 0, (total - apart) / 2)

    def holds(self, firing: Firing | None, parameters: Parameters) -> np.ndarray:
        """For each neuron, whether the LIF has the same level and message on random input."""
        ports, latency = len(self.gains), self.latency or 0
        shape = _TRIAL_STEPS, ports, len(_TRIAL_STRENGTHS), 1
        strengths = np.array(_TRIAL_STRENGTHS)[:, None] * self.distance
        noise = np.random.default_rng(0).normal(0.3, 1, shape) * strengths
        sums = noise / np.where(self.gains == 0, 1, self.gains)[:, None]
        late = np.pad((sums * self.gains[:, None]).sum(axis=1), ((latency, 0), (0, 0), (0, 0)))
        twin = _Subject(lif(firing), lif(firing).with_defaults(parameters))
        (levels, messages), ours = self.subject.run(sums), twin.run(late[:_TRIAL_STEPS, None])
        if self.subject.neuron.sends == "counts" and not (firing and firing.max_spikes > 1):
            levels = levels - 1
        allowed = _TOLERANCE * np.abs(levels).max(axis=0)
        same = np.abs(levels - ours[0]) <= allowed
        same &= np.abs(messages - ours[1]) <= (allowed if firing is None else messages * _TOLERANCE)
        return np.asarray(same.all(axis=(0, 1)))

    def found(self, firing: Firing | None, parameters: Parameters) -> _Found | None:
        """With its ports' biases, and the voltage's zero where a person would put it."""
        tidy: dict[str, Any] = dict(parameters)
        if firing and firing.max_spikes == 1:
            zero = tidy["initial_voltage"]
            shifted = ["initial_voltage", "threshold", "floor"]
            shifted += ["reset_level"] if firing.reset == "value" else []
            tidy |= {name: tidy[name] - zero for name in shifted}
            tidy["voltage_bias"] = tidy["voltage_bias"] - zero * (1 - tidy["voltage_keep"])
        for name, values in tidy.items():
            unit = 1 if name.endswith("_keep") else self.distance
            tidy[name] = np.float32(np.where(np.abs(values) < unit * _TOLERANCE, 0, values))
        constant = sum(gain * each for gain, each in zip(self.gains, self.biases, strict=True))
        keeps = np.array([tidy["voltage_keep"], tidy["current_keep"]])
        if (self.latency and np.any(constant)) or not 0 <= keeps.min() <= keeps.max() <= 1:
            return None
        own = self.population
        population = Population(own.name, own.shape, firing, **tidy).with_drive(constant)
        return _Found(population, self.gains.astype(np.float32), self.latency or 0)
