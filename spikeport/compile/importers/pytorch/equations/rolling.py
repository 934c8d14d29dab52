"""From the tape's elementwise calls to the expressions of one step. The last stands for all."""

from collections.abc import Callable, Hashable
from functools import partial

import numpy as np

from spikeport.compile.importers.pytorch.equations.expressions import Expression, Graph
from spikeport.compile.importers.pytorch.equations.first_step import agree_from_rest
from spikeport.compile.importers.pytorch.equations.formulas import FORMULAS, no_operation
from spikeport.compile.importers.pytorch.equations.settling import settle
from spikeport.compile.importers.pytorch.tape import Call, Formula, Operand, Tape

_SETTLING_STEPS = 2  # in which a state may still come from the first step's own branch
_MOST_SETTINGS = 100
_VARIES = (
    "it does not compute the same thing at every step, as a neuron must.\n"
    "Take out what depends on the number of the step."
)
_OUT_OF_STEP = (
    "its loop does not run once for each step of the input.\n"
    "Give an example with as many steps as the module runs."
)


class Roller:
    """`at_first` has what expressions were at the first step, where they were constants.

    With `counts_steps`, some have a setting for each step, and so hold for this length only.
    """

    def __init__(self, tape: Tape) -> None:
        self.tape, self.graph = tape, Graph()
        self.at_first: dict[Expression, np.ndarray] = {}
        self._known: dict[Call, Expression] = {}
        self._waiting: list[Callable[[], None]] = []
        self._settled = 0
        self.counts_steps = False

    def expression(self, call: Call) -> Expression:
        result = self._of_call(call)
        while self._waiting:
            self._waiting.pop()()
        self.settle()
        return result

    def settle(self) -> None:
        settle(self.graph.nodes[self._settled :])
        self._settled = len(self.graph.nodes)

    def _of_call(self, call: Call) -> Expression:
        visits = self.tape.visits_like(call)
        call = visits[-1]
        if call not in self._known:
            formula = _formula(call)
            first_new = len(self.graph.nodes)
            if problem := _problem_among(visits):
                result = self.graph.refused(problem)
            else:
                given = {id(each): self._of_row(each) for each in formula.operands}
                for place, table in (formula.by_step or _settings_by_step(visits)).items():
                    given[id(formula.operands[place])] = self._scheduled(table)
                self._note_first_step(_formula(visits[0]), formula, given)
                result = self._applied(formula, given)
            for node in self.graph.nodes[first_new:]:
                node.made_by = node.made_by or call
            result.call = result.call or call
            self._known[call] = result
        return self._known[call]

    def _scheduled(self, table: list[np.ndarray]) -> Expression:
        """A setting for each step, chosen by a count of the steps."""
        self.counts_steps = True
        graph, value = self.graph, self.graph.constant(table[0])
        changes = [t for t in range(1, len(table)) if not np.array_equal(table[t], table[t - 1])]
        if len(changes) > _MOST_SETTINGS:
            return graph.refused(_VARIES)
        step = graph.node("step", "previous")
        step.copied = [graph.make("minimum", step + 1, self.tape.steps)]
        for change in changes:
            value = graph.make("where", step >= change, table[change], value)
        return value

    def _applied(self, formula: Formula, given: dict[int, Expression]) -> Expression:
        args = [given.get(id(each), each) for each in formula.args]
        kwargs = {key: given.get(id(each), each) for key, each in formula.kwargs.items()}
        try:
            return FORMULAS[formula.name](*args, **kwargs)
        except (KeyError, TypeError):  # a function, or an option of one, that no neuron has
            return self.graph.refused(
                no_operation(formula.name), *given.values(), function=formula.name
            )

    def _of_row(self, row: Operand) -> Expression:
        if not row.calls:
            return self.graph.constant(row.compact)
        call, shape = row.sole_call, tuple(row.shadow.shape)
        if not (call and call.formula) or call.reduced or (row.age and not call.send):
            return self._source(row)
        if row.age <= 0:
            return self._of_call(call)
        if call.is_out_of_step:
            return self.graph.refused(_OUT_OF_STEP, self._source(row))
        result = self.graph.node(self.tape.visits_like(call)[-1], "previous", shape=shape)
        self._waiting.append(partial(self._link, result, call))
        for _ in range(row.age - 1):
            result = self.graph.node(result, "previous", shape=shape, copied=[result])
        return result

    def _link(self, previous: Expression, call: Call) -> None:
        previous.copied = [self._of_call(call)]

    def _source(self, row: Operand) -> Expression:
        origins = tuple((call.lane or call, age, at.tobytes()) for call, age, at in row.origins)
        key = origins, row.features.tobytes(), row.constants.tobytes()
        source = self.graph.node(key, "source", row=row, shape=tuple(row.shadow.shape))
        if source.row is row:
            self._waiting.append(partial(self._find_copied, source, row))
        return source

    def _find_copied(self, source: Expression, row: Operand) -> None:
        """Spikes stay whole numbers when they are only moved or pooled, as a gate's may be."""
        calls, copied = list(row.calls), [self.graph.constant(row.constants)]
        for call in calls:
            if call.selects:
                calls += call.parents
            elif call.most_spikes:
                copied.append(self.graph.constant(call.most_spikes))
            elif call.formula and not call.reduced:
                copied.append(self._of_call(call))
            else:
                return
        source.copied = copied

    def _note_first_step(self, first: Formula, last: Formula, given: dict[int, Expression]) -> None:
        early, late = first.operands, last.operands
        if len(early) != len(late) or early[0].step:
            return
        if first.name in ("add", "mul") and len(early) == 2 and _is_swapped(early, late):
            early = early[::-1]
        for then, now in zip(early, late, strict=True):
            if now.calls and not then.calls and then.compact.size in (1, now.values.size):
                self.at_first.setdefault(given[id(now)], then.compact)
            elif then.calls and now.calls and then.shadow.shape == now.shadow.shape:
                given[id(now)] = self._with_first_branch(given[id(now)], then, now)

    def _with_first_branch(self, later: Expression, then: Operand, now: Operand) -> Expression:
        """`v = x` in the place of an update, unless the update gives that too from a state of 0."""
        if now.age or _origins(then) <= _origins(now):
            return later
        first = self._of_row(then)
        if agree_from_rest(first, later):
            return later
        started = self.graph.node(None, "previous", copied=[self.graph.constant(1)])
        return self.graph.make("where", started, later, first)


