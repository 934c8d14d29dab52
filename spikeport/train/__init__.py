"""Torch layers and models that compile as they are."""

# ruff: noqa: E402 (a missing torch must be reported before anything imports it)
from spikeport.support.errors import require_extra

require_extra("torch", "torch")

from spikeport.train.aware import QuantizationAware
from spikeport.train.loop import Run
from spikeport.train.neuron_layer import NeuronLayer
from spikeport.train.neurons import (
    ATRLIF,
    LI,
    LIF,
    AdaptiveCurrentLIF,
    AdaptiveThresholdLIF,
    Delta,
    GradedReLU,
    Izhikevich,
    RefractoryLIF,
    ResonateAndFire,
    Sigma,
    SigmaDelta,
    TernaryLIF,
)
from spikeport.train.penalty import EnergyMeter
from spikeport.train.surrogates import FastSigmoid, Rectangle
from spikeport.train.synapses import SpikeLinear

__all__ = [
    "ATRLIF",
    "LI",
    "LIF",
    "AdaptiveCurrentLIF",
    "AdaptiveThresholdLIF",
    "Delta",
    "EnergyMeter",
    "FastSigmoid",
    "GradedReLU",
    "Izhikevich",
    "NeuronLayer",
    "QuantizationAware",
    "Rectangle",
    "RefractoryLIF",
    "ResonateAndFire",
    "Run",
    "Sigma",
    "SigmaDelta",
    "SpikeLinear",
    "TernaryLIF",
]
