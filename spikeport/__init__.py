"""From a torch-trained spiking network to a verified integer program for Lava."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that the command line starts at once.
_HOMES = {
    "compile.exporters.export": ("export",),
    "compile.importers.file": ("load",),
    "compile.importers.module": ("from_torch",),
    "compile.quantize.fidelity": ("Fidelity",),
    "compile.quantize.quantize": ("compare", "quantize", "sweep_bits"),
    "data.events": ("Events",),
    "data.readers": ("load_data",),
    "graph": ("Network", "Program", "Readout"),
    "neuro_sim.result": ("Result",),
    "neuro_sim.stream": ("Stream",),
    "references.verify": ("Verification", "verify"),
    "report.energy": ("EnergyReport", "energy_report"),
    "report.save": ("save_reports",),
    "simulation": ("simulate",),
    "support.errors": ("SpikeportError", "SpikeportWarning"),
    "targets.fit": ("fit",),
}
__all__ = [
    "EnergyReport",
    "Events",
    "Fidelity",
    "Network",
    "Program",
    "Readout",
    "Result",
    "SpikeportError",
    "SpikeportWarning",
    "Stream",
    "Verification",
    "compare",
    "energy_report",
    "export",
    "fit",
    "from_torch",
    "load",
    "load_data",
    "quantize",
    "save_reports",
    "simulate",
    "sweep_bits",
    "verify",
]

if TYPE_CHECKING:
    from spikeport.compile.exporters.export import export
    from spikeport.compile.importers.file import load
    from spikeport.compile.importers.module import from_torch
    from spikeport.compile.quantize.fidelity import Fidelity
    from spikeport.compile.quantize.quantize import compare, quantize, sweep_bits
    from spikeport.data.events import Events
    from spikeport.data.readers import load_data
    from spikeport.graph import Network, Program, Readout
    from spikeport.neuro_sim.result import Result
    from spikeport.neuro_sim.stream import Stream
    from spikeport.references.verify import Verification, verify
    from spikeport.report.energy import EnergyReport, energy_report
    from spikeport.report.save import save_reports
    from spikeport.simulation import simulate
    from spikeport.support.errors import SpikeportError, SpikeportWarning
    from spikeport.targets.fit import fit
else:

    def __getattr__(name: str) -> Any:
        if name in ("cnn_edge", "pulses", "train"):
            return importlib.import_module(f"spikeport.{name}")
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"spikeport.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module 'spikeport' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
