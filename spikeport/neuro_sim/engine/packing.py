"""Lay a Program or Network out as the kernels' tables."""

import math
import weakref
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spikeport.graph import (
    Convolution,
    Graph,
    Neurons,
    Program,
    Projection,
    Sparse,
    Weights,
)
from spikeport.neuro_sim.engine import layout
from spikeport.neuro_sim.engine.layout import LANES, TILE_WIDTHS, WORD, Plan
from spikeport.neuro_sim.engine.pools import Pools, round_up
from spikeport.neuro_sim.engine.specialize import Update, specialize
from spikeport.neuro_sim.engine.weight_layouts import fits_a_byte, laid_out
from spikeport.neuro_sim.engine.wiring import Wiring

_BLOCK_VALUES = 6144
_MOST_ROWS_FOR_WEIGHTS = 8
_SUM_BYTES = 4


@dataclass(frozen=True)
class Packed:
    plan: Plan
    state_size: int
    held_size: int
    orders: dict[str, np.ndarray]  # for each node, the user's number of each neuron
    updates: dict[str, Update]


_packed: weakref.WeakKeyDictionary[Graph, dict[Any, Packed]] = weakref.WeakKeyDictionary()


def pack(graph: Graph, member: int, members: int) -> Packed:
    """With the weights of only those neurons that one member of a team updates."""
    known = _packed.setdefault(graph, {})
    if (member, members) not in known:
        known[member, members] = _Packer(graph, member, members).run()
    return known[member, members]


