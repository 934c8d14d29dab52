"""Lay one projection's weights out for the kernels that will deliver them."""

import math
from dataclasses import dataclass

import numpy as np

from spikeport.graph import Convolution, Dense, Sparse, Weights
from spikeport.neuro_sim.engine import layout
from spikeport.neuro_sim.engine.layout import LANES, TILE_WIDTHS
from spikeport.neuro_sim.engine.pools import Pools
from spikeport.neuro_sim.engine.product_layout import product_fields
from spikeport.neuro_sim.engine.runs import runs_of
from spikeport.neuro_sim.engine.wiring import Wiring
from spikeport.support.errors import ModelError

_MOST_PACKED_TARGETS = 2**23
_GATHERED_FROM = 48  # output channels. With fewer, scattering each spike is as fast
_MOST_GATHERED_CHANNELS = 2**15

Fields = dict[str, int]


def fits_a_byte(values: np.ndarray) -> bool:
    offset = _weight_offset(values)
    return bool(values.min(initial=0) >= offset - 128 and values.max(initial=0) <= offset + 127)


def _weight_offset(values: np.ndarray) -> int:
    if values.max(initial=0) > 127:
        return 128
    return -127 if values.min(initial=0) < -128 else 0


def laid_out(weights: Weights, wiring: Wiring, pools: Pools) -> Fields:
    """The fields of a PROJECTION record that say where its weights are."""
    own = wiring.own
    if own.start == own.stop:
        return {
            "kind": layout.SPARSE,
            "sources": pools.tables.add(np.zeros(2 * wiring.sources.size)),
        }
    offset = _weight_offset(weights.values) if pools.integer else 0
    packer = _Layout(wiring, pools, offset)
    if isinstance(weights, Dense):
        fields = packer.dense(weights)
    elif isinstance(weights, Convolution) and weights.output_shape[0] == wiring.target_channels:
        fields = (
            packer.gathered(weights) if _gathers(weights, wiring) else packer.scattered(weights)
        )
    else:
        sparse = weights if isinstance(weights, Sparse) else Sparse.from_matrix(weights.to_matrix())
        return packer.sparse(sparse) | {"weight_offset": offset}
    products = product_fields(weights, wiring, pools, fields["kind"], offset)
    return fields | products | {"weight_offset": offset}


def _gathers(weights: Convolution, wiring: Wiring) -> bool:
    """That needs spikes listed pixel by pixel."""
    channels = weights.input_shape[0]
    by_pixel = wiring.source_channels == channels or channels == wiring.sources.size
    wide = weights.output_shape[0] >= _GATHERED_FROM and channels < _MOST_GATHERED_CHANNELS
    return by_pixel and wide and weights.groups == 1


@dataclass(frozen=True)
class _Layout:
    wiring: Wiring
    pools: Pools
    offset: int  # taken from each weight, so that 0..255 fits int8

    def dense(self, weights: Dense) -> Fields:
        return {"kind": layout.DENSE} | self._tiles(self.wiring.own_matrix(weights))

    def _tiles(self, matrix: np.ndarray) -> Fields:
        """From (outputs, inputs): tile by tile, and in a tile one row an input."""
        widest, tiles = TILE_WIDTHS[-1], []
        for first in range(0, len(matrix), widest):
            columns = matrix[first : first + widest].T
            width = next(width for width in TILE_WIDTHS if width >= columns.shape[1])
            tile = np.pad(columns, ((0, 0), (0, width - columns.shape[1]))) - self.offset
            if self.pools.integer and width > TILE_WIDTHS[0]:
                low, high = np.split(tile, 2, axis=1)
                tile = (high << 8 | low + 128).astype(np.int16, order="C").view(np.int8)
            tiles.append(tile.ravel())
        return {
            "weights": self.pools.weights.add(np.concatenate(tiles)),
            "width": first + width,
            "tile_rows": matrix.shape[1],
            "first_target": self.wiring.own.start,
        }

    def gathered(self, weights: Convolution) -> Fields:
        """Each output pixel gets its stretches: neighbouring source pixels that it reads."""
        channels, height, width = weights.input_shape
        kernel_height, kernel_width = weights.values.shape[2:]
        length = kernel_width if weights.dilation[1] == 1 else 1
        tap_row, tap_column = np.divmod(
            np.arange(0, kernel_height * kernel_width, length), kernel_width
        )
        row, column = np.divmod(self.wiring.own_pixels()[:, None], weights.output_size[1])
        row = row * weights.stride[0] - weights.padding[0] + tap_row * weights.dilation[0]
        column = column * weights.stride[1] - weights.padding[1] + tap_column * weights.dilation[1]
        inside = (row >= 0) & (row < height)
        first, end = (row * width + np.clip(x, 0, width) for x in (column, column + length))
        shift = (tap_row * kernel_width + tap_column - (row * width + column)) * channels
        stretches = np.stack([first, end, shift], axis=2) * (inside & (first < end))[..., None]
        matrix = weights.values.transpose(0, 2, 3, 1).reshape(len(weights.values), -1)
        return self._tiles(matrix) | {
            "kind": layout.GATHERED,
            "sources": self.pools.tables.add(stretches),
            "stretches": stretches.shape[1],
            "pixels": len(stretches),
            "channels": len(matrix),
            "source_pixels": height * width,
            "per_channels": math.ceil(2**layout.RECIPROCAL_BITS / channels),
        }

    def scattered(self, weights: Convolution) -> Fields:
        runs, tables = runs_of(weights, self.wiring.own), self.pools.tables
        pixels = math.prod(weights.input_shape[1:])
        starts = np.searchsorted(runs.source_pixels, np.arange(pixels + 1))
        channel, pixel = np.divmod(self.wiring.sources, pixels)
        first_output = weights.first_output_channels()[channel]
        by_source = np.stack([starts[pixel], starts[pixel + 1], channel, first_output], axis=1)
        return {
            "kind": layout.SCATTERED,
            "weights": self.pools.weights.add(runs.kernel - self.offset),
            "sources": tables.add(by_source),
            "targets": tables.add(np.stack([runs.lands, runs.patterns * LANES], axis=1)),
            "width": runs.kernel[0].size,
        }

    def sparse(self, weights: Sparse) -> Fields:
        wiring, tables = self.wiring, self.pools.tables
        if weights.synapses >= 2**31:
            raise ModelError(f"{wiring.label}: a projection holds at most 2^31 synapses.")
        values, targets, starts = weights.values, weights.targets, weights.starts
        if wiring.target_channels > 1:
            targets = np.argsort(wiring.targets).astype(np.int32)[targets]
        if wiring.own.stop - wiring.own.start < wiring.targets.size:
            kept = (targets >= wiring.own.start) & (targets < wiring.own.stop)
            before = np.zeros(kept.size + 1, np.int32)
            np.cumsum(kept, out=before[1:])
            starts = before[starts]
            del before
            values, targets = values[kept], targets[kept]
        spans = np.stack([starts[wiring.sources], starts[wiring.sources + 1]], axis=1)
        values = values - self.offset if self.offset else values
        fields = {"kind": layout.SPARSE, "sources": tables.add(spans)}
        if self.pools.integer and weights.target_count <= _MOST_PACKED_TARGETS:
            targets = targets << 8
            targets |= values.astype(np.uint8)
            if np.all(np.diff(starts) == 1):
                return {"kind": layout.WIRES, "targets": tables.add(targets[wiring.sources])}
            return fields | {"kind": layout.PACKED, "targets": tables.add(targets)}
        return fields | {"weights": self.pools.weights.add(values), "targets": tables.add(targets)}
