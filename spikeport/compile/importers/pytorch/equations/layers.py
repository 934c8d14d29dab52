"""Cut expressions into layers. One begins wherever a synapse or the readout takes a value that
is not a linear function of what other layers send."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np

from spikeport.compile.importers.circuit import Circuit, LayerError, Signal, blaming
from spikeport.compile.importers.pytorch.equations.expressions import COMPARISONS, Expression, Sum
from spikeport.compile.importers.pytorch.equations.first_step import first_step
from spikeport.compile.importers.pytorch.equations.rolling import Roller
from spikeport.compile.importers.pytorch.equations.writing import Writer, kind_of_message
from spikeport.compile.importers.pytorch.sites import ROOT_DEPTH
from spikeport.compile.importers.pytorch.stages import refuse_endless_delay
from spikeport.compile.importers.pytorch.tape import Call, Tape
from spikeport.graph import GeneralPopulation
from spikeport.neurons.definition import Sends
from spikeport.support.errors import ModelError

_FIRING = (*COMPARISONS, "quotient")
_DIVISION = (
    "it divides by a value that depends on the input.\n"
    "A neuron can add, multiply, compare, choose, clamp and round."
)


@dataclass(frozen=True)
class Layer:
    """`inside` is what its neurons compute, operands first, and `sources` what they are sent.

    `place` names the modules that hold all of it, the innermost last.
    """

    name: str
    message: Expression
    inside: list[Expression]
    sources: list[Expression]
    place: tuple[str, ...]

    @property
    def sends(self) -> Sends:
        return kind_of_message(self.message)

    @property
    def position(self) -> int:
        """In the order of the module's own run."""
        return max(node.made_by.number for node in self.inside if node.made_by and node.shape)

    @property
    def is_neuron(self) -> bool:
        """Whether it fires or has a state, unlike the units of an ordinary network."""
        return any(x.is_driven and x.kind in (*_FIRING, "previous") for x in self.inside)

    @property
    def synapses(self) -> str | None:
        """The module whose weights bring it this step's input."""
        calls = [call for x in self.sources if x.row for call, age, _ in x.row.origins if not age]
        for call in calls:
            if call.is_layer and call.site and call.site.place != self.place:
                return call.where
            calls += [] if call.send or call.is_layer else call.parents
        return None


