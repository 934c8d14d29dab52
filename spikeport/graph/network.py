"""The float graph: a model as it was trained."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from spikeport.graph.arrays import frozen, set_fields
from spikeport.graph.structure import Graph, Neurons, Projection
from spikeport.support.errors import ModelError


@dataclass(frozen=True, eq=False)
class Population(Neurons):
    """Leaky integrate-and-fire neurons in discrete time.

    u = current_keep * u + weighted input + current_bias
    v = voltage_keep * v + u + voltage_bias
    spike and reset as `firing` says, then v = max(v, floor)
    """

    threshold: Any = 1.0
    current_keep: Any = 0.0
    voltage_keep: Any = 1.0
    current_bias: Any = 0.0
    voltage_bias: Any = 0.0
    reset_level: Any = 0.0
    floor: Any = -np.inf
    initial_voltage: Any = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for parameter in (each.name for each in fields(self)[len(fields(Neurons)) :]):
            values = self._per_neuron(parameter)
            if (np.isposinf(values) if parameter == "floor" else np.isinf(values)).any():
                raise ModelError(f"{self.name}: {parameter} is infinite.")
            if parameter.endswith("_keep") and (values.min() < 0 or values.max() > 1):
                worst = values.min() if values.min() < 0 else values.max()
                raise ModelError(
                    f"{self.name}: a {parameter} of {worst:g} is outside 0 to 1.\n"
                    "Time constants must be positive and no shorter than the time step."
                )
            set_fields(self, **{parameter: values})
        self._check_divisor(self.threshold)


@dataclass(frozen=True, eq=False, repr=False)
class Network(Graph[Population]):
    """A spiking network in float32."""

    def __post_init__(self) -> None:
        set_fields(self, projections=[_as_float(each) for each in self.projections])
        super().__post_init__()


def _as_float(projection: Projection) -> Projection:
    values = frozen(projection.weights.values, np.float32)
    if not np.isfinite(values).all():
        raise ModelError(
            f"{projection.label}: the weights hold NaN or infinity. Training may have diverged."
        )
    if projection.exponent:
        raise ModelError(f"{projection.label}: only a Program's weights have an exponent.")
    return replace(projection, weights=replace(projection.weights, values=values))
