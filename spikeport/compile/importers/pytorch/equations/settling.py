"""What can be known of expressions only as a whole: their loops, ranges and whole numbers."""

import math

import numpy as np

from spikeport.compile.importers.pytorch.cycles import cycles_among
from spikeport.compile.importers.pytorch.equations.expressions import COMPARISONS, Expression
from spikeport.neurons.bounds import ANY_FLOAT, FLOAT_BOUNDS, Interval

_ROUNDS_BEFORE_WIDENING = 4


def settle(nodes: list[Expression]) -> None:
    """`nodes` are all that are new. None of the older ones depends on them."""
    new = set(nodes)
    edges = [(given, node) for node in nodes for given in node.inputs if given in new]
    for cycle in cycles_among(edges):
        for node in cycle:
            node.loop = id(cycle[0])

    # States begin as whole and zero, and grow until nothing changes.
    rounds, changed = 0, True
    while changed:
        rounds, changed = rounds + 1, False
        for node in nodes:
            reached, is_whole = _range(node), _is_whole(node)
            if node.kind in ("previous", "source"):
                reached = reached.joined(node.range)
                if rounds > _ROUNDS_BEFORE_WIDENING:
                    reached = _widened(node.range, reached)
            is_driven = node.kind == "source" or any(each.is_driven for each in node.inputs)
            found = reached, is_whole, is_driven
            changed |= found != (node.range, node.is_whole, node.is_driven)
            node.range, node.is_whole, node.is_driven = found


def _widened(before: Interval, now: Interval) -> Interval:
    low = now.low if now.low == before.low else -math.inf
    return Interval(low, now.high if now.high == before.high else math.inf)


def _range(node: Expression) -> Interval:
    if node.is_constant:
        return ANY_FLOAT if np.isnan(node.value).any() else Interval.of(node.value)
    if node.copied:
        ranges = [each.range for each in node.copied]
        return Interval(min(each.low for each in ranges), max(each.high for each in ranges))
    ranges = [each.range for each in node.operands]
    if node.kind == "quotient" and ranges[1].low > 0 and math.isfinite(ranges[1].high):
        corners = np.floor(np.divide.outer(*ranges))
        return Interval.of(corners)
    if node.kind == "multiply" and (
        _counts_above(*node.operands) or _counts_above(*node.operands[::-1])
    ):
        return Interval(0, max(each.high for each in ranges))
    return FLOAT_BOUNDS[node.kind](*ranges) if node.kind in FLOAT_BOUNDS else ANY_FLOAT


def _counts_above(fired: Expression, count: Expression) -> bool:
    """Whether the two are `v > 0` and the rounded `v / threshold`, whose product is a count."""
    if fired.kind not in COMPARISONS or fired.operands[1].range.low < 0:
        return False
    if count.kind == "where" and count.operands[0].kind == "at_least":
        value, level = count.operands[0].operands
        if value is fired.operands[0] and level.equals(0):
            count = count.operands[1]
    return (
        count.kind == "quotient"
        and count.operands[0] is fired.operands[0]
        and count.operands[1].range.low > 0
    )


def _is_whole(node: Expression) -> bool:
    if node.is_constant:
        return bool(np.all(node.value == np.rint(node.value)))
    if node.kind in (*COMPARISONS, "quotient"):
        return True
    if node.kind in ("divide", "refused"):
        return False
    parts = node.copied or node.operands[-2:]
    return bool(parts) and all(each.is_whole for each in parts)
