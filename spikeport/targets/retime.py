"""A pipelined chip takes a step to cross each projection. Stagger the layers to keep the timing."""

from dataclasses import dataclass

from spikeport.graph import Graph, Projection, Target
from spikeport.support.errors import ModelError
from spikeport.targets.loihi2 import LOIHI2


@dataclass(frozen=True)
class Schedule:
    """A layer runs its step t in the chip's step t + starts[layer]."""

    starts: dict[str, int]
    pipelined: bool

    def synaptic_delay(self, projection: Projection) -> int:
        """What the synapses must add to any step that the projection takes by itself."""
        gap = self.starts[projection.target] - self.starts[projection.source]
        return gap + projection.delay - int(self.pipelined)


def retime(graph: Graph, target: Target = LOIHI2) -> Schedule:
    """The earliest start of each layer: its longest path from the input."""
    schedule = Schedule(dict.fromkeys(graph.nodes, 0), target.pipelined)
    pushed_by: dict[str, str] = {}
    for _ in graph.nodes:
        moved = None
        for population in graph.populations:
            for projection in graph.incoming(population.name):
                if (shortfall := -schedule.synaptic_delay(projection)) > 0:
                    schedule.starts[projection.target] += shortfall
                    pushed_by[projection.target] = projection.source
                    moved = projection.target
        if moved is None:
            _check_delays(graph, schedule, target)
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
        "Train with a delay of one step on each of the loop's projections, "
        "or compile for the target generic."
    )


def _check_delays(graph: Graph, schedule: Schedule, target: Target) -> None:
    for projection in graph.projections:
        if (delay := schedule.synaptic_delay(projection)) > target.max_delay:
            raise ModelError(
                f"{projection.label}: a synaptic delay of {delay} steps exceeds {target.name}'s "
                f"limit of {target.max_delay}.\n"
                "Use a longer time step, or split the delay across a relay layer. "
                "The target generic has no such limit."
            )
