"""A NIR graph's wiring: nested graphs made flat, and the order to build nodes in."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from spikeport.compile.importers.stored import numbers, sizes
from spikeport.support.errors import DamageError, ModelError
from spikeport.support.schema import entry

Node = dict[str, Any]


@dataclass(frozen=True)
class FlatGraph:
    """`sources[name]` are the nodes that feed it. A nested graph's ports have the type "Port"."""

    nodes: dict[str, Node]
    sources: dict[str, list[str]]

    def only(self, kind: str) -> str:
        return _only(self.nodes, kind, "The graph")

    def has(self, *kinds: str) -> bool:
        return any(node["type"] in kinds for node in self.nodes.values())

    def has_biases(self) -> bool:
        return any(numbers(node, "bias", 0.0).any() for node in self.nodes.values())

    def shape_of(self, port: str) -> tuple[int, ...]:
        """Of the Input or the Output, with whatever axes the exporter left in it."""
        node = self.nodes[self.only(port)]
        return sizes(node, "shape") if port == "Input" or _has_sizes(node) else ()

    def feeds_itself(self, name: str) -> bool:
        """Through one other node, as in a recurrent layer."""
        return any(name in self.sources[each] for each in self.sources[name])

    def flow_order(self) -> list[str]:
        """Nodes that the input reaches. Each comes after its sources, except round a loop."""
        targets: dict[str, list[str]] = {name: [] for name in self.nodes}
        for name in sorted(self.nodes):
            for source in self.sources[name]:
                targets[source].append(name)
        path, finished = [self.only("Input")], []
        seen = set(path)
        while path:
            if not targets[path[-1]]:
                finished.append(path.pop())
            elif (following := targets[path[-1]].pop()) not in seen:
                seen.add(following)
                path.append(following)
        return finished[::-1]


def _has_sizes(node: Node) -> bool:
    return isinstance(node.get("shape"), np.ndarray) and node["shape"].size > 0


def flatten(graph: Node) -> FlatGraph:
    if entry(graph, "type", str) != "NIRGraph":
        raise ModelError(
            f"it holds a lone {graph['type']} node, not a graph with input and output."
        )
    flat = FlatGraph({}, {})
    _add_graph(flat, graph, "")
    return flat


def _only(nodes: dict[str, Node], kind: str, owner: str) -> str:
    names = [name for name, node in nodes.items() if node["type"] == kind]
    if len(names) != 1:
        found = ", ".join(names) or "none"
        raise ModelError(f"{owner} needs exactly one {kind} node here, and has: {found}.")
    return names[0]


def _add_graph(flat: FlatGraph, graph: Node, prefix: str) -> None:
    nodes = entry(graph, "nodes", dict)
    for name, node in nodes.items():
        if entry(node, "type", str) == "NIRGraph":
            _add_graph(flat, node, f"{prefix}{name}.")
            continue
        if prefix + name in flat.nodes:
            raise ModelError(f"Two nodes are called {prefix + name!r}.")
        inner_port = prefix and node["type"] in ("Input", "Output")
        flat.nodes[prefix + name] = {"type": "Port"} if inner_port else node
        flat.sources[prefix + name] = []

    for source, target in _edges(graph):
        ends = []
        for name, port in ((source, "Output"), (target, "Input")):
            if name in nodes and nodes[name]["type"] == "NIRGraph":
                name = f"{name}.{_only(nodes[name]['nodes'], port, prefix + name)}"
            if prefix + name not in flat.nodes:
                raise ModelError(
                    f"The edge {prefix}{source} -> {prefix}{target} names {prefix + name!r}, "
                    "but there is no such node.\nThe file is malformed: export it again."
                )
            ends.append(prefix + name)
        if ends[0] not in flat.sources[ends[1]]:
            flat.sources[ends[1]].append(ends[0])


def _edges(graph: Node) -> list[list[str]]:
    edges = entry(graph, "edges", list[list[str]] | np.ndarray)
    if any(not isinstance(edge, list) or len(edge) != 2 for edge in np.asarray(edges).tolist()):
        raise DamageError("an edge is not a pair of names")
    return [[str(end) for end in edge] for edge in edges]
