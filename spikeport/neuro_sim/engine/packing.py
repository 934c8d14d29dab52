"""Lay a Program or Network out as the kernels' tables."""

import math
import weakref
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spikeport.graph import (
    Convolution,
    Dense,
    Graph,
    Neurons,
    Program,
    Projection,
    Sparse,
    Weights,
)
from spikeport.neuro_sim.engine import layout
from spikeport.neuro_sim.engine.layout import LANES, TILE_WIDTHS, WORD, Plan
from spikeport.neuro_sim.engine.runs import runs_of
from spikeport.neuro_sim.engine.specialize import Update, specialize
from spikeport.support.errors import ModelError

_CACHE_LINE = 64
_MOST_DENSE_TARGETS = 2**23  # the kernel counts the synapses of 256 rows in 32 bits
_MOST_PACKED_TARGETS = 2**23
_BLOCK_VALUES = 6144


@dataclass(frozen=True)
class Packed:
    plan: Plan
    state_size: int
    orders: dict[str, np.ndarray]  # for each node, the user's number of each neuron
    updates: dict[str, Update]


_packed: weakref.WeakKeyDictionary[Graph, dict[Any, Packed]] = weakref.WeakKeyDictionary()


def pack(graph: Graph, member: int, members: int) -> Packed:
    """With the weights of only those neurons that one member of a team updates."""
    known = _packed.setdefault(graph, {})
    if (member, members) not in known:
        known[member, members] = _Packer(graph, member, members).run()
    return known[member, members]


