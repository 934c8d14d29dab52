"""LIF neurons that return to rest at regular steps, as Lava's LIFReset does."""

import functools
from dataclasses import dataclass
from typing import Any

from spikeport.graph import GeneralIntegerPopulation, IntegerPopulation
from spikeport.neurons import Neuron, State, Value, neuron, where
from spikeport.neurons.arithmetic import INTEGER, LARGEST
from spikeport.neurons.definition import initial
from spikeport.support.errors import SpikeportError


@dataclass(frozen=True)
class PeriodicReset:
    """As netx takes it: the first layer is cleared before the steps `offset` + n `interval`."""

    interval: int
    offset: int = 0

    def __post_init__(self) -> None:
        whole = isinstance(self.interval, int) and isinstance(self.offset, int)
        if not (whole and 0 < self.interval <= LARGEST and self.offset >= 0):
            raise SpikeportError(
                "reset_interval must be a positive number of steps, and reset_offset not negative."
            )

    def applied(self, neurons: IntegerPopulation, depth: int) -> GeneralIntegerPopulation:
        """Each layer has its turn a step after the one before. `depth` counts those."""
        timing = {
            "interval": self.interval,
            "initial_countdown": (self.offset + depth) % self.interval,
        }
        return GeneralIntegerPopulation(
            neurons.name,
            neurons.shape,
            _with_countdown(neurons.neuron),
            {**neurons.parameters, **timing},
            neurons.gain,
            neurons.message_scale,
            dict.fromkeys(neurons.neuron.states, neurons.scale),
        )


@functools.cache
def _with_countdown(lif: Neuron) -> Neuron:
    firsts = set(map(initial, lif.states))
    own = {name: x for name, x in lif.with_defaults({}).items() if name not in firsts}

    @neuron(
        states=dict.fromkeys((*lif.states, "countdown"), 0),
        parameters=own | {"interval": 1},
        sends=lif.sends,
        integer=True,
    )
    def periodically_reset_lif(n: State, drive: Value) -> Value:
        def record(kind: str, *given: Any) -> Value:
            operands = [each for each in given if isinstance(each, Value)]
            argument = given[-1] if len(operands) < len(given) else None
            return drive.listing.record(kind, *operands, argument=argument)

        is_due = n.countdown <= 0
        n.countdown = where(is_due, n.interval, n.countdown) - 1
        cleared = {name: where(is_due, 0, getattr(n, name)) for name in lif.states}
        rules = {kind: functools.partial(record, kind) for kind in INTEGER}
        message, states = lif.step(rules, vars(n) | cleared | {"drive": drive})
        vars(n).update(states)
        assert isinstance(message, Value)
        return message

    return periodically_reset_lif
