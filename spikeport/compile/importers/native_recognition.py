"""Find a chip's native neurons other than LIF among traced ones, however they were spelt.

A spelling holds the same few numbers as the definition, under other names. So each way to give
those numbers to the definition's parameters is a candidate, and random input rules out the wrong.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from spikeport.graph import GeneralPopulation
from spikeport.neurons.arithmetic import FLOAT
from spikeport.neurons.definition import Neuron, bias, initial
from spikeport.targets.native.catalog import NATIVES

Parameters = Mapping[str, np.ndarray]

_GAIN = "gain of the input"
_MOST_CANDIDATES = 200_000
_SIFTING_STEPS, _PROVING_STEPS = 120, 300
_STRENGTHS = (0.3, 1, 3, 1e2, 1e5)
_MOST_PROVED = 8
_TOLERANCE = 1e-6


def as_native(population: GeneralPopulation) -> tuple[GeneralPopulation, np.ndarray] | None:
    """Native neurons that send the same messages, and the gain that their input needs."""
    own = population.neuron
    for definition in (each.conversion.definition for each in NATIVES if each.conversion):
        # One more state is room for the last spike, which some spellings keep.
        fits = definition.sends == own.sends and len(own.states) <= len(definition.states) + 1
        fits = fits and "threshold" in definition.parameters
        if fits and (found := _Search(population, definition).result()):
            return found
    return None


def port_in(definition: Neuron, port: int) -> int:
    """A definition with one port takes the sum of all the input."""
    return min(port, len(definition.ports) - 1)


class _Search:
    def __init__(self, population: GeneralPopulation, definition: Neuron) -> None:
        self.population, self.definition = population, definition
        own = population.neuron
        self.unbiased = {**population.parameters, **{bias(x): np.zeros(()) for x in own.ports}}
        constants = [each.argument for each in own.operations if each.kind == "constant"]
        self.numbers = [np.asarray(x, np.float64) for x in (1, *self.unbiased.values(), *constants)]
        automatic = {*map(initial, definition.states), *map(bias, definition.ports)}
        self.names = [_GAIN, *(x for x in definition.parameters if x not in automatic)]

    def result(self) -> tuple[GeneralPopulation, np.ndarray] | None:
        plain = self._choices(complements=False)
        for choices in (plain | {_GAIN: [np.ones(())]}, plain, self._choices(complements=True)):
            if 0 < math.prod(map(len, choices.values())) <= _MOST_CANDIDATES:
                for candidate in self._sifted(choices):
                    if proved := self._proved(candidate):
                        return self._population(proved)
        return None

    def _choices(self, complements: bool) -> dict[str, list[np.ndarray]]:
        """The values that each parameter might have. Its name and default tell its kind."""
        numbers = self.numbers + [1 - each for each in self.numbers if complements]
        sizes = list({np.float32(abs(each)).tobytes(): abs(each) for each in numbers}.values())
        defaults = self.definition.with_defaults({})
        choices = {}
        for name in self.names:
            if name == _GAIN:
                choices[name] = [each for each in sizes if each.all()]
            elif name == "bias":
                choices[name] = [np.zeros(())]
            elif name.endswith("keep"):
                choices[name] = [each for each in sizes if each.max() <= 1]
            else:
                choices[name] = [-each if defaults[name] < 0 else each for each in sizes]
        return choices

    def _sifted(self, choices: dict[str, list[np.ndarray]]) -> list[dict[str, np.ndarray]]:
        """The candidates that follow the first neuron, all tried at once."""
        picks = np.indices([len(each) for each in choices.values()], np.uint8)
        left = picks.reshape(len(choices), -1)
        firsts = [np.array([each.flat[0] for each in values]) for values in choices.values()]
        own = {name: each.ravel()[:1] for name, each in self.unbiased.items()}
        noise = _noise(_SIFTING_STEPS, len(self.population.neuron.ports), 1)
        for strength in _STRENGTHS[:3]:
            sums = noise * strength * max(abs(each.flat[0]) for each in self.numbers)
            states = _first_states(self.definition, self.definition.with_defaults({}))
            for arriving, message in zip(sums, self._messages(own, sums), strict=True):
                tried = {name: x[at] for name, x, at in zip(choices, firsts, left, strict=True)}
                sent, states = self._step(tried, states, arriving)
                same = np.broadcast_to(_same(sent, message), left.shape[1:])
                if not same.any():
                    return []
                left = left[:, same]
                states = {name: np.broadcast_to(x, same.shape)[same] for name, x in states.items()}
        return [
            {name: choices[name][at] for name, at in zip(choices, each, strict=True)}
            for each in left.T[:_MOST_PROVED]
        ]

    def _proved(self, candidate: dict[str, np.ndarray]) -> dict[str, np.ndarray] | None:
        """The candidate, if all neurons follow it at every strength, and at its thresholds."""
        ports = len(self.population.neuron.ports)
        noise = _noise(_PROVING_STEPS, ports, 8 * len(_STRENGTHS), seed=1)[..., None]
        unit = np.where(candidate["threshold"] > 0, candidate["threshold"], 1) / candidate[_GAIN]
        trial = noise * np.repeat(_STRENGTHS, 8)[:, None] * unit
        for name in (name for name in self.names if name.endswith("threshold")):
            tie = np.zeros((1, ports, 1, trial.shape[-1]))
            tie[0, 0] = candidate[name] / candidate[_GAIN]
            # `>` with a threshold one float away is `>=`.
            near = (np.nextafter(np.float32(candidate[name]), np.float32(x)) for x in (-9e9, 9e9))
            spelt = (
                {**candidate, name: np.asarray(x, np.float64)} for x in (candidate[name], *near)
            )
            candidate = next((each for each in spelt if self._follows(each, tie)), {})
            if not candidate:
                return None
        return candidate if self._follows(candidate, trial) else None

    def _follows(self, candidate: Parameters, sums: np.ndarray) -> bool:
        states = _first_states(self.definition, self.definition.with_defaults({}))
        for arriving, message in zip(sums, self._messages(self.unbiased, sums), strict=True):
            sent, states = self._step(candidate, states, arriving)
            if not _same(sent, message).all():
                return False
        return True

    def _messages(self, parameters: Parameters, sums: np.ndarray) -> list[np.ndarray]:
        own, messages = self.population.neuron, []
        states = _first_states(own, parameters)
        for arriving in sums:
            ports = dict(zip(own.ports, arriving, strict=True))
            message, states = own.step(FLOAT, {**parameters, **states, **ports})
            messages.append(message)
        return messages

    def _step(
        self, candidate: Parameters, states: Parameters, arriving: np.ndarray
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        given = self.definition.with_defaults({x: candidate[x] for x in self.names[1:]})
        ports = dict(zip(self.definition.ports, self._routed(arriving, candidate), strict=True))
        return self.definition.step(FLOAT, {**given, **states, **ports})

    def _routed(
        self, sums: np.ndarray | list[np.ndarray], candidate: Parameters
    ) -> list[np.ndarray]:
        routed = [np.zeros(())] * len(self.definition.ports)
        for port, each in enumerate(sums):
            at = port_in(self.definition, port)
            routed[at] = routed[at] + each * candidate[_GAIN]
        return routed

    def _population(self, candidate: Parameters) -> tuple[GeneralPopulation, np.ndarray]:
        own = self.population
        biases = self._routed([own.parameters[bias(x)] for x in own.neuron.ports], candidate)
        parameters = {name: candidate[name] for name in self.names[1:]}
        parameters |= dict(zip(map(bias, self.definition.ports), biases, strict=True))
        native = replace(own, neuron=self.definition, parameters=parameters)
        return native, np.asarray(candidate[_GAIN], np.float32)


def _noise(steps: int, ports: int, trials: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).normal(0.1, 1, (steps, ports, trials))


def _first_states(neuron: Neuron, parameters: Parameters) -> dict[str, np.ndarray]:
    return {name: np.asarray(parameters[initial(name)], np.float64) for name in neuron.states}


def _same(sent: np.ndarray, message: np.ndarray) -> np.ndarray:
    return np.asarray(np.isclose(sent, message, rtol=_TOLERANCE, atol=0))
