"""A NIR graph's wiring: nested graphs made flat, and the order to build nodes in."""

from dataclasses import dataclass
from typing import Any

from spikeport.support.errors import ModelError

Node = dict[str, Any]


@dataclass(frozen=True)
class FlatGraph:
    """`sources[name]` are the nodes that feed it. A nested graph's ports have the type "Port"."""

    nodes: dict[str, Node]
    sources: dict[str, list[str]]

    def only(self, kind: str) -> str:
        return _only(self.nodes, kind, "The graph")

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


def flatten(graph: Node) -> FlatGraph:
    if graph["type"] != "NIRGraph":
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
    nodes = graph["nodes"]
    for name, node in nodes.items():
        if node["type"] == "NIRGraph":
            _add_graph(flat, node, f"{prefix}{name}.")
            continue
        if prefix + name in flat.nodes:
            raise ModelError(f"Two nodes are called {prefix + name!r}.")
        inner_port = prefix and node["type"] in ("Input", "Output")
        flat.nodes[prefix + name] = {"type": "Port"} if inner_port else node
        flat.sources[prefix + name] = []

    for source, target in graph["edges"]:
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
