"""The float Network, the integer Program and the .spk file. Data only."""

from spikeport.graph.network import Network, Population
from spikeport.graph.port import Input
from spikeport.graph.program import IntegerPopulation, Program, check_program
from spikeport.graph.readout import Readout
from spikeport.graph.structure import (
    MAX_COUNT,
    Firing,
    Graph,
    Neurons,
    Projection,
    check_model,
)
from spikeport.graph.weights import Convolution, Dense, Sparse, Weights

__all__ = [
    "MAX_COUNT",
    "Convolution",
    "Dense",
    "Firing",
    "Graph",
    "Input",
    "IntegerPopulation",
    "Network",
    "Neurons",
    "Population",
    "Program",
    "Projection",
    "Readout",
    "Sparse",
    "Weights",
    "check_model",
    "check_program",
]
