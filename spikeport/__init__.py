"""From a torch-trained spiking network to a verified integer program for Lava."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that the command line starts at once.
_HOMES = {
    "api": ("export", "fit", "from_torch", "load"),
    "compile.quantizer.fidelity": ("Fidelity",),
    "quantization": ("compare", "quantize", "sweep_bits"),
    "errors": ("SpikeportError", "SpikeportWarning"),
    "graph": ("Network", "Program"),
    "neuro_sim.data": ("load_data",),
    "neuro_sim.events": ("Events",),
    "report.energy": ("EnergyReport", "energy_report"),
    "report.save": ("save_reports",),
    "neuro_sim.result": ("Result",),
    "neuro_sim.simulate": ("simulate",),
    "neuro_sim.stream": ("Stream",),
    "neuro_sim.verify": ("Verification", "verify"),
}
__all__ = [
    "EnergyReport",
    "Events",
    "Fidelity",
    "Network",
    "Program",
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
    from spikeport.api import export, fit, from_torch, load
    from spikeport.compile.quantizer.fidelity import Fidelity
    from spikeport.errors import SpikeportError, SpikeportWarning
    from spikeport.graph import Network, Program
    from spikeport.neuro_sim.data import load_data
    from spikeport.neuro_sim.events import Events
    from spikeport.neuro_sim.result import Result
    from spikeport.neuro_sim.simulate import simulate
    from spikeport.neuro_sim.stream import Stream
    from spikeport.neuro_sim.verify import Verification, verify
    from spikeport.quantization import compare, quantize, sweep_bits
    from spikeport.report.energy import EnergyReport, energy_report
    from spikeport.report.save import save_reports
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