def round_up(size: Any, multiple: int) -> Any:
    return -(-size // multiple) * multiple


def aligned_zeros(size: int, dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    raw = np.zeros(size * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + raw.size - _CACHE_LINE].view(dtype)


class _Pool:
    """Arrays that will lie end to end in one."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.parts: dict[int, np.ndarray] = {}
        self.size = 0

    def add(self, part: np.ndarray) -> int:
        offset = self.size
        self.parts[offset] = part
        self.size += round_up(max(part.size, 1), _CACHE_LINE)
        return offset

    def join(self) -> np.ndarray:
        pool = aligned_zeros(self.size, self.dtype)
        for offset, part in self.parts.items():
            pool[offset : offset + part.size].reshape(part.shape)[...] = part
        return pool


class _Packer:
    def __init__(self, graph: Graph, member: int, members: int) -> None:
        self.graph, self.member, self.members = graph, member, members
        self.integer = isinstance(graph, Program)
        self.target = graph.target if isinstance(graph, Program) else None
        self.updates: dict[str, Update] = {}
        self.weights = _Pool(np.int8 if self.integer else np.float32)
        self.parameters = _Pool(np.int32 if self.integer else np.float32)
        self.tables = _Pool(np.int32)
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
                    records += self._records(projection)
                _fill(
                    layers[self.index[population.name]],
                    first=self._own(population.name).start,
                    end=self._own(population.name).stop,
                    state=state,
                    order=self.tables.add(self.orders[population.name]),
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
        pools = self.weights.join(), self.tables.join(), self.parameters.join()
        return Packed(Plan(layers, projections, *pools), state, self.orders, self.updates)

    def _own(self, name: str) -> slice:
        """This member's neurons: whole tiles, and whole pixels."""
        size, unit = self.orders[name].size, math.lcm(TILE_WIDTHS[-1], self.channels[name])
        members = self.member, self.member + 1
        return slice(*(min(round_up(-(-size * x // self.members), unit), size) for x in members))

    def _block_rows(self, stage: tuple[Any, ...]) -> int:
        """As many as fit the first-level cache, and no more than a loop takes to come round."""
        loops = [
            projection.delay
            for population in stage
            for projection in self.graph.incoming(population.name)
            if self.index[projection.source] >= self.index[projection.target]
        ]
        widest = max(_pitch(population.size) for population in stage)
        return min([max(_BLOCK_VALUES // widest, 1), *loops])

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
        table = np.zeros((words, len(rows), WORD), self.parameters.dtype)
        for number, row in enumerate(rows):
            table[:, number] = row[order] if row.ndim else row
        return {
            "size": population.size,
            "padded_size": round_up(population.size, WORD),
            "states": len(population.neuron.states),
            "parameters": self.parameters.add(table),
            "parameter_stride": 0 if update.shared else table[0].size,
            "binary": population.binary,
            "graded": population.graded,
            "fires": population.fires,
        }

    def _records(self, projection: Projection) -> list[dict[str, int]]:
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
        records = []
        if self.integer and not _fits_a_byte(weights.values):
            high = self._synapses(projection, replace(weights, values=weights.values >> 8))
            uncounted = self.tables.add(np.zeros_like(fan_out))
            records.append(common | high | {"shift_up": shift_up + 8, "fan_out": uncounted})
            weights = replace(weights, values=weights.values & 255)
        last = {"shift_up": shift_up, "shift_down": shift_down, "fan_out": self.tables.add(fan_out)}
        return [*records, common | self._synapses(projection, weights) | last]

    def _synapses(self, projection: Projection, weights: Weights) -> dict[str, int]:
        sources, targets = self.orders[projection.source], self.orders[projection.target]
        offset = _weight_offset(weights.values) if self.integer else 0
        own = self._own(projection.target)
        if own.start == own.stop:
            fields = {"kind": layout.SPARSE, "sources": self.tables.add(np.zeros(2 * sources.size))}
        elif isinstance(weights, Dense) and targets.size < _MOST_DENSE_TARGETS:
            fields = self._dense(weights, sources, targets[own], offset)
            fields["first_target"] = own.start
        elif isinstance(weights, Sparse):
            fields = self._sparse(weights, projection, offset)
        elif (
            isinstance(weights, Convolution)
            and weights.output_shape[0] == self.channels[projection.target]
        ):
            fields = self._convolution(weights, sources, own, offset)
        else:
            fields = self._sparse(Sparse.from_matrix(weights.to_matrix()), projection, offset)
        return fields | {"weight_offset": offset}

    def _dense(
        self, weights: Dense, sources: np.ndarray, targets: np.ndarray, offset: int
    ) -> dict[str, int]:
        widest = TILE_WIDTHS[-1]
        tiles = []
        for first in range(0, targets.size, widest):
            columns = weights.values[targets[first : first + widest]].T[sources]
            width = next(width for width in TILE_WIDTHS if width >= columns.shape[1])
            tile = np.pad(columns, ((0, 0), (0, width - columns.shape[1]))) - offset
            if self.integer and width > TILE_WIDTHS[0]:
                low, high = np.split(tile, 2, axis=1)
                tile = (high << 8 | low + 128).astype(np.int16, order="C").view(np.int8)
            tiles.append(tile.ravel())
        return {
            "kind": layout.DENSE,
            "weights": self.weights.add(np.concatenate(tiles)),
            "width": first + width,
        }

    def _sparse(self, weights: Sparse, projection: Projection, offset: int) -> dict[str, int]:
        if weights.synapses >= 2**31:
            raise ModelError(f"{projection.label}: a projection holds at most 2^31 synapses.")
        sources = self.orders[projection.source]
        values, targets, starts = weights.values, weights.targets, weights.starts
        if self.channels[projection.target] > 1:
            targets = np.argsort(self.orders[projection.target]).astype(np.int32)[targets]
        if self.members > 1:
            own = self._own(projection.target)
            kept = (targets >= own.start) & (targets < own.stop)
            before = np.zeros(kept.size + 1, np.int32)
            np.cumsum(kept, out=before[1:])
            starts = before[starts]
            del before
            values, targets = values[kept], targets[kept]
        spans = np.stack([starts[sources], starts[sources + 1]], axis=1)
        values = values - offset if offset else values
        fields = {"kind": layout.SPARSE, "sources": self.tables.add(spans)}
        if self.integer and weights.target_count <= _MOST_PACKED_TARGETS:
            targets = targets << 8
            targets |= values.astype(np.uint8)
            return fields | {"kind": layout.PACKED, "targets": self.tables.add(targets)}
        return fields | {"weights": self.weights.add(values), "targets": self.tables.add(targets)}

    def _convolution(
        self, weights: Convolution, sources: np.ndarray, own: slice, offset: int
    ) -> dict[str, int]:
        runs = runs_of(weights, own)
        pixels = math.prod(weights.input_shape[1:])
        starts = np.searchsorted(runs.source_pixels, np.arange(pixels + 1))
        channel, pixel = np.divmod(sources, pixels)
        first_output = weights.first_output_channels()[channel]
        return {
            "kind": layout.CONVOLUTION,
            "weights": self.weights.add(runs.kernel - offset),
            "sources": self.tables.add(
                np.stack([starts[pixel], starts[pixel + 1], channel, first_output], axis=1)
            ),
            "targets": self.tables.add(np.stack([runs.lands, runs.patterns * LANES], axis=1)),
            "width": runs.kernel[0].size,
        }


def _pitch(size: int) -> int:
    return TILE_WIDTHS[0] if size <= LANES else round_up(size, WORD)


def _fill(record: np.void, **fields: int) -> None:
    for name, value in fields.items():
        record[name] = value


def _fits_a_byte(values: np.ndarray) -> bool:
    offset = _weight_offset(values)
    return bool(values.min(initial=0) >= offset - 128 and values.max(initial=0) <= offset + 127)


def _weight_offset(values: np.ndarray) -> int:
    if values.max(initial=0) > 127:
        return 128
    return -127 if values.min(initial=0) < -128 else 0
