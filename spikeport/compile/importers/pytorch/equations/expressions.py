"""One step of a module's elementwise arithmetic, as a graph in which equal values are one node."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logit

from spikeport.compile.importers.pytorch.tape import Call, Operand
from spikeport.neurons.arithmetic import FLOAT
from spikeport.neurons.bounds import ZERO, Interval

COMPARISONS = ("greater", "at_least")
_INVERSES = {"sigmoid": logit, "tanh": np.arctanh, "exp": np.log, "log": np.exp}


@dataclass(frozen=True)
class Sum:
    """Expressions, each times a factor, and a constant."""

    factors: Mapping[Expression, np.ndarray]
    constant: np.ndarray = field(default_factory=lambda: np.zeros(()))

    @classmethod
    def of(cls, term: Expression) -> Sum:
        return cls({}, term.value) if term.is_constant else cls({term: np.ones(())})

    def __add__(self, other: Sum) -> Sum:
        factors = dict(self.factors)
        for term, factor in other.factors.items():
            factors[term] = factors.get(term, 0) + factor
        kept = {term: factor for term, factor in factors.items() if factor.any()}
        return Sum(kept, self.constant + other.constant)

    def scaled(self, gain: Any) -> Sum:
        factors = {term: factor * gain for term, factor in self.factors.items()}
        return Sum(factors, self.constant * gain)


def _binary(kind: str, swapped: bool = False) -> Callable[[Expression, Any], Expression]:
    def make(own: Expression, other: Any) -> Expression:
        return own.graph.make(kind, *((other, own) if swapped else (own, other)))

    return make


@dataclass(eq=False, repr=False)
class Expression:
    """One number for each neuron. `kind` is an operation of a Neuron, or one of these:

    - "constant", with a `value`.
    - "source": a `row` that comes through synapses, or from a framework's neurons.
    - "previous": what `copied[0]` was a step ago.
    - "divide", or "refused": no neuron can compute it, for the reason in `problem`.
    """

    graph: Graph
    kind: str
    operands: tuple[Expression, ...] = ()
    value: np.ndarray = field(default_factory=lambda: np.zeros(()))
    shape: tuple[int, ...] = ()
    row: Operand | None = None
    copied: list[Expression] = field(default_factory=list)  # its values are among theirs
    problem: str = ""
    function: str = ""  # that of torch which was refused
    call: Call | None = None  # the first whose result it is
    made_by: Call | None = None  # the one in whose formula it first stood
    # Known once the graph is settled:
    range: Interval = ZERO
    is_whole: bool = True
    is_driven: bool = False  # by the input, as a count of the steps is not
    loop: int | None = None  # the same for all that feed each other

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", swapped=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", swapped=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", swapped=True)
    __gt__, __lt__ = _binary("greater"), _binary("greater", swapped=True)
    __ge__, __le__ = _binary("at_least"), _binary("at_least", swapped=True)

    def __neg__(self) -> Expression:
        return self * -1

    def __abs__(self) -> Expression:
        return self.graph.make("absolute", self)

    @property
    def is_constant(self) -> bool:
        return self.kind == "constant"

    def equals(self, number: float) -> bool:
        return self.is_constant and bool(np.all(self.value == number))

    @property
    def inputs(self) -> tuple[Expression, ...]:
        """What it is computed from within a neuron, in this step or the last."""
        return tuple(self.copied) if self.kind == "previous" else self.operands

    @cached_property
    def is_truth(self) -> bool:
        """Whether it is plainly 0 or 1."""
        if self.is_constant:
            return bool(np.isin(self.value, (0, 1)).all())
        if self.kind in ("multiply", "minimum", "maximum", "where"):
            return all(each.is_truth for each in self.operands[-2:])
        return self.kind in COMPARISONS

    @property
    def is_linear(self) -> bool:
        is_scaled = self.kind == "multiply" and self.operands[1].is_constant
        return is_scaled or self.kind in ("add", "subtract")

    def as_sum(self, part: Callable[[Expression], Sum]) -> Sum:
        """A linear expression, given each of its operands as a sum."""
        left, right = self.operands
        if self.kind == "multiply":
            return part(left).scaled(right.value)
        return part(left) + part(right).scaled(1 if self.kind == "add" else -1)

    @cached_property
    def expanded(self) -> Sum:
        """As a sum of what is not linear."""
        return self.as_sum(lambda each: each.expanded) if self.is_linear else Sum.of(self)


def _is_sign(node: Expression) -> bool:
    if node.kind != "subtract" or any(each.kind != "greater" for each in node.operands):
        return False
    above, below = node.operands
    return above.operands == below.operands[::-1]


class Graph:
    """`nodes` are in order of creation, so that operands come first."""

    def __init__(self) -> None:
        self.nodes: list[Expression] = []
        self._known: dict[Hashable, Expression] = {}

    def node(self, key: Hashable, kind: str, **fields: Any) -> Expression:
        if (kind, key) not in self._known:
            self._known[kind, key] = Expression(self, kind, **fields)
            self.nodes.append(self._known[kind, key])
        return self._known[kind, key]

    def constant(self, values: Any) -> Expression:
        array = np.asarray(values, np.float64)
        array = np.asarray(array.flat[0]) if np.all(array == array.flat[0]) else array.ravel()
        return self.node(array.tobytes(), "constant", value=array)

    def refused(self, problem: str, *operands: Expression, function: str = "") -> Expression:
        """It matters only if a layer depends on it. A surrogate's smooth part cancels before."""
        shape = max((each.shape for each in operands), default=())
        return self.node(
            (problem, operands or object()),
            "refused",
            operands=operands,
            problem=problem,
            shape=shape,
            function=function,
        )

    def make(self, kind: str, *given: Any) -> Expression:
        operands = tuple(x if isinstance(x, Expression) else self.constant(x) for x in given)
        if all(each.is_constant for each in operands):
            rule = np.divide if kind == "divide" else FLOAT[kind]
            with np.errstate(all="ignore"):
                return self.constant(rule(*(each.value for each in operands)))
        if (simpler := self._simpler(kind, *operands)) is not None:
            return simpler
        shape = max(each.shape for each in operands)
        node = self.node(operands, kind, operands=operands, shape=shape)
        if kind in ("add", "subtract"):
            # This is what leaves `hard` of a straight-through `(hard - soft).detach() + soft`.
            terms = {term for each in operands for term in each.expanded.factors}
            if len(node.expanded.factors) < len(terms):
                return self.total(node.expanded)
        return node

    def total(self, parts: Sum) -> Expression:
        terms = (term * factor for term, factor in parts.factors.items())
        return sum(terms, self.constant(0)) + parts.constant

    def _simpler(self, kind: str, first: Expression, *others: Expression) -> Expression | None:
        last = others[-1] if others else first
        match kind:
            case "add" | "multiply" | "minimum" | "maximum" if first.is_constant:
                return self.make(kind, last, first)
            case "add" | "subtract" if last.equals(0):
                return first
            case "multiply" if last.equals(0) or last.equals(1):
                return first if last.equals(1) else last
            case "divide" if last.is_constant:
                with np.errstate(divide="ignore"):
                    return first * (1 / last.value)
            case "minimum" | "maximum" if last.equals(np.inf if kind == "minimum" else -np.inf):
                return first
            case "absolute" if first.is_truth:
                return first
            case "greater" | "at_least" if solved := self._solved(kind, first, last):
                return solved
            case "greater" | "at_least" if first.equals(0) and last.kind == "subtract":
                return self.make(kind, *last.operands[::-1])
            case "greater" | "at_least" if last.is_constant:
                return self._simpler_comparison(kind, first, last)
            case "maximum" if last.equals(0) and _is_sign(first):
                return first.operands[0]
            case "where":
                return self._simpler_choice(first, *others)
        return None

    def _solved(self, kind: str, left: Expression, right: Expression) -> Expression | None:
        """A threshold on a ratio or on a rising function, as one on what goes into it."""
        excess = left.expanded + right.expanded.scaled(-1)
        if len(excess.factors) != 1:
            return None
        ((term, factor),) = excess.factors.items()
        if term.kind == "divide":
            value, divisor = term.operands
            scaled = value * factor + divisor * excess.constant
            choices = self.make(kind, scaled, 0), self.make(kind, 0, scaled)
            return self.make("where", divisor > 0, *choices)
        if term.function not in _INVERSES or not (np.all(factor > 0) or np.all(factor < 0)):
            return None
        with np.errstate(all="ignore"):
            level = _INVERSES[term.function](-excess.constant / factor)
        pair = (term.operands[0], level) if np.all(factor > 0) else (level, term.operands[0])
        return self.make(kind, *pair) if np.isfinite(level).all() else None

    def _simpler_comparison(
        self, kind: str, value: Expression, level: Expression
    ) -> Expression | None:
        if value.is_truth and not level.value.ndim:
            at_zero, at_one = (FLOAT[kind](each, level.value) for each in (0, 1))
            return value * (at_one - at_zero) + at_zero
        if not level.equals(0) or not value.is_linear:
            return None
        left, right = value.operands
        if value.kind == "subtract":
            return self.make(kind, left, right)
        if value.kind == "multiply" and np.all(right.value > 0):
            return self.make(kind, left, level)
        return None

    def _simpler_choice(
        self, condition: Expression, chosen: Expression, otherwise: Expression
    ) -> Expression | None:
        if chosen is otherwise or condition.equals(1):
            return chosen
        if condition.equals(0):
            return otherwise
        both_fixed = chosen.is_constant and otherwise.is_constant
        if both_fixed and np.isfinite(chosen.value - otherwise.value).all():
            return condition * (chosen - otherwise) + otherwise
        return None