class _Packer:
    def __init__(self, graph: Graph, member: int, members: int) -> None:
        self.graph, self.member, self.members = graph, member, members
        self.integer = isinstance(graph, Program)
        self.target = graph.target if isinstance(graph, Program) else None
        self.updates: dict[str, Update] = {}
        self.pools, self.held_size = Pools(self.integer), 0
        self.index = {name: index for index, name in enumerate(graph.nodes)}
        self.channels = {name: self._innermost_channels(name) for name in graph.nodes}
        self.orders = {
            name: np.arange(node.size, dtype=np.int32).reshape(self.channels[name], -1).T.ravel()
            for name, node in graph.nodes.items()
        }

    def run(self) -> Packed:
        layers = np.zeros(len(self.index), layout.LAYER)
        port = self.graph.input
        _fill(layers[0], size=port.size, graded=port.graded, signed=port.signed)
        records: list[dict[str, int]] = []
        state = 0
        for stage in self.graph.stages():
            block_rows = self._block_rows(stage)
            for population in stage:
                first_record = len(records)
                for projection in self.graph.incoming(population.name):
                    records += self._records(projection, block_rows)
                _fill(
                    layers[self.index[population.name]],
                    first=self._own(population.name).start,
                    end=self._own(population.name).stop,
                    state=state,
                    order=self.pools.tables.add(self.orders[population.name]),
                    first_projection=first_record,
                    end_projection=len(records),
                    stage_end=self.index[stage[-1].name] + 1,
                    block_rows=block_rows,
                    pitch=_pitch(population.size),
                    **self._neurons(population),
                )
                state += round_up(population.size, WORD) * len(population.neuron.states)
        projections = np.zeros(len(records), layout.PROJECTION)
        for record, fields in zip(projections, records, strict=True):
            _fill(record, **fields)
        plan = Plan(layers, projections, *self.pools.join())
        return Packed(plan, state, self.held_size, self.orders, self.updates)

    def _own(self, name: str) -> slice:
        """This member's neurons: whole tiles, and whole pixels."""
        size, unit = self.orders[name].size, math.lcm(TILE_WIDTHS[-1], self.channels[name])
        members = self.member, self.member + 1
        return slice(*(min(round_up(-(-size * x // self.members), unit), size) for x in members))

    def _block_rows(self, stage: tuple[Any, ...]) -> int:
        """As many as fit the first-level cache, and no more than a loop takes to come round.

        Where the weights outweigh a step's sums, more rows spare reading them again.
        """
        incoming = [each for population in stage for each in self.graph.incoming(population.name)]
        loops = [x.delay for x in incoming if self.index[x.source] >= self.index[x.target]]
        widest = max(_pitch(population.size) for population in stage)
        weights = sum(x.weights.values.size for x in incoming if not isinstance(x.weights, Sparse))
        for_weights = min(weights // (_SUM_BYTES * widest), _MOST_ROWS_FOR_WEIGHTS)
        return min([max(_BLOCK_VALUES // widest, for_weights, 1), *loops])

    def _innermost_channels(self, name: str) -> int:
        """A convolution's target is kept pixel by pixel, with its channels side by side."""
        incoming = [] if name == self.graph.input.name else self.graph.incoming(name)
        kernels = (p.weights for p in incoming if isinstance(p.weights, Convolution))
        return next((kernel.output_shape[0] for kernel in kernels), 1)

    def _neurons(self, population: Neurons) -> dict[str, int]:
        update, rows = specialize(population, self.target)
        self.updates[population.name] = update
        words = 1 if update.shared else round_up(population.size, WORD) // WORD
        # The lanes past the last neuron repeat real ones. Their spikes are dropped.
        order = np.resize(self.orders[population.name], words * WORD).reshape(words, WORD)
        table = np.zeros((words, len(rows), WORD), self.pools.parameters.dtype)
        for number, row in enumerate(rows):
            table[:, number] = row[order] if row.ndim else row
        return {
            "size": population.size,
            "padded_size": round_up(population.size, WORD),
            "states": len(population.neuron.states),
            "parameters": self.pools.parameters.add(table),
            "parameter_stride": 0 if update.shared else table[0].size,
            "binary": population.binary,
            "graded": population.graded,
            "fires": population.fires,
        }

    def _records(self, projection: Projection, block_rows: int) -> list[dict[str, int]]:
        """The kernels' weights are bytes, so wider ones are delivered a byte at a time."""
        weights, port_sums = projection.weights, layout.FIRST_PORT + projection.port
        shift_up, shift_down = max(projection.exponent, 0), max(-projection.exponent, 0)
        fan_out = weights.fan_out()[self.orders[projection.source]]
        common = {
            "source": self.index[projection.source],
            "graded": self.graph.node(projection.source).graded,
            "delay": projection.delay,
            # A negative exponent floors this projection's own sum, so that must be formed apart.
            "sums": layout.SCRATCH if shift_down else port_sums,
            "port_sums": port_sums,
        }
        wiring, records = self._wiring(projection, block_rows), []
        from_port = projection.source == self.graph.input.name
        if self.integer and not fits_a_byte(weights.values):
            high = self._weights(replace(weights, values=weights.values >> 8), wiring, from_port)
            uncounted = self.pools.tables.add(np.zeros_like(fan_out))
            records.append(common | high | {"shift_up": shift_up + 8, "fan_out": uncounted})
            weights = replace(weights, values=weights.values & 255)
        last = {
            "shift_up": shift_up,
            "shift_down": shift_down,
            "fan_out": self.pools.tables.add(fan_out),
        }
        return [*records, common | self._weights(weights, wiring, from_port) | last]

    def _weights(self, weights: Weights, wiring: Wiring, from_port: bool) -> dict[str, int]:
        held = self.held_size
        # A tile's last vector may reach past the end.
        self.held_size += wiring.pitch + TILE_WIDTHS[-1] if from_port else 0
        return laid_out(weights, wiring, self.pools) | {"held": held, "pitch": wiring.pitch}

    def _wiring(self, projection: Projection, block_rows: int) -> Wiring:
        source, target = self.graph.node(projection.source), self.orders[projection.target]
        is_sparse = isinstance(source, Neurons) and source.fires
        return Wiring(
            projection.label,
            self.orders[projection.source],
            target,
            self.channels[projection.source],
            self.channels[projection.target],
            own=self._own(projection.target),
            block_rows=block_rows,
            pitch=_pitch(target.size),
            signed=source.signed or source.graded,
            steady=source.graded and not is_sparse,
        )


def _pitch(size: int) -> int:
    return TILE_WIDTHS[0] if size <= LANES else round_up(size, WORD)


def _fill(record: np.void, **fields: int) -> None:
    for name, value in fields.items():
        record[name] = value
