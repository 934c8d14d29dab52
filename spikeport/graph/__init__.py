"""The float Network, the integer Program and the .spk file. Data only."""

from spikeport.graph.network import Network, Population
from spikeport.graph.program import IntegerPopulation, Program
from spikeport.graph.structure import MAX_COUNT, Firing, Graph, Input, Neurons, Projection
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
    "Sparse",
    "Weights",
]
