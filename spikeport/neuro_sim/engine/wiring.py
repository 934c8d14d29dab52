"""How the two ends of a projection lie in the engine."""

from dataclasses import dataclass

import numpy as np

from spikeport.graph import Dense


@dataclass(frozen=True)
class Wiring:
    """`sources` and `targets` give the user's number of each neuron, in the engine's order.

    An image is kept pixel by pixel, with its channels side by side. `own` are this thread's
    targets. They take `block_rows` steps at a time, whose sums lie `pitch` apart.
    """

    label: str
    sources: np.ndarray
    targets: np.ndarray
    source_channels: int
    target_channels: int
    own: slice
    block_rows: int
    pitch: int
    signed: bool  # the source may send negative values
    steady: bool  # the source sends real values, of which few are zero

    def own_pixels(self) -> np.ndarray:
        return np.arange(
            self.own.start // self.target_channels, self.own.stop // self.target_channels
        )

    def own_matrix(self, weights: Dense) -> np.ndarray:
        in_order = self.target_channels == 1
        matrix = weights.values[self.own if in_order else self.targets[self.own]]
        return np.asarray(matrix if self.source_channels == 1 else matrix[:, self.sources])