class Layers:
    """`found` grows as Signals are asked for. Each has a name for the time being."""

    def __init__(self, tape: Tape) -> None:
        self.tape, self.roller = tape, Roller(tape)
        self.found: dict[str, Layer] = {}
        self._signals: dict[Expression, Signal] = {}
        self._begun: set[Expression] = set()
        self._home = cache(self._find_home)

    def signal(self, call: Call) -> Signal:
        shape = tuple(call.operands[0].shadow.shape)
        node = self.roller.expression(call)
        if node.is_constant:
            return Signal.zeros(shape).shifted(node.value)
        return self._signal(node).reshaped(shape)

    def rank(self, calls: list[Call]) -> None:
        """Of several results, mark those that are the same neurons', and their inner states."""
        nodes = {call: self.roller.expression(call) for call in calls}
        firing = [node for node in self.roller.graph.nodes if node.kind in _FIRING]
        loops = {
            node: {x.loop for x in self._cut(node)[0]} - {None}
            for node in (*nodes.values(), *firing)
        }
        for call, node in nodes.items():
            is_spikes = all(term.is_whole for term in node.expanded.factors)
            call.is_state = not is_spikes and any(node.loop in loops[each] for each in firing)
            alike = (other for other, x in nodes.items() if loops[x] == loops[node] and loops[x])
            call.layer_number = min((other.number for other in alike), default=call.number)

    def build(self, layer: Layer, circuit: Circuit) -> None:
        with blaming(layer.place[-1]):
            sources = {node: self._signal(node) for node in layer.sources}
            for row, signal in ((node.row, x) for node, x in sources.items() if node.row):
                refuse_endless_delay(row, signal, "its input")
            if not any(signal.terms for signal in sources.values()):
                raise ModelError("nothing that it receives can be traced back to the input.")
            start = first_step(layer.inside, sources, self.roller.at_first)
            writer = Writer(layer.inside, sources, start)
            neuron = writer.neuron("traced", layer.message)
            population = GeneralPopulation(
                layer.name, layer.message.shape, neuron, writer.parameters
            )
            circuit.add_to_ports(population, dict(enumerate(writer.drives.values())))

    def _signal(self, node: Expression) -> Signal:
        if node not in self._signals:
            # A sum that comes back to itself through synapses is a state, and needs neurons.
            comes_back = node in self._begun and node.kind != "source"
            self._begun.add(node)
            wiring = None if comes_back else self._wiring(node)
            if node not in self._signals:
                self._signals[node] = wiring or self._new_layer(node)
        return self._signals[node]

    def _wiring(self, node: Expression) -> Signal | None:
        """Its Signal, if that takes no neurons of its own."""
        if node.row:
            return node.row.signal()
        if node.kind == "previous" and node.loop is None:
            return self._signal(node.copied[0]).delayed(1)
        if not node.is_linear or not all(x.is_driven for x in node.expanded.factors):
            return None
        parts = node.expanded
        # Spikes of any height are spikes: the height goes into the weights.
        is_spikes = all(term.is_whole and term.kind != "previous" for term in parts.factors)
        if is_spikes and len(parts.factors) == 1:
            return self._total(parts)
        if node.loop is None and not self._joins_one_layer(node):
            return self._total(node.as_sum(Sum.of))
        if is_spikes and (height := _common_size(parts.factors)) is not None:
            signs = {term: np.sign(factor) for term, factor in parts.factors.items()}
            spikes = node.graph.total(Sum(signs))
            self.roller.settle()
            return self._total(Sum({spikes: height}, parts.constant))
        return None

    def _total(self, parts: Sum) -> Signal:
        signals = (self._signal(term).scaled(factor) for term, factor in parts.factors.items())
        return reduce(Signal.__add__, signals).shifted(parts.constant)

    def _joins_one_layer(self, node: Expression) -> bool:
        """Whether it adds two values of the same neurons, as a ternary spike does."""
        left, right = node.operands
        if left.is_constant or right.is_constant or self._home(left) != self._home(right):
            return False
        terms = {_undelayed(term) for term in node.expanded.factors}
        return len(terms) > 1 and any(term.kind != "source" for term in terms)

    def _find_home(self, node: Expression) -> frozenset[object]:
        """The nearest loops and sources behind it."""
        if not node.is_driven:
            return frozenset()
        if node.loop is not None or node.kind == "source":
            return frozenset([node if node.loop is None else node.loop])
        return frozenset().union(*map(self._home, node.inputs))

    def _is_sent(self, node: Expression, receiver: Expression) -> bool:
        """Whether it reaches `receiver` from outside: through synapses, or as others' spikes."""
        if node.kind == "source":
            return True
        home = self._home(node)
        has_state = any(isinstance(each, int) for each in home)
        is_sum = node.is_linear and node.loop is None and not self._joins_one_layer(node)
        # A neuron that computes in integers has whole numbers for its current, too.
        is_spikes = all(x.is_whole and x.range.low >= -1 for x in node.expanded.factors)
        return is_spikes and has_state and not is_sum and home != self._home(receiver)

    def _cut(self, message: Expression) -> tuple[list[Expression], list[Expression]]:
        inside, sources, waiting = {message}, set(), [message]
        while waiting:
            receiver = waiting.pop()
            for node in receiver.inputs:
                if self._is_sent(node, receiver):
                    sources.add(node)
                elif node not in inside:
                    inside.add(node)
                    waiting.append(node)
        nodes = message.graph.nodes
        return [x for x in nodes if x in inside], [x for x in nodes if x in sources - inside]

    def _new_layer(self, message: Expression) -> Signal:
        inside, sources = self._cut(message)
        for node in inside:
            may_be_zero = node.kind == "quotient" and node.operands[1].range.low <= 0
            if may_be_zero or node.kind in ("refused", "divide"):
                raise _refusal(node)
        place = _place(message, inside)
        name = f"{place[-1]} (layer {len(self.found)})"
        self.found[name] = Layer(name, message, inside, sources, place)
        return Signal.of(name, message.shape)


def _place(message: Expression, inside: list[Expression]) -> tuple[str, ...]:
    """The innermost module that holds it all; or, failing one, the one that holds most of it."""
    own = [x for x in inside if x.loop and x.is_driven] or [x for x in inside if not x.is_linear]
    places = list(_places([*own, message])) or list(_places(inside))
    holding = Counter(place[:depth] for place in places for depth in range(1, len(place) + 1))
    whole = max((place for place, count in holding.items() if count == len(places)), key=len)
    most = (place for place, count in holding.items() if count > len(places) / 2)
    return whole if len(whole) > ROOT_DEPTH else max(most, key=len)


def _places(nodes: list[Expression]) -> Iterator[tuple[str, ...]]:
    for node in nodes:
        if node.made_by and node.made_by.site and not node.is_constant:
            yield node.made_by.site.place


def _undelayed(node: Expression) -> Expression:
    is_delay = node.kind == "previous" and node.loop is None
    return _undelayed(node.copied[0]) if is_delay else node


def _common_size(factors: Mapping[Expression, np.ndarray]) -> np.ndarray | None:
    """The size that all factors have, unless that is one."""
    first, *others = (np.abs(factor) for factor in factors.values())
    is_even = first.all() and all(np.all(each == first) for each in others)
    return first if is_even and np.any(first != 1) else None


def _refusal(node: Expression) -> LayerError:
    call = node.made_by
    assert call and call.site
    return LayerError(f"{call.where}: {call.site.citing(node.problem or _DIVISION)}")
