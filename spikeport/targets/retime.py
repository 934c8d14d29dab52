"""Lava takes a step to cross each projection. Stagger the layers so that timing is unchanged."""

from dataclasses import dataclass

from spikeport.graph import Graph, Projection
from spikeport.support.errors import ModelError

MAX_LAVA_DELAY = 62


@dataclass(frozen=True)
class Schedule:
    """A layer runs its step t in Lava's step t + starts[layer]."""

    starts: dict[str, int]

    def lava_delay(self, projection: Projection) -> int:
        """What the synapses must add to Lava's own step."""
        gap = self.starts[projection.target] - self.starts[projection.source]
        return gap + projection.delay - 1


def retime(graph: Graph, max_delay: int = MAX_LAVA_DELAY, chip: str = "Loihi") -> Schedule:
    """The earliest start of each layer: its longest path from the input."""
    schedule = Schedule(dict.fromkeys(graph.nodes, 0))
    pushed_by: dict[str, str] = {}
    for _ in graph.nodes:
        moved = None
        for population in graph.populations:
            for projection in graph.incoming(population.name):
                if (shortfall := -schedule.lava_delay(projection)) > 0:
                    schedule.starts[projection.target] += shortfall
                    pushed_by[projection.target] = projection.source
                    moved = projection.target
        if moved is None:
            _check_delays(graph, schedule, max_delay, chip)
            return schedule
    raise ModelError(_describe_loop(str(moved), pushed_by))


def _describe_loop(name: str, pushed_by: dict[str, str]) -> str:
    path = []
    while name not in path:
        path.append(name)
        name = pushed_by[name]
    loop = [name, *reversed(path[path.index(name) :])]
    return (
        f"{' -> '.join(loop)}: Lava needs {len(loop) - 1} steps to go round this loop, "
        "and the model takes fewer.\n"
        "Train with a delay of one step on each of the loop's projections."
    )


def _check_delays(graph: Graph, schedule: Schedule, max_delay: int, chip: str) -> None:
    for projection in graph.projections:
        if (delay := schedule.lava_delay(projection)) > max_delay:
            raise ModelError(
                f"{projection.label}: a synaptic delay of {delay} steps exceeds {chip}'s limit of "
                f"{max_delay}.\n"
                "Use a longer time step, or split the delay across a relay layer."
            )
