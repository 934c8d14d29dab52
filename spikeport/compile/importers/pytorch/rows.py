"""Which step and sample each element of a shadow belongs to, and the axes that run over those."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

SAMPLE_AT, STEP_AT, CALL_AT = 24, 26, 42
LAST_SAMPLE = 3  # later samples share this number: it only has to show which axis is the batch
MAX_STEPS = 1 << (CALL_AT - STEP_AT)
MAX_FEATURES = 1 << SAMPLE_AT


def stamp(steps: Tensor, samples: Tensor) -> Tensor:
    """The part of a shadow that says when, and for which sample."""
    return steps << STEP_AT | samples.clamp(max=LAST_SAMPLE) << SAMPLE_AT


def step_of(shadow: Tensor) -> Tensor:
    return shadow >> STEP_AT & (MAX_STEPS - 1)


def sample_of(shadow: Tensor) -> Tensor:
    return shadow >> SAMPLE_AT & LAST_SAMPLE


@dataclass(frozen=True)
class Rows:
    """The axes of a tensor that run over samples and time, and the row that stands for all."""

    axes: tuple[int, ...]
    stamps: Tensor  # size one along the other axes
    index: tuple[int | slice, ...]  # sample 0 at its latest step

    @cached_property
    def step(self) -> int:
        return int(step_of(self.stamps).max())

    @cached_property
    def time_axes(self) -> tuple[int, ...]:
        return self._along_which(step_of(self.stamps))

    @cached_property
    def sample_axes(self) -> tuple[int, ...]:
        return self._along_which(sample_of(self.stamps))

    @property
    def is_time_first(self) -> bool:
        if not (self.sample_axes and self.time_axes):
            return False
        if self.sample_axes != self.time_axes:
            return self.time_axes < self.sample_axes
        first, second = step_of(self.stamps).flatten()[:2]  # both share one axis
        return bool(first == second)

    def on_time(self, steps: int) -> Rows:
        """Steps that were shifted later, behind constants, with the step at which each stands."""
        if len(self.time_axes) != 1 or self.time_axes == self.sample_axes or not self.sample_axes:
            return self
        (axis,) = self.time_axes
        if self.stamps.shape[axis] != steps or self.step == steps - 1:
            return self
        sizes = [steps if each == axis else 1 for each in range(self.stamps.ndim)]
        places = torch.arange(steps).reshape(sizes)
        if (step_of(self.stamps) != (places + self.step - steps + 1).clamp(min=0)).any():
            return self
        return Rows.along(self.axes, stamp(places, sample_of(self.stamps).amax(axis, keepdim=True)))

    def _along_which(self, numbers: Tensor) -> tuple[int, ...]:
        # Rows that were filled with a constant have no stamp, so look only along the chosen row.
        lines = {
            axis: numbers[(*self.index[:axis], slice(None), *self.index[axis + 1 :])]
            for axis in self.axes
        }
        return tuple(axis for axis, line in lines.items() if line.min() != line.max())

    @classmethod
    def along(cls, axes: tuple[int, ...], stamps: Tensor) -> Rows:
        rank = step_of(stamps) * (LAST_SAMPLE + 1) - sample_of(stamps)
        best = np.unravel_index(int(rank.argmax()), stamps.shape)
        index = (int(at) if axis in axes else slice(None) for axis, at in enumerate(best))
        return cls(axes, stamps, tuple(index))

    @classmethod
    @lru_cache(64)
    def at(cls, step: int, axis: int, samples: int, rank: int) -> Rows:
        """Those of one step, with the samples on that axis."""
        sizes = [samples if each == axis else 1 for each in range(rank)]
        return cls.along((axis,), stamp(torch.tensor(step), torch.arange(samples)).reshape(sizes))
