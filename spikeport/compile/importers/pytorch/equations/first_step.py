"""Where a layer's states begin, given what its expressions were at the module's first step."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from spikeport.compile.importers.circuit import Signal
from spikeport.compile.importers.pytorch.equations.expressions import Expression
from spikeport.neurons.arithmetic import FLOAT

_TRIALS = 16


@dataclass(frozen=True)
class FirstStep:
    """`exceptions` are values that no `initial` states would give: they are put in at that step."""

    initial: dict[Expression, np.ndarray]
    exceptions: dict[Expression, np.ndarray]


def first_step(
    inside: list[Expression],
    ports: Mapping[Expression, Signal],
    seen: Mapping[Expression, np.ndarray],
) -> FirstStep:
    """`inside` has operands first. A state that nothing is known of begins at zero."""
    states = [node for node in inside if node.kind == "previous"]
    initial = {state: seen[state] for state in states if state in seen}
    for node in (each for each in inside if each in seen):
        # Arithmetic on a state that is still a plain number never reaches torch.
        parts = node.expanded
        unknown = [term for term in parts.factors if term not in initial]
        if len(unknown) == 1 and unknown[0] in states and parts.factors[unknown[0]].all():
            known = sum(parts.factors[x] * initial[x] for x in parts.factors if x in initial)
            initial[unknown[0]] = (seen[node] - parts.constant - known) / parts.factors[unknown[0]]
    initial = {state: initial.get(state, np.zeros(())) for state in states}

    values, exceptions = dict(initial), {}
    for node in (*ports, *inside):
        if node in ports:
            if all(min(term.delays) for term in ports[node].terms):
                values[node] = ports[node].constant
        elif node.is_constant:
            values[node] = node.value
        elif node.kind in FLOAT and all(each in values for each in node.operands):
            values[node] = np.asarray(FLOAT[node.kind](*(values[x] for x in node.operands)))
        is_known = node in seen and node in values
        if is_known and not np.allclose(values[node], seen[node], rtol=1e-5, atol=1e-6):
            exceptions[node] = values[node] = seen[node]
    return FirstStep(initial, exceptions)


def agree_from_rest(one: Expression, other: Expression) -> bool:
    """Whether the two are equal on random input when all states are zero."""
    rng = np.random.default_rng(0)

    @cache
    def value(node: Expression) -> np.ndarray:
        if node.is_constant or node.kind == "previous":
            return node.value
        if node.kind in FLOAT:
            return np.asarray(FLOAT[node.kind](*map(value, node.operands)))
        is_silent = node.row is not None and node.row.age > 0
        return rng.normal(0, 3, (_TRIALS, 1)) * (not is_silent)

    return bool(np.allclose(value(one), value(other)))
