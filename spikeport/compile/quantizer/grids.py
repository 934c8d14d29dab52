"""Which values a layer's weights may take.

A layer has one free scale. Each projection adds a power of two, so the steps of a layer's grids
are powers of two apart.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from spikeport.graph.program import has_both_signs

_SAMPLE = 4096


@dataclass(frozen=True)
class Grid:
    """The multiples `least` to `most` of `step`. `exact`: the weights lie on it already."""

    step: float
    least: int
    most: int
    exact: bool = False

    def nearest(self, weights: np.ndarray) -> np.ndarray:
        return np.clip(np.rint(weights / self.step), self.least, self.most)


def grid_for(weights: np.ndarray, bits: int) -> Grid:
    """The finest grid that clips nothing, or one that holds the weights exactly."""
    low, high = float(weights.min(initial=0)), float(weights.max(initial=0))
    if has_both_signs(weights):
        least, most = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    else:
        least, most = (1 - 2**bits, 0) if low < 0 else (0, 2**bits - 1)
    step = max(low / (least or -1), high / (most or 1))
    if step == 0:
        return Grid(0.0, least, most, exact=True)
    spacing = _spacing(weights)
    if spacing and spacing >= step * (1 - 1e-6):
        return Grid(spacing / 2 ** math.floor(math.log2(spacing / step) + 1e-5), least, most, True)
    return Grid(step, least, most)


def _spacing(weights: np.ndarray) -> float | None:
    """The step of weights that were set by hand or trained on a grid. Keeping it keeps their ties."""
    if np.unique(weights.ravel()[:_SAMPLE]).size > 256:
        return None
    sizes = np.unique(np.abs(np.append(np.unique(weights), 0))).astype(np.float64)
    multiples = np.rint(sizes / np.diff(sizes).min())
    spacing = float(sizes[-1] / multiples[-1])
    return spacing if np.allclose(sizes, multiples * spacing, rtol=1e-6, atol=0) else None


def align(grids: list[Grid], importance: list[float]) -> list[Grid]:
    """Coarsen the grids as little as possible, until their steps are powers of two apart."""

    def on(anchor: float) -> list[Grid]:
        aligned = []
        for grid in grids:
            octaves = math.log2((grid.step or anchor) / anchor)
            step = anchor * 2.0 ** math.ceil(octaves - 1e-5)
            still_exact = grid.exact and abs(octaves - round(octaves)) < 1e-5
            aligned.append(replace(grid, step=step, exact=still_exact))
        return aligned

    def noise(aligned: list[Grid]) -> float:
        pairs = zip(aligned, importance, strict=True)
        return sum(weight * grid.step**2 for grid, weight in pairs if not grid.exact)

    return min((on(anchor) for anchor in [g.step for g in grids if g.step] or [1.0]), key=noise)
