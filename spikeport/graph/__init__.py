"""The float Network, the integer Program and the .spk file. Data only."""

from spikeport.graph.network import FloatNeurons, GeneralPopulation, Network, Population
from spikeport.graph.population import Neurons
from spikeport.graph.port import Input
from spikeport.graph.program import (
    GeneralIntegerPopulation,
    IntegerNeurons,
    IntegerPopulation,
    Program,
    check_program,
)
from spikeport.graph.readout import Readout
from spikeport.graph.structure import Graph, Projection, check_model
from spikeport.graph.target import Target
from spikeport.graph.weights import Convolution, Dense, Sparse, Weights
from spikeport.neurons.definition import MAX_COUNT
from spikeport.neurons.lif import Firing

__all__ = [
    "MAX_COUNT",
    "Convolution",
    "Dense",
    "Firing",
    "FloatNeurons",
    "GeneralIntegerPopulation",
    "GeneralPopulation",
    "Graph",
    "Input",
    "IntegerNeurons",
    "IntegerPopulation",
    "Network",
    "Neurons",
    "Population",
    "Program",
    "Projection",
    "Readout",
    "Sparse",
    "Target",
    "Weights",
    "check_model",
    "check_program",
]
