"""Matrix products over lists of the inputs that are not zero, for training on the CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from spikeport.neuro_sim.engine.layout import WORD
from spikeport.neuro_sim.engine.spike_lists import append_set_bits
from spikeport.support.jit import kernel
from spikeport.support.vectors import bits, filled, load, pointer, store


@kernel
def _list_nonzero(rows: np.ndarray, starts: np.ndarray, columns: np.ndarray) -> bool:
    """False if there are more than `columns` has room for."""
    size, end = rows.shape[1], 0
    for row in range(len(rows)):
        if end + size + WORD > len(columns):
            return False
        for first in range(0, size - WORD + 1, WORD):
            word = bits(load(pointer(rows, row * size), first, WORD) != 0)
            end = append_set_bits(word, first, pointer(columns, 0), end)
        for column in range(size - size % WORD, size):
            columns[end] = column
            end += rows[row, column] != 0
        starts[row + 1] = end
    return True


@kernel
def _bag_product(
    rows: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    tiles: np.ndarray,
    by_row: np.ndarray,
    forward: bool,
) -> None:
    """by_row = rows @ weights; or backward, weights += rows.T @ by_row.

    `tiles` holds the weights WORD outputs at a time, which fit the registers and the cache.
    """
    for tile in range(len(tiles)):
        weights = pointer(tiles, tile * tiles.shape[1] * WORD)
        for row in range(len(rows)):
            own = pointer(by_row, row * by_row.shape[1] + tile * WORD)
            events, values = range(starts[row], starts[row + 1]), pointer(rows, row * rows.shape[1])
            if forward:
                total = filled(load(own, 0, WORD), 0)
                for event in events:
                    total += load(weights, columns[event] * WORD, WORD) * values[columns[event]]
                store(own, 0, total)
            else:
                gradient = load(own, 0, WORD)
                for event in events:
                    into = pointer(weights, columns[event] * WORD)
                    store(into, 0, load(into, 0, WORD) + gradient * values[columns[event]])


def _in_whole_tiles(by_output: Tensor) -> Tensor:
    missing = -by_output.shape[1] % WORD
    return torch.nn.functional.pad(by_output, (0, missing)) if missing else by_output.contiguous()


class Bags:
    """Each row's non-zero columns, if they are few enough to beat a matrix product."""

    _MOST_DENSITY = 0.25

    def __init__(self, rows: Tensor, outputs: int) -> None:
        self.rows = rows.contiguous()
        values = self.rows.numpy(force=True)
        room = (
            int(values.size * self._MOST_DENSITY * min(outputs / WORD, 1)) + values.shape[1] + WORD
        )
        self.arrays = values, np.zeros(len(values) + 1, np.int64), np.empty(room, np.int32)
        self.sparse = _list_nonzero(*self.arrays)


def weight_gradient(bags: Bags, gradient: Tensor) -> Tensor:
    if not bags.sparse:
        return gradient.T @ bags.rows.float()
    padded = _in_whole_tiles(gradient)
    tiles = torch.zeros(padded.shape[1] // WORD, bags.rows.shape[1], WORD)
    _bag_product(*bags.arrays, tiles.numpy(), padded.numpy(), False)
    return tiles.transpose(1, 2).flatten(0, 1)[: gradient.shape[1]]


class SparseProduct(torch.autograd.Function):
    """rows @ weights.T, for rows that are mostly zero."""

    @staticmethod
    def forward(context: Any, rows: Tensor, weights: Tensor) -> Tensor:
        context.bags = bags = Bags(rows, len(weights))
        context.save_for_backward(rows, weights)
        if not bags.sparse:
            return rows.float() @ weights.T
        tiles = _in_whole_tiles(weights.T).unflatten(1, (-1, WORD)).transpose(0, 1).contiguous()
        result = torch.empty(len(rows), len(tiles) * WORD)
        _bag_product(*bags.arrays, tiles.numpy(force=True), result.numpy(), True)
        return result[:, : len(weights)].contiguous()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor]:
        _, weights = context.saved_tensors
        by_rows = gradient @ weights if context.needs_input_grad[0] else None
        return by_rows, weight_gradient(context.bags, gradient)
