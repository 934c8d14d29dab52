"""The input port: what it carries, and how a sample is presented to it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from spikeport.graph.arrays import set_fields, whole_numbers
from spikeport.graph.node import Node
from spikeport.support.errors import ModelError


@dataclass(frozen=True, eq=False)
class Input(Node):
    """The input port. It carries whole spike counts or, if `graded`, real values.

    A Program receives a graded value x as the integer round(x * scale). With `categories`, the
    port is one-hot blocks of those sizes, and also takes an index for each block. `signed` counts
    may be negative.

    With `steps`, the model is defined for that number of steps only. If it is `held`, a sample is
    one frame, which arrives at each of them.
    """

    graded: bool = False
    scale: float = 1.0
    categories: tuple[int, ...] = ()
    signed: bool = False
    steps: int | None = None
    held: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        set_fields(self, graded=bool(self.graded), scale=float(self.scale))
        if not 0 < self.scale < math.inf or (self.scale != 1 and not self.graded):
            raise ModelError(f"{self.name}: its scale must be positive, and 1 for spikes.")
        set_fields(self, categories=whole_numbers(self.categories, f"{self.name}: categories", 1))
        if self.categories and self.shape != (sum(self.categories),):
            raise ModelError(f"{self.name}: its categories do not add up to its shape.")
        set_fields(self, signed=bool(self.signed and not self.graded), held=bool(self.held))
        if self.steps is not None or self.held:
            set_fields(self, steps=whole_numbers([self.steps or 0], f"{self.name}: steps", 1)[0])

    def graded_up_to(self, peak: float) -> Input:
        """This port for real values: `peak` takes 8 bits, which leaves 7 bits of headroom."""
        return replace(self, graded=True, scale=2.0 ** math.floor(math.log2(255 / (peak or 1))))
