"""A neuron is one step function. Engines, training, quantization and exports all derive from it."""

from spikeport.neurons.definition import Neuron
from spikeport.neurons.symbols import State, Value, clip, decay, maximum, minimum, neuron, where

__all__ = ["Neuron", "State", "Value", "clip", "decay", "maximum", "minimum", "neuron", "where"]
