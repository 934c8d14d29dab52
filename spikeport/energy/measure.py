"""Count and price whatever the user brings."""

from typing import Any

from spikeport.compile.importers.module import from_torch
from spikeport.energy.account import EnergyAccount
from spikeport.energy.costs import Costs
from spikeport.energy.spiking import spiking_account
from spikeport.graph import Graph
from spikeport.neuro_sim.result import Result
from spikeport.simulation import simulate
from spikeport.support.errors import ModelError, require_extra


def measure_energy(
    counted: object, costs: Costs, example: Any, name: str | None, **running: Any
) -> EnergyAccount:
    """`running` goes to `simulate`, for a spiking model that has not run yet."""
    if isinstance(counted, Result):
        return spiking_account(counted, costs, name)
    if example is None:
        raise ModelError(
            "Energy is measured: give the Result of `simulate`, or a model and its example."
        )
    if not isinstance(counted, Graph):
        require_extra("torch", "torch")
        from torch import nn

        from spikeport.compile.importers.pytorch.spiking import is_spiking
        from spikeport.compile.importers.slayer.read import has_blocks
        from spikeport.energy.dense import dense_account

        if not isinstance(counted, nn.Module):
            raise ModelError(
                "Energy is measured on a Result, a Program, a Network or a torch module, "
                f"not on a {type(counted).__name__}."
            )
        if not (has_blocks(counted) or is_spiking(counted, example)):
            return dense_account(counted, example, costs, name)
        try:
            counted = from_torch(counted, example)
        except ModelError as error:
            raise ModelError(
                f"{error}\nA spiking module's energy is counted on its compiled network, so this "
                "one's cannot be."
            ) from None
    return spiking_account(simulate(counted, example, **running), costs, name)
