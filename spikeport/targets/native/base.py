"""What there is to know of a native neuron: its integer step, its registers and its process."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from spikeport.graph import FloatNeurons, GeneralIntegerPopulation, IntegerNeurons
from spikeport.neurons.definition import Neuron, initial
from spikeport.neurons.lif import STATE_LIMIT

Parameters = Mapping[str, np.ndarray]

WIDE_BITS = 24
_GAINS = tuple(2.0**octave for octave in range(40, -40, -1))


class Register(NamedTuple):
    """The values that a stock process takes. It has one for a layer, unless it is `per_neuron`."""

    least: int
    most: int
    per_neuron: bool = False

    def holds(self, values: np.ndarray) -> bool:
        shared = self.per_neuron or values.min() == values.max()
        return bool(shared and self.least <= values.min() and values.max() <= self.most)


STATE = Register(-STATE_LIMIT, STATE_LIMIT, per_neuron=True)
ABSENT = Register(0, 0)


@dataclass(frozen=True)
class LavaProcess:
    """The class `name` in lava.proc.`module`.process, to be called with `arguments`.

    `states` names the Var of each of the neuron's states. Such a Var holds its state plus any entry
    in `offsets`. `constants` are Vars that the arguments cannot set exactly, and `biases` those
    that must stay zero until the first input arrives.
    """

    module: str
    name: str
    arguments: Mapping[str, Any]
    states: Mapping[str, str]
    ports: tuple[str, ...] = ("a_in",)
    offsets: Mapping[str, int] = field(default_factory=dict)
    constants: Mapping[str, int] = field(default_factory=dict)
    biases: Parameters = field(default_factory=dict)


@dataclass(frozen=True)
class Conversion:
    """From the float neuron `definition` to a native one.

    `rearranged` gives float parameters with the same effect, and the port's bias moved to where the
    chip has a place for it. Without it, there is none. `integers` gives the registers at a gain;
    the states are `state_gain` times finer. Those in `guarded` must never reach their limit.

    A neuron that `accumulates` adds up its input for ever, and one that `sends_changes` expects its
    readers to. `portable` integers are better than general fixed point, also in microcode.
    """

    definition: Neuron
    integers: Callable[[Parameters, float], dict[str, Any]]
    rearranged: Callable[[Parameters], dict[str, Any]] | None = None
    state_gain: int = 1
    guarded: tuple[str, ...] = ()
    accumulates: bool = False
    sends_changes: bool = False
    portable: bool = False

    def matches(self, population: FloatNeurons) -> bool:
        return _same_step(population.neuron, self.definition)


@dataclass(frozen=True)
class Native:
    """`name` is what a Target lists. A `wide` neuron has sums and messages of 24 bits.

    A parameter that `registers` leaves out may be anything, and a first state any state. `caveat`
    gives what the user should be told of a layer, if anything.
    """

    name: str
    neuron: Neuron
    registers: Mapping[str, Register]
    process: Callable[[Parameters], LavaProcess]
    conversion: Conversion | None = None
    wide: bool = False
    caveat: Callable[[Parameters], str | None] = lambda parameters: None

    def matches(self, population: IntegerNeurons) -> bool:
        return _same_step(population.neuron, self.neuron)

    def holds(self, parameters: Mapping[str, Any]) -> bool:
        """Whether the stock process has room for these integers."""
        registers = dict.fromkeys(map(initial, self.neuron.states), STATE) | dict(self.registers)
        given = self.neuron.with_defaults(parameters)
        return all(each.holds(np.asarray(given[name])) for name, each in registers.items())

    def largest_gain(self, parameters: Parameters) -> float | None:
        """The largest power of two at which it holds these float parameters, if it does at any."""
        assert self.conversion is not None
        convert = self.conversion.integers
        return next((gain for gain in _GAINS if self.holds(convert(parameters, gain))), None)

    def population(
        self, name: str, shape: tuple[int, ...], parameters: Mapping[str, Any], **scales: Any
    ) -> GeneralIntegerPopulation:
        sum_bits = WIDE_BITS if self.wide else None
        return GeneralIntegerPopulation(
            name, shape, self.neuron, parameters, sum_bits=sum_bits, **scales
        )


def _same_step(neuron: Neuron, other: Neuron) -> bool:
    return neuron.ports == other.ports and neuron == replace(other, name=neuron.name)


def first_states(parameters: Parameters, scale: float) -> dict[str, np.ndarray]:
    prefix = initial("")
    return {name: np.rint(x * scale) for name, x in parameters.items() if name.startswith(prefix)}
