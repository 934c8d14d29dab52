"""A neuron as data: one step, as a list of operations without loops."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

from spikeport.neurons.arithmetic import LARGEST, Rules, evaluate
from spikeport.support.errors import ModelError, check_choice

MAX_COUNT = 2**15 - 1  # of the spikes in one message
MAX_OPERATIONS = 1000
MAX_STATES = 128
MAX_PORTS = 64

Sends = Literal["spikes", "signed spikes", "counts", "events", "values"]


class Operation(NamedTuple):
    """`operands` are the numbers of earlier operations. `arithmetic` says what each kind does."""

    kind: str
    operands: tuple[int, ...] = ()
    argument: Any = None


class _Signature(NamedTuple):
    operands: int
    arguments: range | None = None


_BINARY = "add", "subtract", "multiply", "quotient", "minimum", "maximum", "greater", "at_least"
_FLOAT_SIGNATURES = dict.fromkeys((*_BINARY, "decay"), _Signature(2)) | {
    "absolute": _Signature(1),
    "where": _Signature(3),
}
_INTEGER_SIGNATURES = _FLOAT_SIGNATURES | {
    "constant": _Signature(0, range(-LARGEST - 1, LARGEST + 1)),
    "product": _Signature(2, range(62)),
    "decay": _Signature(2, range(62)),
    "shift_left": _Signature(2),
    "shift_right": _Signature(2),
    "low_bits": _Signature(1, range(31)),
    "saturate": _Signature(1, range(1, LARGEST + 1)),
    "fold": _Signature(1, range(2, 31)),
}

# Whether a value is sure to be 0 or 1.
_IS_TRUTH: Rules = dict.fromkeys(_INTEGER_SIGNATURES, lambda *operands: False) | {
    "constant": lambda value: value in (0, 1),
    "greater": lambda left, right: True,
    "at_least": lambda left, right: True,
    "minimum": lambda left, right: left and right,
    "maximum": lambda left, right: left and right,
    "multiply": lambda left, right: left and right,
    "where": lambda condition, chosen, otherwise: chosen and otherwise,
}


@dataclass(frozen=True, repr=False)
class Neuron:
    """Make one with `@neuron`. No instance is malformed, so code may be generated from any.

    `updates` gives, for each state, the operation that is its next value, and `message` the one
    that is sent. A state x begins at the parameter `initial_x`, and in float a port p has
    the parameter `p_bias` added to it. `defaults` go with `parameters`.
    """

    name: str
    ports: tuple[str, ...]
    states: tuple[str, ...]
    parameters: tuple[str, ...]
    operations: tuple[Operation, ...]
    updates: tuple[int, ...]
    message: int
    sends: Sends = "spikes"
    integer: bool = False
    defaults: tuple[float, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        check_choice("kind of message", self.sends, get_args(Sends))
        self._check_names()
        if len(self.operations) > MAX_OPERATIONS:
            raise self._malformed(f"has over {MAX_OPERATIONS:,} operations")
        for number, operation in enumerate(self.operations):
            if not (isinstance(operation, Operation) and self._is_valid(number, *operation)):
                raise self._malformed(f"has an invalid operation: {operation}")
        results = *self.updates, self.message
        if len(self.updates) != len(self.states) or not _all_below(results, len(self.operations)):
            raise self._malformed("does not give a message and each state's next value")
        if self.sends == "spikes" and not self.truths[self.message]:
            raise self._malformed(
                "sends spikes, but what it returns is not a comparison.\n"
                'For other messages, set sends="signed spikes", "counts", "events" or "values"'
            )

    def __repr__(self) -> str:
        return f"Neuron({self.name}, states={list(self.states)}, sends={self.sends!r})"

    @cached_property
    def truths(self) -> list[bool]:
        """For each operation, whether it can only be 0 or 1."""
        return list(evaluate(self.operations, _IS_TRUTH, dict.fromkeys(self.names, False)))

    @property
    def names(self) -> tuple[str, ...]:
        return *self.ports, *self.states, *self.parameters

    def with_defaults(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every parameter, in the definition's order."""
        for name in given:
            check_choice(f"parameter of {self.name}", name, self.parameters)
        known = dict(zip(self.parameters, self.defaults, strict=False)) | dict(given)
        if missing := [name for name in self.parameters if name not in known]:
            raise ModelError(f"{self.name} needs a value for {', '.join(missing)}.")
        return {name: known[name] for name in self.parameters}

    def step(self, rules: Rules, given: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The message and the next states, in the arithmetic of `rules`."""
        values = evaluate(self.operations, rules, given)
        states = {name: values[at] for name, at in zip(self.states, self.updates, strict=True)}
        return values[self.message], states

    def _malformed(self, problem: str) -> ModelError:
        return ModelError(f"The neuron {self.name!r} {problem}.")

    def _check_names(self) -> None:
        groups = self.ports, self.states, self.parameters, self.operations, self.updates
        if not all(isinstance(each, tuple) for each in groups) or type(self.integer) is not bool:
            raise self._malformed("is malformed")
        for name in (self.name, *self.names):
            if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
                raise self._malformed(f"uses the name {name!r}, which is not an identifier")
        if len(set(self.names)) < len(self.names) or "output" in self.states:
            raise self._malformed("uses a name twice, or calls a state `output`")
        if not 0 < len(self.ports) <= MAX_PORTS or len(self.states) > MAX_STATES:
            raise self._malformed(
                f"must have 1 to {MAX_PORTS} ports, and {MAX_STATES} states at most"
            )
        if not {initial(name) for name in self.states} <= set(self.parameters):
            raise self._malformed("has a state with no initial value")
        if not (self.integer or set(map(bias, self.ports)) <= set(self.parameters)):
            raise self._malformed("has a port with no bias")

    def _is_valid(self, number: int, kind: Any, operands: Any, argument: Any) -> bool:
        if not (isinstance(kind, str) and type(operands) is tuple and _all_below(operands, number)):
            return False
        if kind == "read":
            return not operands and argument in self.names
        if kind == "constant" and not self.integer:
            return not operands and type(argument) is float and math.isfinite(argument)
        signature = (_INTEGER_SIGNATURES if self.integer else _FLOAT_SIGNATURES).get(kind)
        if signature is None or len(operands) != signature.operands:
            return False
        if signature.arguments is None:
            return argument is None
        return type(argument) is int and argument in signature.arguments


def initial(state: str) -> str:
    """The parameter at which a state begins."""
    return f"initial_{state}"


def bias(port: str) -> str:
    """The parameter that a float neuron adds to a port's sum."""
    return f"{port}_bias"


def _all_below(numbers: Iterable[Any], end: int) -> bool:
    return all(type(number) is int and 0 <= number < end for number in numbers)


def needed_by(
    operations: Iterable[Operation], results: Iterable[int], known: Iterable[int] = ()
) -> list[int]:
    """The operations that it takes to get `results` from those that are `known`, in order."""
    needed, given = set(results), set(known)
    for number, operation in reversed(list(enumerate(operations))):
        if number in needed and number not in given:
            needed.update(operation.operands)
    return sorted(needed - given)


def varying(operations: Iterable[Operation], names: Iterable[str]) -> list[bool]:
    """For each operation, whether it depends on any of `names`."""
    sources, found = set(names), list[bool]()
    for kind, operands, argument in operations:
        found.append(argument in sources if kind == "read" else any(found[x] for x in operands))
    return found
