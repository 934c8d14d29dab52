"""What the float and the integer graph share: projections and topology."""

from __future__ import annotations

import graphlib
import itertools
import math
import operator
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar, cast

from spikeport.graph.archive import write_graph
from spikeport.graph.arrays import Frozen, set_fields
from spikeport.graph.population import Neurons
from spikeport.graph.port import Input
from spikeport.graph.readout import Readout
from spikeport.graph.weights import MAX_NEURONS, Weights
from spikeport.support.errors import ModelError, check_choice
from spikeport.support.files import PathLike

MAX_SYNAPSES = 2**33
MAX_LAYERS = 10_000
MAX_DELAY = 4096


@dataclass(frozen=True, eq=False)
class Projection(Frozen):
    """What `source` sends at step t reaches `target` at t + `delay`.

    In a Program the weighted sum is shifted left by `exponent`; a negative one floors it.
    `port` is the number of the input port, where the target's neuron has several.
    """

    source: str
    target: str
    weights: Weights
    delay: int = 0
    exponent: int = 0
    port: int = 0

    def __post_init__(self) -> None:
        set_fields(self, delay=operator.index(self.delay), exponent=operator.index(self.exponent))
        set_fields(self, port=operator.index(self.port))
        if not 0 <= self.delay <= MAX_DELAY:
            raise ModelError(
                f"{self.label}: a delay of {self.delay} is not 0 to {MAX_DELAY} steps."
            )

    @property
    def label(self) -> str:
        return f"{self.source} -> {self.target}"


PopulationT = TypeVar("PopulationT", bound=Neurons)
KindT = TypeVar("KindT", bound=Neurons)


