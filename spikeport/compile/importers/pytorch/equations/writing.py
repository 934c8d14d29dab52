"""Write a layer's expressions as a Neuron. Sums are gathered, so that synapses share a port."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from spikeport.compile.importers.circuit import Signal
from spikeport.compile.importers.pytorch.equations.expressions import COMPARISONS, Expression, Sum
from spikeport.compile.importers.pytorch.equations.first_step import FirstStep
from spikeport.neurons.bounds import Interval
from spikeport.neurons.definition import MAX_COUNT, Neuron, Sends, bias, initial
from spikeport.neurons.symbols import Listing, Value, clip, decay, where

_BINARY, _TERNARY = Interval(0, 1), Interval(-1, 1)
_LEAST_DECAY = 0.25  # a smaller factor keeps more of its digits in a plain product
_ASSIGNMENT = re.compile(r"(?:\w+\.)*([a-z]\w*)(?:\[.*?\])?\s*[-+*/]?=[^=]", re.ASCII | re.I)


def kind_of_message(message: Expression) -> Sends:
    if message.is_whole and message.range.low >= 0:
        return "spikes" if _BINARY.holds(message.range) else "counts"
    if message.is_whole and _TERNARY.holds(message.range):
        return "signed spikes"
    return "events" if _is_often_zero(message) else "values"


def _is_often_zero(node: Expression) -> bool:
    if node.is_whole:
        return not node.is_constant or node.equals(0)
    if node.kind in ("add", "subtract"):
        return all(map(_is_often_zero, node.operands))
    if node.kind == "maximum":
        return node.operands[1].equals(0)
    return node.kind in ("multiply", "where") and any(map(_is_often_zero, node.operands[-2:]))


class Writer:
    """`sources` are the expressions that arrive through synapses. `drives` are by port."""

    def __init__(
        self, inside: list[Expression], sources: Mapping[Expression, Signal], start: FirstStep
    ) -> None:
        self.sources, self.start = sources, start
        self.listing = Listing(integer=False)
        self.parameters: dict[str, Any] = {}
        self.drives: dict[str, Signal] = {}
        self._mixes: dict[str, Mapping[Expression, np.ndarray]] = {}
        self._states: dict[str, Expression | None] = {}
        self._names: Counter[str] = Counter({"output": 1})
        self._values: dict[Expression, Value] = {}
        self._sums: dict[Expression, Sum] = {}
        # These are computed anyway, so other sums take them as they are.
        self._kept = {x for node in inside if not node.is_linear for x in node.inputs}
        self._kept |= start.exceptions.keys()

    def neuron(self, name: str, message: Expression) -> Neuron:
        sent, sends = self._value(message), kind_of_message(message)
        updates: list[Value | float] = []
        while len(updates) < len(self._states):  # an update may bring more states to light
            update = list(self._states.values())[len(updates)]
            updates.append(1 if update is None else self._value(update))
        if sends in ("counts", "signed spikes"):
            if any(source.is_whole for source in self.sources):
                sent = (sent + 0.5) // 1  # in integers, a port's spike is only nearly one
            sent = clip(sent, 0, MAX_COUNT) if message.range.high > MAX_COUNT else sent
        neuron = self._assembled(name, updates, sent)
        if sends == "spikes" and not neuron.truths[neuron.message]:
            neuron = self._assembled(name, updates, sent > 0.5)
        return replace(neuron, sends=sends)

    def _assembled(self, name: str, updates: list[Value | float], sent: Value) -> Neuron:
        operations, (*after, message) = self.listing.pruned([*updates, sent])
        ports, states, parameters = tuple(self.drives), tuple(self._states), tuple(self.parameters)
        return Neuron(name, ports, states, parameters, operations, tuple(after), message, "values")

    def _name(self, stem: str) -> str:
        self._names[stem] += 1
        name = stem if self._names[stem] == 1 else f"{stem}_{self._names[stem]}"
        is_taken = name in self._states or name in self.parameters or name in self.drives
        return self._name(stem) if is_taken else name

    def _parameter(self, role: str, values: np.ndarray) -> Value:
        if not values.ndim and values in (0, 1):
            return self.listing.value(float(values))
        for name, known in self.parameters.items():
            if name.startswith(role) and np.array_equal(known, values):
                return self.listing.read(name)
        name = self._name(role)
        self.parameters[name] = values
        return self.listing.read(name)

    def _state(self, update: Expression | None, start: np.ndarray) -> Value:
        """Without an `update`, it says whether the first step is over."""
        for name, known in self._states.items():
            if known is update and np.array_equal(self.parameters[initial(name)], start):
                return self.listing.read(name)
        name = self._name("started" if update is None else _variable(update))
        self._states[name], self.parameters[initial(name)] = update, start
        return self.listing.read(name)

    def _value(self, node: Expression, role: str = "level") -> Value:
        if node.is_constant:
            return self._parameter(role, node.value)
        if node not in self._values:
            value = self._computed(node)
            if node in self.start.exceptions:
                at_first = self._parameter("first_value", self.start.exceptions[node])
                value = where(self._state(None, np.zeros(())), value, at_first)
            self._values[node] = value
        return self._values[node]

    def _computed(self, node: Expression) -> Value:
        if node in self.sources:
            return self._port({node: np.ones(())})
        if node.is_linear:
            return self._total(node, node.as_sum(self._as_sum))
        if node.kind == "previous":
            return self._state(node.copied[0], self.start.initial[node])
        if node.kind == "multiply":
            for gate, other in (node.operands[::-1], node.operands):
                if gate.is_whole and _BINARY.holds(gate.range) and self._is_exact(gate):
                    return self._gated(gate, self._value(other))
        role = "threshold" if node.kind in (*COMPARISONS, "quotient") else "level"
        return self.listing.record(node.kind, *(self._value(x, role) for x in node.operands))

    def _is_exact(self, gate: Expression) -> bool:
        """Ranges hold from the second step on, and no port is exactly one in integers."""
        terms = gate.expanded.factors
        starts = [self.start.initial.get(term, 0) for term in terms]
        return not (terms.keys() & self.sources.keys()) and all(
            np.isin(each, (0, 1)).all() for each in starts
        )

    def _gated(self, gate: Expression, value: Value) -> Value:
        is_opposite = gate.kind == "subtract" and gate.operands[0].equals(1)
        if is_opposite and gate not in self.start.exceptions:
            return where(self._value(gate.operands[1]), 0, value)
        if gate.is_truth:
            return self._value(gate) * value
        return where(self._value(gate), value, 0)

    def _as_sum(self, node: Expression) -> Sum:
        if not node.is_linear or node in self._kept or node in self.sources:
            return Sum.of(node)
        if node not in self._sums:
            self._sums[node] = node.as_sum(self._as_sum)
        return self._sums[node]

    def _total(self, node: Expression, parts: Sum) -> Value:
        arriving = {
            term: factor
            for term, factor in parts.factors.items()
            if term in self.sources and term not in self.start.exceptions
        }
        total = self.listing.value(0)
        zero = total.number
        for term, factor in parts.factors.items():
            if term in arriving:
                continue
            is_negative = bool(np.all(factor < 0))
            value = self._scaled(node, term, -factor if is_negative else factor)
            if is_negative:
                total = total - value
            else:
                total = value if total.number == zero else total + value
        rest = [self._port(arriving)] if arriving else []
        rest += [self._parameter("offset", parts.constant)] if parts.constant.any() else []
        for value in rest:
            total = value if total.number == zero else total + value
        return total

    def _scaled(self, total: Expression, term: Expression, factor: np.ndarray) -> Value:
        value = self._value(term)
        if np.all(factor == 1):
            return value
        comes_back = total.loop is not None and term.loop == total.loop and not term.is_whole
        if comes_back and _LEAST_DECAY <= np.abs(factor).max() <= 1:
            return decay(value, self._parameter("keep", factor))
        return value * self._parameter("gain", factor)

    def _port(self, mix: Mapping[Expression, np.ndarray]) -> Value:
        """A port that takes this mix of sources, or a multiple of one that is there."""
        for name, known in self._mixes.items():
            if (ratio := _ratio(mix, known)) is not None:
                value = self._read_port(name)
                return value if np.all(ratio == 1) else value * self._parameter("gain", ratio)
        name = self._name("drive")
        signals = (self.sources[source].scaled(factor) for source, factor in mix.items())
        self._mixes[name], self.drives[name] = mix, reduce(Signal.__add__, signals)
        self.parameters[bias(name)] = 0.0
        return self._read_port(name)

    def _read_port(self, name: str) -> Value:
        return self.listing.read(name) + self.listing.read(bias(name))


def _ratio(
    mix: Mapping[Expression, np.ndarray], known: Mapping[Expression, np.ndarray]
) -> np.ndarray | None:
    first = next(iter(known))
    if mix.keys() != known.keys() or not known[first].all():
        return None
    ratio = np.asarray(mix[first] / known[first])
    return ratio if all(np.allclose(mix[x], ratio * known[x], atol=0) for x in known) else None


def _variable(update: Expression) -> str:
    """What the user's code calls a state."""
    site = update.call.site if update.call else None
    assignment = _ASSIGNMENT.match(site.source) if site and ";" not in site.source else None
    return assignment[1] if assignment else "state"
