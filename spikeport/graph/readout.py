"""How the output layer's steps become the model's answer."""

from __future__ import annotations

import operator
import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from spikeport.graph.arrays import Frozen, frozen, set_fields
from spikeport.graph.scoring import ACTIVATIONS, REDUCTIONS, scores_of
from spikeport.support.errors import DataError, ModelError, SpikeportError, check_choice

_NAMED: dict[str, dict[str, Any]] = {
    **{name: {"over_time": name} for name in REDUCTIONS},
    "last": {"start": -1},
    "softmax": {"each_step": "softmax"},
}
_RANKS = {"weights": [1], "matrix": [2], "gain": [0, 1], "offset": [0, 1]}
_WITH_WINDOW = re.compile(r"(\w+)(?:\[(-?\d*):(-?\d*)\])?")


@dataclass(frozen=True, eq=False)
class Readout(Frozen):
    """The scores of a sample, from its output shaped (steps, outputs). In this order:

    1. `each_step`, such as "softmax", acts on each step's outputs.
    2. Step t is multiplied by `weights[t]`. That fixes the number of steps.
    3. `over_time` reduces the steps `[start:stop]`. A negative end counts from the last step.
    4. The result goes through `matrix`, is multiplied by `gain`, and gets `offset`.
    5. `then`, such as "log_softmax", acts on the scores.

    The default is the sum of all steps. The host does this work, not the chip.
    """

    over_time: Literal["sum", "mean", "max", "min"] = "sum"
    start: int = 0
    stop: int | None = None
    each_step: str | None = None
    weights: Any = None
    matrix: Any = None
    gain: Any = None
    offset: Any = None
    then: str | None = None

    def __post_init__(self) -> None:
        check_choice("reduction over time", self.over_time, REDUCTIONS)
        for activation in (self.each_step, self.then):
            if activation is not None:
                check_choice("readout function", activation, ACTIVATIONS)
        stop = None if self.stop is None else operator.index(self.stop)
        set_fields(self, start=operator.index(self.start), stop=stop)
        for name, ranks in _RANKS.items():
            if (given := getattr(self, name)) is not None:
                values = frozen(given, np.float64)
                if values.ndim not in ranks or not values.size or not np.isfinite(values).all():
                    raise ModelError(f"The readout's {name} must be finite, with {ranks[-1]} axes.")
                set_fields(self, **{name: values})

    @classmethod
    def of(cls, choice: Readout | str) -> Readout:
        """From sum, mean, max, min, last or softmax, perhaps with a window: "mean[-10:]"."""
        if isinstance(choice, Readout):
            return choice
        parsed = _WITH_WINDOW.fullmatch(str(choice).lower().replace(" ", ""))
        if not parsed or parsed[1] not in _NAMED or (parsed[1] == "last" and parsed[2] is not None):
            raise SpikeportError(
                f"Unknown readout {choice!r}. Choose from: {', '.join(_NAMED)}. "
                "A window of steps is written as in mean[10:] or sum[-5:]."
            )
        ends = zip(("start", "stop"), parsed.groups()[1:], strict=True)
        window: dict[str, Any] = {name: int(end) for name, end in ends if end}
        return cls(**_NAMED[parsed[1]], **window)

    @property
    def is_plain_sum(self) -> bool:
        return str(self) == "sum"

    def __str__(self) -> str:
        if (self.start, self.stop) == (-1, None):
            over_time = "last step"
        elif self.start or self.stop is not None:
            over_time = f"{self.over_time}[{self.start or ''}:{self.stop or ''}]"
        else:
            over_time = self.over_time
        stages = [
            self.each_step and f"{self.each_step} at each step",
            self.weights is not None and "weights over time",
            over_time,
            any(x is not None for x in (self.matrix, self.gain, self.offset)) and "linear map",
            self.then,
        ]
        return ", ".join(str(stage) for stage in stages if stage)

    def score_count(self, outputs: int) -> int:
        """How many scores come of so many outputs. It refuses a number that does not fit."""
        count, taken = (outputs, outputs) if self.matrix is None else self.matrix.shape
        sizes = {each.size for each in (self.gain, self.offset) if each is not None}
        if taken != outputs or not sizes <= {1, count}:
            raise ModelError(f"The readout does not fit an output layer of {outputs} neurons.")
        return int(count)

    def window(self, steps: int) -> range:
        """The steps that count, in a run of `steps`."""
        if self.weights is not None and steps != self.weights.size:
            raise DataError(f"The readout weighs {self.weights.size} steps, and there are {steps}.")
        if not (window := range(steps)[self.start : self.stop]):
            raise DataError(f"The readout ({self}) finds no step to read in a run of {steps}.")
        return window

    def scores(self, output: np.ndarray) -> np.ndarray:
        """From (samples, steps, *shape) to (samples, scores)."""
        self.window(output.shape[1])
        return scores_of(self, output.reshape(*output.shape[:2], -1))
