"""Torch layers and models that compile as they are."""

from spikeport.support.errors import require_extra

require_extra("torch", "torch")

from spikeport.train.aware import QuantizationAware  # noqa: E402
from spikeport.train.loop import Run  # noqa: E402
from spikeport.train.neurons import LI, LIF  # noqa: E402
from spikeport.train.penalty import EnergyMeter  # noqa: E402
from spikeport.train.surrogates import FastSigmoid, Rectangle  # noqa: E402
from spikeport.train.synapses import SpikeLinear  # noqa: E402

__all__ = [
    "LI",
    "LIF",
    "EnergyMeter",
    "FastSigmoid",
    "QuantizationAware",
    "Rectangle",
    "Run",
    "SpikeLinear",
]