@dataclass(frozen=True, eq=False, repr=False)
class Graph(Frozen, Generic[PopulationT]):
    """Populations joined by projections, kept in the order in which one step evaluates them.

    `notes` are the choices that were made for the user. `metadata` is any JSON data. `readout`
    makes the answer from what the layer `output` sends.
    """

    input: Input
    populations: tuple[PopulationT, ...]
    projections: tuple[Projection, ...]
    output: str
    dt: float | None = None
    notes: tuple[str, ...] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)
    readout: Readout = field(default_factory=Readout)

    def __post_init__(self) -> None:
        set_fields(self, projections=tuple(self.projections), notes=tuple(map(str, self.notes)))
        if self.dt is not None:
            set_fields(self, dt=float(self.dt))
            if not 0 < self.dt < math.inf:
                raise ModelError(f"The time step must be positive, not {self.dt}.")
        if not isinstance(self.metadata, Mapping):
            raise ModelError("A model's metadata must be a mapping.")
        self._check_names()
        set_fields(self, readout=Readout.of(self.readout))
        self.readout.score_count(self._by_name[self.output].size)
        for projection in self.projections:
            self._check_ends(projection)
        self._check_size()
        self._check_reachable()
        set_fields(self, populations=self._in_step_order())

    def __repr__(self) -> str:
        nodes = ", ".join(f"{node.name}{list(node.shape)}" for node in self.nodes.values())
        return f"{type(self).__name__}({nodes})"

    @property
    def nodes(self) -> dict[str, Input | PopulationT]:
        """The input, then the populations, by name."""
        return {self.input.name: self.input} | {each.name: each for each in self.populations}

    @property
    def score_count(self) -> int:
        return self.readout.score_count(self.population(self.output).size)

    def save(self, path: PathLike) -> None:
        """Write a .spk file. An existing file is replaced only by a whole new one."""
        write_graph(self, path)

    def node(self, name: str) -> Input | PopulationT:
        return self.input if name == self.input.name else self.population(name)

    def population(self, name: str) -> PopulationT:
        if name not in self._by_name:
            check_choice("layer", name, self._by_name)
        return self._by_name[name]

    def populations_of(self, kind: type[KindT], purpose: str) -> tuple[KindT, ...]:
        """For what holds only one kind of population. It refuses any other by layer."""
        for each in self.populations:
            if not isinstance(each, kind):
                raise ModelError(
                    f"{each.name}: {purpose} cannot hold these {each.neuron.name} neurons.\n"
                    "The Lava export and the .spk file hold any."
                )
        return cast(tuple[KindT, ...], self.populations)

    def incoming(self, name: str) -> list[Projection]:
        return self._incoming[name]

    @cached_property
    def _by_name(self) -> dict[str, PopulationT]:
        return {population.name: population for population in self.populations}

    @cached_property
    def _incoming(self) -> dict[str, list[Projection]]:
        incoming: dict[str, list[Projection]] = {name: [] for name in self._by_name}
        for projection in self.projections:
            incoming[projection.target].append(projection)
        return incoming

    def _check_names(self) -> None:
        if len(self.populations) > MAX_LAYERS:
            raise ModelError(f"{len(self.populations):,} layers; the limit is {MAX_LAYERS:,}.")
        names = Counter([self.input.name, *(each.name for each in self.populations)])
        name, uses = names.most_common(1)[0]
        if uses > 1:
            raise ModelError(f"Two layers are called {name!r}. Rename one.")
        if self.output not in self._by_name:
            raise ModelError(f"The output {self.output!r} is not a layer of neurons.")

    def _check_ends(self, projection: Projection) -> None:
        known_source = projection.source in self._by_name or projection.source == self.input.name
        if not known_source or projection.target not in self._by_name:
            raise ModelError(f"{projection.label}: the model has no such layer.")
        neuron = self.population(projection.target).neuron
        if not 0 <= projection.port < len(neuron.ports):
            raise ModelError(f"{projection.label}: {neuron.name} has no port {projection.port}.")
        sizes = self.node(projection.target).size, self.node(projection.source).size
        if projection.weights.shape != sizes:
            targets, sources = projection.weights.shape
            raise ModelError(
                f"{projection.label}: the weights map {sources} values to {targets}, "
                f"but the layers have {sizes[1]} and {sizes[0]}."
            )

    def _check_size(self) -> None:
        neurons = sum(each.size for each in self.populations)
        synapses = sum(each.weights.synapses for each in self.projections)
        for count, limit, what in (
            (neurons, MAX_NEURONS, "neurons"),
            (synapses, MAX_SYNAPSES, "synapses"),
        ):
            if count > limit:
                raise ModelError(f"The model has {count:,} {what}; the limit is {limit:,}.")

    def _check_reachable(self) -> None:
        targets: dict[str, list[str]] = {name: [] for name in self.nodes}
        for projection in self.projections:
            targets[projection.source].append(projection.target)
        frontier = [self.input.name]
        while frontier:
            frontier += targets.pop(frontier.pop(), [])
        if targets:
            raise ModelError(f"{next(iter(targets))}: no path leads here from the input.")

    def _in_step_order(self) -> tuple[PopulationT, ...]:
        position = {name: index for index, name in enumerate(self.nodes)}
        immediate = [each for each in self.projections if each.delay == 0]
        if all(position[each.source] < position[each.target] for each in immediate):
            return tuple(self.populations)
        sorter = graphlib.TopologicalSorter[str](dict.fromkeys(position, ()))
        for projection in immediate:
            sorter.add(projection.target, projection.source)
        try:
            order = list(sorter.static_order())
        except graphlib.CycleError as error:
            raise ModelError(
                f"{' -> '.join(error.args[1])}: a loop needs a delay of at least one step."
            ) from None
        return tuple(self._by_name[name] for name in order if name != self.input.name)

    def stages(self) -> list[tuple[PopulationT, ...]]:
        """Runs of layers that must advance together. No stage depends on a later one."""
        position = {name: index for index, name in enumerate(self.nodes, start=-1)}
        ends = [0]
        reach = 0
        for index, population in enumerate(self.populations):
            reach = max(reach, index, *(position[p.source] for p in self.incoming(population.name)))
            if reach == index:
                ends.append(index + 1)
        return [self.populations[begin:end] for begin, end in itertools.pairwise(ends)]


def check_model(model: object) -> None:
    if not isinstance(model, Graph):
        raise ModelError(
            f"Expected a Program or a Network, not a {type(model).__name__}.\n"
            "Get one from spikeport.load or spikeport.from_torch."
        )
