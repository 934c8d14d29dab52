"""What each operation costs, with the source of the figures."""

from dataclasses import dataclass
from typing import Any

from spikeport.support.errors import SpikeportError
from spikeport.support.files import PathLike
from spikeport.support.settings import named_or_read


@dataclass(frozen=True)
class Costs:
    """Prices in pJ. None means that the table does not price it, not that it is free.

    `memory_pj` is for fetching one weight, which every AC and MAC does.
    """

    name: str
    source: str
    ac_pj: float
    mac_pj: float | None = None
    update_pj: float | None = None
    spike_pj: float | None = None
    memory_pj: float | None = None

    def synaptic_pj(self, acs: Any, macs: Any) -> Any:
        if self.mac_pj is None and (macs.any() if hasattr(macs, "any") else macs):
            raise SpikeportError(
                f"This model multiplies graded values, and {self.name} has no price for a MAC.\n"
                "Use a TOML cost table that gives mac_pj."
            )
        return acs * float(self.ac_pj) + macs * float(self.mac_pj or 0)


TABLES = {
    table.name: table
    for table in (
        Costs("45nm", "integer arithmetic at 45 nm, the figures customary in the field", 0.1, 3.2),
        Costs(
            "45nm-fp32", "float32 arithmetic at 45 nm, the figures customary in the field", 0.9, 4.6
        ),
        Costs(
            "loihi1",
            "Davies et al. 2018, simulated before silicon and quoted second-hand",
            ac_pj=23.6,
            update_pj=81.0,
        ),
    )
}


def load_costs(costs: Costs | PathLike) -> Costs:
    """A built-in table by name, or a TOML file with the fields of `Costs`."""
    return named_or_read(costs, TABLES, "cost table")
