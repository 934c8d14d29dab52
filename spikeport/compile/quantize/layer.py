"""One layer in integers, and the rounded weights that it is put together from."""

import math
from dataclasses import dataclass, replace

import numpy as np

from spikeport.compile.quantize.grids import Grid
from spikeport.graph import IntegerNeurons, Projection


@dataclass(frozen=True)
class Rounded:
    """A projection whose weights are whole multiples of its grid's step, per integer sent.

    `origin` is its place among the float layer's projections. Parted by sign, two share one.
    """

    projection: Projection
    origin: int
    grid: Grid

    @classmethod
    def of(cls, projection: Projection, origin: int, values: np.ndarray, grid: Grid) -> "Rounded":
        weights = replace(projection.weights, values=grid.nearest(values).astype(np.int16))
        return cls(replace(projection, weights=weights), origin, grid)


@dataclass(frozen=True)
class IntegerLayer:
    """`parts` at `gain` gave `projections`. `correction` was added to the float synaptic input."""

    population: IntegerNeurons
    projections: tuple[Projection, ...]
    parts: tuple[Rounded, ...]
    correction: np.ndarray | float
    gain: float


def integer_projections(
    parts: list[Rounded], gain: float, lowest_exponent: int
) -> tuple[Projection, ...]:
    """An empty part is dropped, unless its projection has no other."""
    filled = {part.origin for part in parts if part.projection.weights.values.any()}
    kept = (p for p in parts if p.projection.weights.values.any() or p.origin not in filled)
    return tuple(_with_exponent(part, gain, lowest_exponent) for part in kept)


def _with_exponent(part: Rounded, gain: float, lowest: int) -> Projection:
    exponent = round(math.log2(part.grid.step * gain))
    weights = part.projection.weights
    if exponent < lowest:
        coarser = np.rint(weights.values * 2.0 ** (exponent - lowest))
        weights, exponent = replace(weights, values=coarser), lowest
    return replace(part.projection, weights=weights, exponent=exponent)