def _formula(call: Call) -> Formula:
    assert call.formula is not None
    return call.formula


def _origins(row: Operand) -> set[Hashable]:
    return {(call.site or call.where, age) for call, age, _ in row.origins}


def _is_swapped(early: list[Operand], late: list[Operand]) -> bool:
    """Torch is given `0 + x` as `x + 0`."""
    tensor, number = early
    if number.calls or not number.is_number:
        return False
    if not tensor.calls:
        return not late[1].calls and not late[1].is_number
    return _origins(tensor) != _origins(late[0]) and _origins(tensor) == _origins(late[1])


def _settings_by_step(visits: list[Call]) -> dict[int, list[np.ndarray]]:
    """The constants that differ between the steps, by their place among the operands."""
    late = _formula(visits[-1]).operands
    steps = late[0].tape.steps if visits[-1].timeless else late[0].step + 1
    found = {}
    for place, now in enumerate(late):
        if now.calls:
            continue
        given = (_formula(visit).operands[place] for visit in visits)
        table = [
            (now if then.calls or then.is_number != now.is_number else then).compact
            for then in given
        ]
        if not all(np.array_equal(each, now.compact) for each in table):
            found[place] = (table[:1] * steps + table)[-steps:]
    return found


def _problem_among(visits: list[Call]) -> str:
    if problem := next(filter(None, (_formula(each).problem for each in visits)), ""):
        return problem
    last = visits[-1]
    late = _formula(last).operands
    origins = [_origins(each) for each in late]
    oldest = max((age for each in late for _, age, _ in each.origins), default=0)
    is_followed = [False] * len(late)
    for visit in visits[:-1]:
        formula = _formula(visit)
        if len(formula.operands) != len(late):
            return _VARIES
        if formula.operands[0].step < _SETTLING_STEPS + max(oldest - 1, 0):
            continue
        for at, (then, now) in enumerate(zip(formula.operands, late, strict=True)):
            if not now.calls:
                is_alike = not then.calls
            elif then.calls:
                is_alike, is_followed[at] = _origins(then) <= origins[at], True
            else:
                is_alike = not is_followed[at]
            if not is_alike:
                return _VARIES
    return ""
