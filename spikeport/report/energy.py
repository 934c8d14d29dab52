"""An energy account that shows and saves itself."""

from typing import TYPE_CHECKING, Any

from spikeport.energy.account import EnergyAccount
from spikeport.energy.costs import Costs, load_costs
from spikeport.energy.measure import measure_energy
from spikeport.neuro_sim.result import Result
from spikeport.report.energy_tables import energy_blocks
from spikeport.support.files import PathLike

if TYPE_CHECKING:
    from spikeport.references.verify import Verification


class EnergyReport(EnergyAccount):
    """Each layer's operations and their prices. It prints as tables, in a notebook too."""

    def save(self, path: PathLike, verification: "Verification | None" = None) -> None:
        """As .html, .json, .csv, .tex, .png, .svg or .pdf."""
        from spikeport.report.save import save_reports

        save_reports([self], path, verification)

    def __str__(self) -> str:
        from spikeport.report.terminal import as_text

        return as_text(energy_blocks([self]))

    def _repr_html_(self) -> str:
        from spikeport.report.page import notebook_view

        return notebook_view(self)


def energy_report(
    counted: Any,
    costs: Costs | PathLike = "45nm",
    *,
    example: Any = None,
    name: str | None = None,
    threads: int | None = None,
    cluster: Any = None,
) -> EnergyReport:
    """Price a Result; or a Program, Network or torch module, by running it on `example`."""
    prices = load_costs(costs, counted.model if isinstance(counted, Result) else counted)
    account = measure_energy(counted, prices, example, name, threads=threads, cluster=cluster)
    return EnergyReport(**vars(account))
