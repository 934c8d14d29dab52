"""What the input port and the layers have in common."""

import math
from dataclasses import dataclass

from spikeport.graph.arrays import Frozen, set_fields, whole_numbers
from spikeport.graph.weights import MAX_NEURONS
from spikeport.support.errors import ModelError


@dataclass(frozen=True, eq=False)
class Node(Frozen):
    """Anything that a projection can leave."""

    name: str
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise ModelError(f"A layer's name must be some text, not {self.name!r}.")
        set_fields(self, shape=whole_numbers(self.shape, f"{self.name}: its shape", 1))
        if self.size > MAX_NEURONS:
            raise ModelError(f"{self.name}: {self.size:,} neurons; the limit is {MAX_NEURONS:,}.")

    @property
    def size(self) -> int:
        return math.prod(self.shape)
