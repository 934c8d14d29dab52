"""Connected parts of a graph that is given by its edges."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Literal, TypeVar

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

NodeT = TypeVar("NodeT", bound=Hashable)


def parts_among(
    edges: Sequence[tuple[NodeT, NodeT]], connection: Literal["weak", "strong"]
) -> dict[NodeT, int]:
    """The number of each node's part."""
    if not edges:
        return {}
    numbers: dict[NodeT, int] = {}
    ends = np.array([[numbers.setdefault(node, len(numbers)) for node in edge] for edge in edges])
    matrix = coo_array((np.ones(len(ends)), tuple(ends.T)), shape=(len(numbers),) * 2)
    _, parts = connected_components(matrix, connection=connection)
    return dict(zip(numbers, parts.tolist(), strict=True))


def cycles_among(edges: Sequence[tuple[NodeT, NodeT]]) -> list[list[NodeT]]:
    """The groups of nodes that lead to one another."""
    parts = parts_among(edges, "strong")
    groups: dict[int, dict[NodeT, None]] = defaultdict(dict)
    for start, end in edges:
        if parts[start] == parts[end]:
            groups[parts[start]][start] = None
    return [list(group) for group in groups.values()]
