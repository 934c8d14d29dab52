"""No chip in particular: what the engine can run, for hardware of your own or a processor."""

from spikeport.graph import Target
from spikeport.graph.structure import MAX_DELAY

GENERIC = Target(
    "generic",
    "no chip's limits",
    max_weight_bits=16,
    sum_bits=24,
    pipelined=False,
    max_delay=MAX_DELAY,
    native_neurons=(),
)
