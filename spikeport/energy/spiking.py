"""Price the operations that a run counted."""

from typing import Any

from spikeport.energy.account import EnergyAccount, LayerEnergy, Spread, priced
from spikeport.energy.baselines import baselines, dense_macs
from spikeport.energy.costs import Costs
from spikeport.neuro_sim.result import Result
from spikeport.targets.fit import weight_bytes


def spiking_account(result: Result, costs: Costs, name: str | None) -> EnergyAccount:
    names = list(result.counts)
    layers = tuple(_row(result, costs, each, [each]) for each in names)
    total = _row(result, costs, "total", names)
    model = result.model
    spiking = (each for each in model.projections if not model.node(each.source).graded)
    synapse_steps = sum(int(each.weights.fan_out().sum()) for each in spiking) * result.steps
    return EnergyAccount(
        name or "spiking network",
        costs,
        result.samples,
        result.steps,
        layers,
        total,
        baselines(result, total, costs, synapse_steps),
        total.acs / synapse_steps if synapse_steps else None,
        result,
    )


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
    spiking = sum(each.size for each in populations if each.fires) * result.steps
    incoming = [each for layer in layers for each in model.incoming(layer)]
    return LayerEnergy(
        name=name,
        neurons=neurons,
        weight_bytes=sum(weight_bytes(model, each) for each in incoming),
        dense_macs=dense_macs(incoming),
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
