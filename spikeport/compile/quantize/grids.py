"""Which values a layer's weights may take.

A layer has one free scale. Each projection adds a power of two, so the steps of a layer's grids
are powers of two apart.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from spikeport.graph.program import has_both_signs

# "signs" parts the weights where a few huge ones of one sign would swallow the other's range.
Layout = Literal["single", "signs", "tiers"]

_LARGEST_WEIGHT = 2**15 - 1
_SAMPLE = 4096
_LOPSIDED = 2.5  # one sign reaches this many times as far as the other
_TIERS = 5
_MOST_OCTAVES = 5  # between a layer's grids; the rest of the exponents' span is for tiers


@dataclass(frozen=True)
class Grid:
    """The multiples `least` to `most` of `step`. `exact`: the weights lie on it already.

    It takes the weights whose size in steps is within `band`, and leaves the rest to other grids.
    """

    step: float
    least: int
    most: int
    exact: bool = False
    used: bool = True
    band: tuple[float, float] | None = None

    def times(self, factor: float) -> "Grid":
        return replace(self, step=self.step * factor, exact=self.exact and factor == 1)

    def nearest(self, weights: np.ndarray) -> np.ndarray:
        steps = weights / self.step
        if self.band:
            steps = steps * ((self.band[0] <= np.abs(steps)) & (np.abs(steps) < self.band[1]))
        return np.minimum(np.maximum(np.rint(steps), self.least), self.most)


def on_grids(weights: np.ndarray, grids: list[Grid]) -> np.ndarray:
    first, *others = (grid.nearest(weights) * grid.step for grid in grids)
    return sum(others, first)


def grids_for(weights: np.ndarray, bits: int, clip: float, layout: Layout) -> list[Grid]:
    """One grid, or one for each sign. Each synapse lies on just one of them."""
    whole = _grid_for(weights, bits, clip)
    if whole.exact or layout == "single" or not has_both_signs(weights):
        return [whole]
    shorter, longer = sorted([weights.max(), -weights.min()])
    if layout != "tiers" and longer < _LOPSIDED * shorter:
        return [whole]
    return [_grid_for(keep(weights, 0), bits, clip) for keep in (np.maximum, np.minimum)]


def in_tiers(grid: Grid, finest: float = 0.0) -> list[Grid]:
    """Smaller weights go to finer grids, each an exponent lower, down to a step of `finest`."""
    if grid.exact:
        return [grid]
    edge = max(grid.most, -grid.least) + 0.5
    last = sum(grid.step / 2**tier >= finest for tier in range(1, _TIERS))
    return [
        replace(
            grid,
            step=grid.step / 2**tier,
            band=(edge / 2 * (tier < last), edge if tier else math.inf),
        )
        for tier in range(last + 1)
    ]


def _grid_for(weights: np.ndarray, bits: int, clip: float) -> Grid:
    """The finest grid over the share `clip` of the range, or one that holds the weights exactly."""
    low, high = float(weights.min(initial=0)), float(weights.max(initial=0))
    if has_both_signs(weights):
        least, most = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    else:
        least, most = (1 - 2**bits, 0) if low < 0 else (0, 2**bits - 1)
    least, most = max(least, -_LARGEST_WEIGHT), min(most, _LARGEST_WEIGHT)
    step = max(low / (least or -1), high / (most or 1))
    if step == 0:
        return Grid(0.0, least, most, exact=True, used=False)
    spacing = _spacing(weights)
    if spacing and spacing >= step * (1 - 1e-6):
        return Grid(spacing / 2 ** math.floor(math.log2(spacing / step) + 1e-5), least, most, True)
    return Grid(step * clip, least, most)


def _spacing(weights: np.ndarray) -> float | None:
    """The step of weights that were set by hand or trained on a grid. It keeps their ties."""
    if np.unique(weights.ravel()[:_SAMPLE]).size > 256:
        return None
    sizes = np.unique(np.abs(np.append(np.unique(weights), 0))).astype(np.float64)
    multiples = np.rint(sizes / np.diff(sizes).min())
    spacing = float(sizes[-1] / multiples[-1])
    return spacing if np.allclose(sizes, multiples * spacing, rtol=1e-6, atol=0) else None


def align(grids: list[list[Grid]], weights: list[np.ndarray]) -> list[list[Grid]]:
    """Coarsen each projection's grids as little as possible, to steps powers of two apart."""
    steps = [grid.step for each in grids for grid in each if grid.used] or [1.0]
    finest = max(steps) / 2**_MOST_OCTAVES
    counts = [
        np.count_nonzero(values > 0 if not grid.least else values < 0 if not grid.most else values)
        for each, values in zip(grids, weights, strict=True)
        for grid in each
    ]

    def on(anchor: float, grid: Grid) -> Grid:
        octaves = math.log2(max(grid.step or anchor, finest * (not grid.exact)) / anchor)
        still_exact = grid.exact and abs(octaves - round(octaves)) < 1e-5
        return replace(grid, step=anchor * 2.0 ** math.ceil(octaves - 1e-5), exact=still_exact)

    def noise(anchor: float) -> float:
        aligned = zip((on(anchor, grid) for each in grids for grid in each), counts, strict=True)
        return sum(count * grid.step**2 for grid, count in aligned if not grid.exact)

    best = min(steps, key=noise)
    return [[on(best, grid) for grid in each] for each in grids]
