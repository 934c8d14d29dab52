"""Round a projection's weights so that their errors cancel on the inputs that really occur."""

import math
from dataclasses import replace

import numpy as np

from spikeport.compile.quantize.grids import Grid, on_grids
from spikeport.compile.quantize.statistics import Moments, as_blocks, from_blocks
from spikeport.graph import Weights

# Both are shares of the mean input power. They keep rare inputs from being fitted to noise.
_DAMPING = 0.03
_CAUTION = 0.1  # the halves differ most in their strongest directions, which need no damping
_MOST_DAMPING = 100
_RIDGES = (100, 10, 1, 0.1, 0.01)
_BATCH = 64
_OUTPUTS_FOR_THE_RIDGE = 256


class Nearest:
    """For when nothing is known about the inputs."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights

    def round(self, grids: list[Grid], sparsity: float = 0.0) -> np.ndarray:
        values = self.weights.values
        return on_grids(values * ~_least(np.abs(values), sparsity) if sparsity else values, grids)

    def noise(self, rounded: np.ndarray) -> float:
        return float(np.square(rounded - self.weights.values).sum())

    def lost_drive(self, rounded: np.ndarray) -> np.ndarray | float:
        return 0.0


class Feedback(Nearest):
    """First the weights are refitted, to make up for the errors of the layers before. Then each
    input's weights are rounded in turn, and the error is passed on to the inputs that are left
    (the GPTQ method).

    `centred`: a bias will take the mean error, so the weights need not.
    """

    def __init__(self, weights: Weights, halves: list[Moments], centred: bool) -> None:
        from scipy.linalg import solve_triangular

        floor = 1e-6 * max(each.square.max() for each in halves)
        self.halves = halves = [each.centred() if centred else each for each in halves]
        self.moments = Moments(*(np.mean(each, axis=0) for each in zip(*halves, strict=True)))
        power = np.einsum("gii->gi", self.moments.square)
        identity = np.eye(power.shape[1])
        unit = identity * (max(float(power.mean()), 0) + floor or 1)
        self.square = self.moments.square + max(_DAMPING, _CAUTION * _uncertainty(halves)) * unit
        self.original = as_blocks(weights, weights.values, len(power)).astype(np.float64)
        self.wanted = self.original
        if ridge := self._ridge_that_carries_over(halves, unit):
            self.wanted = self.original + _refit(self.original, self.moments, ridge * unit)
        super().__init__(replace(weights, values=from_blocks(weights, self.wanted)))

        # The busiest inputs go first, while most others are left to absorb their errors.
        self.order = np.argsort(-power, axis=1, kind="stable")
        backwards = (
            each[np.ix_(order[::-1], order[::-1])]
            for each, order in zip(self.square, self.order, strict=True)
        )
        # The upper Cholesky factor of the inverse, without forming the inverse.
        self.factor = np.array(
            [solve_triangular(np.linalg.cholesky(each)[::-1, ::-1], identity) for each in backwards]
        )

    def _ridge_that_carries_over(self, halves: list[Moments], unit: np.ndarray) -> float | None:
        """The refit must help on the half of the samples that it was not made from."""
        best, most = None, 0.0
        every = math.ceil(self.original.shape[1] / _OUTPUTS_FOR_THE_RIDGE)
        tried = np.ascontiguousarray(self.original[:, ::every])
        for ridge in _RIDGES if len(halves) == 2 and self.moments.cross.any() else ():
            gain = 0.0
            for fitted, judged in (halves, halves[::-1]):
                change = _refit(tried, fitted, ridge * unit)
                gain += np.sum(change * (2 * tried @ judged.cross - change @ judged.square))
            if gain <= most:
                break
            best, most = ridge, gain
        return best

    def round(self, grids: list[Grid], sparsity: float = 0.0) -> np.ndarray:
        columns = np.take_along_axis(self.wanted.swapaxes(1, 2), self.order[:, :, None], axis=1)
        columns = columns.astype(np.float32, order="C")
        pivots = np.einsum("gii->gi", self.factor)[:, :, None]
        passed_on = (self.factor / pivots).astype(np.float32)
        kept = ~_least(np.abs(columns) / pivots, sparsity)
        for begin in range(0, columns.shape[1], _BATCH):
            end = min(begin + _BATCH, columns.shape[1])
            errors = np.zeros_like(columns[:, begin:end])
            for column in range(begin, end):
                earlier = passed_on[:, None, begin:end, column] @ errors
                values = columns[:, column] - earlier[:, 0]
                columns[:, column] = on_grids(values * kept[:, column], grids)
                errors[:, column - begin] = values - columns[:, column]
            columns[:, end:] -= passed_on[:, begin:end, end:].swapaxes(1, 2) @ errors
        restored = np.take_along_axis(columns, np.argsort(self.order)[:, :, None], axis=1)
        return from_blocks(self.weights, restored.swapaxes(1, 2))

    def noise(self, rounded: np.ndarray) -> float:
        errors = as_blocks(self.weights, rounded, len(self.wanted)) - self.wanted
        return float((errors @ self.square * errors).sum())

    def lost_drive(self, rounded: np.ndarray) -> np.ndarray:
        """For each target, the mean input that it gets in float but not from `rounded`."""
        blocks = as_blocks(self.weights, rounded, len(self.wanted))
        by_half = [
            (self.original @ each.float_mean[..., None] - blocks @ each.mean[..., None])
            .reshape(-1, len(rounded))
            .sum(axis=0)
            for each in self.halves
        ]
        lost = np.mean(by_half, axis=0)
        # Only as far as both halves of the samples show it. The rest is chance.
        trust = max(by_half[0] @ by_half[-1], 0) / (lost @ lost or 1)
        return np.repeat(lost * trust, self.weights.shape[0] // len(rounded))


def _refit(blocks: np.ndarray, moments: Moments, ridge: np.ndarray) -> np.ndarray:
    missed = (blocks @ moments.cross).swapaxes(1, 2)
    return np.linalg.solve(moments.square + ridge, missed).swapaxes(1, 2)


def _uncertainty(halves: list[Moments]) -> float:
    """The damping that suits moments which differ so much between the halves (after Ledoit-Wolf).

    With few samples, errors that cancel on them would add up on others.
    """
    if len(halves) < 2:
        return 1.0
    first, second = (each.square for each in halves)
    chance = np.square(first - second).sum() / 4
    shared = np.sum(first * second)
    shared -= np.prod([np.einsum("gii->", x) for x in (first, second)]) / first[..., 0].size
    return float(chance / max(shared, chance / _MOST_DAMPING)) if chance else 0.0


def _least(importance: np.ndarray, share: float) -> np.ndarray:
    if not share or not importance.size:
        return np.zeros(importance.shape, bool)
    return np.asarray(importance <= np.quantile(importance, share))
