"""What each operation costs, with the source of the figures."""

from spikeport.graph import Program
from spikeport.graph.target import Costs
from spikeport.support.errors import SpikeportError
from spikeport.support.files import PathLike
from spikeport.support.settings import named_or_read
from spikeport.targets.loihi1 import LOIHI1_PRICES

TABLES = {
    table.name: table
    for table in (
        Costs("45nm", "integer arithmetic at 45 nm, the figures customary in the field", 0.1, 3.2),
        Costs(
            "45nm-fp32", "float32 arithmetic at 45 nm, the figures customary in the field", 0.9, 4.6
        ),
        LOIHI1_PRICES,
    )
}


def load_costs(costs: Costs | PathLike, model: object = None) -> Costs:
    """A built-in table by name, a TOML file with the fields of `Costs`, or "target" for the prices
    of the target that `model` was compiled for."""
    if str(costs).lower() != "target":
        return named_or_read(costs, TABLES, "cost table")
    if not (isinstance(model, Program) and model.target.prices):
        raise SpikeportError(
            "The costs 'target' are for a program whose target has prices: loihi1, or a TOML "
            f"target with a [prices] table.\nOtherwise choose from {', '.join(TABLES)}."
        )
    return model.target.prices
