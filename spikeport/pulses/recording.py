"""Pulses as a receiver recorded them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from spikeport.support.errors import DataError


@dataclass(frozen=True, eq=False)
class PulseRecording:
    """Pulses sorted by train and time. Train t lies from `starts[t]` to `starts[t + 1]`.

    `arrivals` are microseconds after `origin_us`, so that absolute times keep their precision.
    Without `names`, all is one stream.
    """

    arrivals: np.ndarray
    widths: np.ndarray
    starts: np.ndarray
    names: list[str] | None = None
    labels: list[str] | None = None
    origin_us: int = 0

    @classmethod
    def of(
        cls, arrivals: Any, widths: Any, trains: Any = None, labels: Any = None, origin_us: int = 0
    ) -> "PulseRecording":
        """From one value a pulse, in microseconds and in any order.

        Trains keep the order in which they first appear. Labels count if each train has just one.
        """
        arrivals, widths = np.asarray(arrivals), np.asarray(widths, float)
        if arrivals.ndim != 1 or any(
            x is not None and np.shape(x) != arrivals.shape for x in (widths, trains, labels)
        ):
            raise DataError(
                "Arrival times, widths and any trains and labels must be equally long lists."
            )
        if arrivals.dtype.kind in "iu" and arrivals.size:
            origin_us, arrivals = origin_us + int(arrivals.min()), arrivals - arrivals.min()
        arrivals = arrivals.astype(float)
        if (bad := ~((np.abs(arrivals) < 1e30) & np.isfinite(widths) & (widths >= 0))).any():
            raise DataError(
                f"Pulse {bad.argmax() + 1} has a time or width that is missing, "
                "infinite or negative."
            )
        names, train = (
            _numbered(trains) if trains is not None else (None, np.zeros(len(arrivals), int))
        )
        order = np.lexsort((arrivals, train))
        starts = np.searchsorted(train[order], np.arange(train.max(initial=-1) + 2))
        own = None
        if labels is not None:
            texts, label = _numbered(labels)
            firsts = label[order[starts[:-1]]]
            own = [texts[each] for each in firsts] if np.array_equal(firsts[train], label) else None
        return cls(arrivals[order], widths[order], starts, names, own, origin_us)

    def padded(
        self, firsts: np.ndarray, counts: np.ndarray, length: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Arrival times and widths of runs of pulses, as (runs, length) with NaN after each end."""
        places = np.minimum(firsts[:, None] + np.arange(length), len(self.arrivals) - 1)
        return np.where(
            np.arange(length) < counts[:, None], self.arrivals[places], np.nan
        ), self.widths[places]


def _numbered(values: Any) -> tuple[list[str], np.ndarray]:
    numbers: dict[Any, int] = {}
    listed = values.tolist() if isinstance(values, np.ndarray) else values
    numbered = np.array([numbers.setdefault(each, len(numbers)) for each in listed], int)
    return list(map(str, numbers)), numbered
