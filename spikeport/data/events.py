"""Input as a list of events, which never becomes a dense array."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from spikeport.graph import MAX_COUNT
from spikeport.support.errors import DataError

_MOST_STEPS_FOUND = 10**7


@dataclass(frozen=True, eq=False)
class Events:
    """A sparse array shaped (samples, steps, *shape). Build one with the class methods.

    `places` are sorted positions in the flattened array, and `counts` the spikes at each.
    """

    shape: tuple[int, ...]
    places: np.ndarray
    counts: np.ndarray

    def __post_init__(self) -> None:
        places, counts = self.places, self.counts
        if not (
            (places.dtype, counts.dtype, places.shape) == (np.int64, np.int32, counts.shape)
            and places.ndim == 1
            and len(self.shape) > 2
            and min(self.shape) >= 0
            and math.prod(self.shape) < 2**62
            and np.all(places[1:] > places[:-1])
            and 0 <= places.min(initial=0) <= places.max(initial=0) < math.prod(self.shape)
            and 0 < counts.min(initial=1) <= counts.max(initial=1) <= MAX_COUNT
        ):
            raise DataError(
                f"Events must lie in order within their shape, at most {MAX_COUNT} at a place."
            )

    @classmethod
    def from_indices(cls, shape: tuple[int, ...], *indices: Any) -> Events:
        """From one array of indices for each axis: sample, step, and so on. Repeats add up."""
        arrays = [np.asarray(each) for each in indices]
        if len(arrays) != len(shape) or len(shape) < 3 or len({each.shape for each in arrays}) > 1:
            raise DataError(f"Events of shape {shape} need equally many indices for each axis.")
        for axis, (values, size) in enumerate(zip(arrays, shape, strict=True)):
            outside = ~((values >= 0) & (values < size))
            if outside.any() or (values.dtype.kind == "f" and np.any(values % 1)):
                value = values[outside][0] if outside.any() else "a fraction"
                raise DataError(f"An event has {value} on axis {axis}, and the shape is {shape}.")
        flat = np.ravel_multi_index([each.astype(np.int64) for each in arrays], shape)
        places, counts = np.unique(flat, return_counts=True)
        return cls(tuple(map(int, shape)), places, counts.astype(np.int32))

    @classmethod
    def from_recordings(
        cls, recordings: Iterable[Any], shape: tuple[int, ...], dt: float, steps: int | None = None
    ) -> Events:
        """Bin structured arrays as tonic gives them: t in microseconds, x, and perhaps y and p.

        `shape` is (channels,), (y, x) or (polarity, y, x). Step 0 begins at t = 0, and a step lasts
        `dt` seconds. `steps` cuts or pads each recording; the default fits the longest.
        """
        fields = {1: "x", 2: "yx", 3: "pyx"}.get(len(shape))
        listed = (
            [recordings]
            if isinstance(recordings, np.ndarray) and recordings.dtype.names
            else list(recordings)
        )
        if not fields or not listed or not 0 < dt < math.inf:
            raise DataError(
                "Binning needs a recording, a shape of 1 to 3 axes and a positive step."
            )
        for recording in listed:
            names = getattr(getattr(recording, "dtype", None), "names", None) or ()
            if not {"t", *fields} <= set(names) or (
                "y" in names and "y" not in fields and recording["y"].any()
            ):
                raise DataError(
                    f"For a shape of {shape}, events need the fields t, {', '.join(fields)}, "
                    f"not {names}."
                )
        samples = np.repeat(np.arange(len(listed)), list(map(len, listed)))
        times, *place = (np.concatenate([each[field] for each in listed]) for field in "t" + fields)
        if not np.all((times >= 0) & np.isfinite(times)):
            raise DataError("Event times must be finite, and not negative.")
        bins = np.floor(times.astype(np.float64) / round(dt * 1e6, 6))
        if steps is None:
            steps = int(bins.max(initial=0)) + 1
            if steps > _MOST_STEPS_FOUND:
                raise DataError(
                    f"The events span {steps:,} steps. If times are absolute, subtract each "
                    "recording's start; if they really do, give the number of steps."
                )
        kept = bins < steps
        return cls.from_indices(
            (len(listed), steps, *shape), *(each[kept] for each in (samples, bins, *place))
        )

    @classmethod
    def joined(cls, parts: list[Events]) -> Events:
        """The samples of each in turn."""
        shape, firsts = parts[0].shape[1:], np.cumsum([0, *map(len, parts)])
        places = [
            each.places + first * math.prod(shape)
            for each, first in zip(parts, firsts, strict=False)
        ]
        return cls(
            (int(firsts[-1]), *shape),
            np.concatenate(places),
            np.concatenate([each.counts for each in parts]),
        )

    def indices(self) -> tuple[np.ndarray, ...]:
        """For each axis, the index of each place: sample, step, and so on."""
        return np.unravel_index(self.places, self.shape)

    def totals(self, window: range | None = None, weights: np.ndarray | None = None) -> np.ndarray:
        """Spikes summed over the steps of `window`, each with its weight, as (samples, *shape)."""
        size = math.prod(self.shape[2:])
        rows, neurons = np.divmod(self.places, size)
        samples, steps = np.divmod(rows, self.shape[1])
        counts = self.counts if weights is None else self.counts * weights[steps]
        if window is not None:
            counts = counts * ((steps >= window.start) & (steps < window.stop))
        sums = np.bincount(samples * size + neurons, counts, len(self) * size)
        return (sums.astype(np.int64) if weights is None else sums).reshape(-1, *self.shape[2:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, samples: slice | np.ndarray) -> Events:
        """Some of the samples."""
        chosen = np.arange(len(self))[samples]
        size = math.prod(self.shape[1:])
        spans = np.searchsorted(self.places, [chosen * size, (chosen + 1) * size]).T
        kept = np.concatenate([np.arange(0), *(np.arange(*span) for span in spans)])
        moved = np.repeat((np.arange(chosen.size) - chosen) * size, np.diff(spans).ravel())
        return Events((chosen.size, *self.shape[1:]), self.places[kept] + moved, self.counts[kept])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        dense = np.zeros(self.shape, dtype or np.min_scalar_type(self.counts.max(initial=0)))
        dense.ravel()[self.places] = self.counts
        return dense
