"""A model's operations and their prices, as data."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from spikeport.energy.costs import Costs
from spikeport.neuro_sim.result import Overflows, Result, overflow_warnings


@dataclass(frozen=True)
class Spread:
    """Over samples."""

    deviation: float
    least: float
    most: float


@dataclass(frozen=True)
class LayerEnergy:
    """Means per sample. A price of None is one that the cost table does not give.

    `firing_rate` is spikes a spiking neuron and step. `dense_macs` is one pass of an ordinary
    network of the same shape.
    """

    name: str
    neurons: int
    weight_bytes: int
    dense_macs: int
    firing_rate: float | None
    spikes: float
    acs: float
    macs: float
    updates: float
    synaptic_pj: float
    update_pj: float | None = None
    spike_pj: float | None = None
    memory_pj: float | None = None
    spread: dict[str, Spread] = field(default_factory=dict)

    def per_step(self, steps: int) -> "LayerEnergy":
        amounts: dict[str, Any] = {name: getattr(self, name) for name in _AMOUNTS}
        spread = {
            name: Spread(*(value / steps for value in vars(each).values()))
            for name, each in self.spread.items()
        }
        divided = {name: value and value / steps for name, value in amounts.items()}
        return replace(self, spread=spread, **divided)


_AMOUNTS = "spikes", "acs", "macs", "updates", "synaptic_pj", "update_pj", "spike_pj", "memory_pj"


class Baseline(NamedTuple):
    """An ordinary network, per sample. `ratio` is its energy over the spiking network's.

    The two would cost the same if every source of spikes fired at `break_even_rate`.
    """

    name: str
    macs: int
    synaptic_pj: float
    ratio: float | None
    break_even_rate: float | None


@dataclass(frozen=True)
class EnergyAccount:
    """`synapse_rate` is the measured rate to hold against a break-even one: ACs a synapse and step.

    `result` is the run that was counted, and None for an ordinary torch model.
    """

    name: str
    costs: Costs
    samples: int
    steps: int
    layers: tuple[LayerEnergy, ...]
    total: LayerEnergy
    baselines: tuple[Baseline, ...] = ()
    synapse_rate: float | None = None
    result: Result | None = field(default=None, repr=False, compare=False)

    @property
    def synaptic_pj(self) -> float:
        """ACs and MACs at their prices, as a mean per sample."""
        return self.total.synaptic_pj

    @property
    def priced_pj(self) -> float:
        """That, with whatever else the cost table prices."""
        total = self.total
        return sum(
            x or 0 for x in (total.synaptic_pj, total.update_pj, total.spike_pj, total.memory_pj)
        )

    @property
    def left_out(self) -> str:
        costs = self.costs
        unpriced = {
            "neuron updates": costs.update_pj,
            "spike routing": costs.spike_pj,
            "memory access": costs.memory_pj,
        }
        names = [name for name, price in unpriced.items() if price is None]
        return (
            f"Not priced: {', '.join([*names, 'static power'])} and input/output. "
            "This is a count of operations at list prices, not a chip's measured power."
        )

    @property
    def overflows(self) -> dict[str, Overflows]:
        """Of the layers that left a register's range in the run that was counted."""
        counted = self.result.overflows if self.result else {}
        return {name: each for name, each in counted.items() if any(each)}

    @property
    def warnings(self) -> list[str]:
        """Why the counts may not be those of the model as it was trained."""
        return overflow_warnings(self.result.overflows, self.result.model) if self.result else []

    def to_dict(self) -> dict[str, Any]:
        rows = (*self.layers, self.total)
        *layers, total = (asdict(e) | {"per_step": asdict(e.per_step(self.steps))} for e in rows)
        return {
            "name": self.name,
            "synaptic_pj": self.synaptic_pj,
            "priced_pj": self.priced_pj,
            "samples": self.samples,
            "steps": self.steps,
            "costs": asdict(self.costs),
            "layers": layers,
            "total": total,
            "synapse_rate": self.synapse_rate,
            "baselines": [each._asdict() for each in self.baselines],
            "left_out": self.left_out,
            "overflows": {name: each._asdict() for name, each in self.overflows.items()},
            "warnings": self.warnings,
        }


def priced(costs: Costs, acs: Any, macs: Any, updates: float, spikes: float) -> dict[str, Any]:
    """LayerEnergy's prices, for mean counts."""
    others = {"update_pj": updates, "spike_pj": spikes, "memory_pj": acs + macs}
    return {"synaptic_pj": costs.synaptic_pj(acs, macs)} | {
        kind: None if getattr(costs, kind) is None else count * getattr(costs, kind)
        for kind, count in others.items()
    }
