"""Price the operations that a run counted."""

from dataclasses import asdict, dataclass
from typing import Any

from spikeport.files import PathLike
from spikeport.neuro_sim.costs import Costs, load_costs
from spikeport.neuro_sim.result import Result


@dataclass(frozen=True)
class LayerEnergy:
    """Means per sample. `dense_macs` is one pass of an ordinary network of the same shape."""

    name: str
    neurons: int
    spikes: float
    firing_rate: float
    acs: float
    macs: float
    updates: int
    synaptic_pj: float
    dense_macs: int


@dataclass(frozen=True)
class EnergyReport:
    costs: Costs
    samples: int
    steps: int
    layers: tuple[LayerEnergy, ...]
    total: LayerEnergy

    @property
    def synaptic_pj(self) -> float:
        """ACs and MACs at their prices, as a mean per sample."""
        return self.total.synaptic_pj

    def to_dict(self) -> dict[str, Any]:
        return {"synaptic_pj": self.synaptic_pj} | asdict(self)


def energy_report(result: Result, costs: Costs | PathLike = "45nm") -> EnergyReport:
    prices = load_costs(costs)
    model = result.model

    def row(name: str, layers: list[str]) -> LayerEnergy:
        counts = [result.counts[layer] for layer in layers]
        acs, macs, spikes = (
            sum(getattr(each, kind) for each in counts) / result.samples
            for kind in ("acs", "macs", "spikes")
        )
        neurons = sum(model.population(layer).size for layer in layers)
        return LayerEnergy(
            name,
            neurons,
            spikes,
            spikes / (neurons * result.steps),
            acs,
            macs,
            neurons * result.steps,
            acs * prices.ac_pj + macs * (prices.mac_pj or 0),
            sum(p.weights.synapses for layer in layers for p in model.incoming(layer)),
        )

    names = list(result.counts)
    layers = tuple(row(name, [name]) for name in names)
    return EnergyReport(prices, result.samples, result.steps, layers, row("total", names))
