"""What ordinary networks of a spiking one's shape would cost."""

import numpy as np

from spikeport.energy.account import Baseline, LayerEnergy
from spikeport.energy.costs import Costs
from spikeport.graph import Graph, Projection
from spikeport.neuro_sim.result import Result


def dense_macs(projections: list[Projection]) -> int:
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


def baselines(
    result: Result, total: LayerEnergy, costs: Costs, synapse_steps: int
) -> tuple[Baseline, ...]:
    if costs.mac_pj is None:
        return ()
    lstm = _lstm_macs(result.model)
    rivals = {
        "Dense ANN, run once": total.dense_macs,
        "Dense ANN, every step": total.dense_macs * result.steps,
        **({} if lstm is None else {"LSTM, every step": lstm * result.steps}),
    }
    at_full_rate = synapse_steps * costs.ac_pj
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
