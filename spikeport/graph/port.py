"""The input port: what it carries, and how a sample is presented to it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from spikeport.graph import encoding
from spikeport.graph.arrays import frozen, set_fields, whole_numbers
from spikeport.graph.node import Node
from spikeport.neurons.definition import MAX_COUNT
from spikeport.support.errors import ModelError

_PLAIN_PEAK = 255


@dataclass(frozen=True, eq=False)
class Input(Node):
    """The input port. It carries whole spike counts or, if `graded`, real values.

    A Program receives a graded value x as the integer round((x - offset) * scale). Values are
    expected from `low` to `high`. Each of these four is one number, or an array that broadcasts
    to `shape`. If the port `clips`, a value outside that range is sent as its nearer end.

    With `categories`, the port is one-hot blocks of those sizes, and also takes an index for each
    block. `signed` counts may be negative.

    With `steps`, the model is defined for that number of steps only. If it is `held`, a sample is
    one frame, which arrives at each of them.
    """

    largest_integer: ClassVar[int] = MAX_COUNT  # that a graded value may become

    graded: bool = False
    scale: Any = 1.0
    categories: tuple[int, ...] = ()
    signed: bool = False
    steps: int | None = None
    held: bool = False
    offset: Any = 0.0
    low: Any = None
    high: Any = None
    clips: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        set_fields(self, graded=bool(self.graded))
        if not self.graded:
            set_fields(self, offset=0.0, low=None, high=None)
        has_range = self.low is not None or self.high is not None
        set_fields(self, clips=bool(self.clips and has_range))
        for name in ("scale", "offset", *(("low", "high") if has_range else ())):
            set_fields(self, **{name: self._by_channel(name)})
        if np.any(self.scale <= 0) or (np.any(self.scale != 1) and not self.graded):
            raise ModelError(f"{self.name}: its scale must be positive, and 1 for spikes.")
        set_fields(self, categories=whole_numbers(self.categories, f"{self.name}: categories", 1))
        if self.categories and self.shape != (sum(self.categories),):
            raise ModelError(f"{self.name}: its categories do not add up to its shape.")
        set_fields(self, signed=bool(self.signed and not self.graded), held=bool(self.held))
        if self.steps is not None or self.held:
            set_fields(self, steps=whole_numbers([self.steps or 0], f"{self.name}: steps", 1)[0])

    def _by_channel(self, name: str) -> float | np.ndarray:
        """The field `name`, with length one along the axes on which it does not vary."""
        values = np.asarray(getattr(self, name), np.float64)
        lengths = zip(values.shape[::-1], self.shape[::-1], strict=False)
        fits = values.ndim <= len(self.shape) and all(own in (1, full) for own, full in lengths)
        if not (fits and np.isfinite(values).all()):
            raise ModelError(f"{self.name}: its {name} must be finite, and fit {self.shape}.")
        for axis in range(values.ndim):
            if np.all(values == (first := values.take([0], axis))):
                values = first
        return values.item() if values.size == 1 else frozen(values)

    @property
    def presentation(self) -> str:
        """In words."""
        kind = "real values" if self.graded else "signed spikes" if self.signed else "spikes"
        if self.held:
            return f"{kind}, one frame held for {self.steps:,} steps"
        return f"{kind}, for {f'exactly {self.steps:,}' if self.steps else 'any number of'} steps"

    @property
    def expected_range(self) -> tuple[np.ndarray, np.ndarray]:
        """Each graded input's lowest and highest value. If none are known, what 8 bits hold."""
        if self.low is None:
            low, high = (
                encoding.decode(self, np.full(self.size, x * _PLAIN_PEAK)) for x in (-1, 1)
            )
        else:
            low, high = (np.broadcast_to(x, self.shape).ravel() for x in (self.low, self.high))
        return low, high

    @property
    def peak(self) -> float:
        """The size of the largest integer that the port is expected to send."""
        if not self.graded:
            return 1.0
        return float(np.abs(encoding.encode(self, np.array(self.expected_range))).max())

    def graded_up_to(self, peak: float) -> Input:
        """This port for real values of sizes up to `peak`. `quantize` refines the scale."""
        peak = peak or 1
        scale = 2.0 ** math.floor(math.log2(_PLAIN_PEAK / peak))
        return replace(self, graded=True, scale=scale, offset=0.0, low=-peak, high=peak)
