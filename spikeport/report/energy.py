"""Price the operations that a run counted."""

from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from spikeport.energy.costs import Costs, load_costs
from spikeport.graph import Graph, Projection
from spikeport.neuro_sim.result import Result
from spikeport.support.errors import ModelError
from spikeport.support.files import PathLike
from spikeport.targets.fit import weight_bytes

if TYPE_CHECKING:
    from spikeport.references.verify import Verification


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
class EnergyReport:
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
        }

    def save(self, path: PathLike, verification: "Verification | None" = None) -> None:
        """As .html, .json, .csv, .tex, .png, .svg or .pdf."""
        from spikeport.report.save import save_reports

        save_reports([self], path, verification)

    def __str__(self) -> str:
        from spikeport.report.energy_tables import energy_blocks
        from spikeport.report.terminal import as_text

        return as_text(energy_blocks([self]))

    def _repr_html_(self) -> str:
        from spikeport.report.page import notebook_view

        return notebook_view(self)


def energy_report(
    counted: Any, costs: Costs | PathLike = "45nm", *, example: Any = None, name: str | None = None
) -> EnergyReport:
    """Price a Result; or an ordinary torch module, on an `example` shaped (samples, ...)."""
    prices = load_costs(costs)
    if not isinstance(counted, Result):
        if example is None:
            raise ModelError(
                "Energy is measured: give the Result of `simulate`, or a torch module "
                "and its example."
            )
        from spikeport.report.dense import dense_report

        return dense_report(counted, example, prices, name)
    names = list(counted.counts)
    layers = tuple(_row(counted, prices, each, [each]) for each in names)
    total = _row(counted, prices, "total", names)
    model = counted.model
    spiking = (each for each in model.projections if not model.node(each.source).graded)
    chances = sum(int(each.weights.fan_out().sum()) for each in spiking) * counted.steps
    return EnergyReport(
        name or "spiking network",
        prices,
        counted.samples,
        counted.steps,
        layers,
        total,
        _baselines(counted, total, prices, chances),
        total.acs / chances if chances else None,
        counted,
    )


def priced(costs: Costs, acs: Any, macs: Any, updates: float, spikes: float) -> dict[str, Any]:
    """LayerEnergy's prices, for mean counts."""
    others = {"update_pj": updates, "spike_pj": spikes, "memory_pj": acs + macs}
    return {"synaptic_pj": costs.synaptic_pj(acs, macs)} | {
        kind: None if getattr(costs, kind) is None else count * getattr(costs, kind)
        for kind, count in others.items()
    }


def _row(result: Result, costs: Costs, name: str, layers: list[str]) -> LayerEnergy:
    model = result.model
    by_sample: dict[str, Any] = {
        kind: sum(getattr(result.counts[layer], f"{kind}_by_sample") for layer in layers)
        for kind in ("spikes", "acs", "macs")
    }
    means = {kind: float(values.mean()) for kind, values in by_sample.items()}
    by_sample["synaptic_pj"] = costs.synaptic_pj(by_sample["acs"], by_sample["macs"])
    populations = list(map(model.population, layers))
    neurons = sum(each.size for each in populations)
    spiking = sum(each.size for each in populations if each.firing) * result.steps
    incoming = [each for layer in layers for each in model.incoming(layer)]
    return LayerEnergy(
        name=name,
        neurons=neurons,
        weight_bytes=sum(weight_bytes(model, each) for each in incoming),
        dense_macs=_dense_macs(incoming),
        firing_rate=means["spikes"] / spiking if spiking else None,
        spikes=means["spikes"],
        acs=means["acs"],
        macs=means["macs"],
        updates=neurons * result.steps,
        spread={
            k: Spread(float(v.std()), float(v.min()), float(v.max())) for k, v in by_sample.items()
        },
        **priced(costs, updates=neurons * result.steps, **means),
    )


def _dense_macs(projections: list[Projection]) -> int:
    """Weights that the quantizer parted by sign or size are one matrix to an ordinary network."""
    whole = {(p.source, p.target, p.delay, p.weights.values.shape): p for p in projections}
    return sum(each.weights.synapses for each in whole.values())


def _lstm_macs(model: Graph) -> int | None:
    """The pulse paper's 4 N (M + N) a step, for N units and M inputs. Images have no such twin."""
    if any(len(each.shape) > 1 for each in model.populations):
        return None
    total = 0
    for each in model.populations:
        sources = {p.source for p in model.incoming(each.name)} | {each.name}
        total += 4 * each.size * sum(model.node(name).size for name in sources)
    return total


def _baselines(
    result: Result, total: LayerEnergy, costs: Costs, chances: int
) -> tuple[Baseline, ...]:
    if costs.mac_pj is None:
        return ()
    lstm = _lstm_macs(result.model)
    rivals = {
        "Dense ANN, run once": total.dense_macs,
        "Dense ANN, every step": total.dense_macs * result.steps,
        **({} if lstm is None else {"LSTM, every step": lstm * result.steps}),
    }
    at_full_rate = chances * costs.ac_pj
    return tuple(
        Baseline(
            name,
            macs,
            macs * costs.mac_pj,
            macs * costs.mac_pj / total.synaptic_pj if total.synaptic_pj else None,
            float(np.maximum(macs - total.macs, 0)) * costs.mac_pj / at_full_rate
            if at_full_rate
            else None,
        )
        for name, macs in rivals.items()
    )
