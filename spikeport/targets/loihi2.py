"""Intel's Loihi 2, as Lava presents it."""

from spikeport.graph import Target
from spikeport.targets.native.catalog import NATIVES

LOIHI2 = Target(
    "loihi2",
    "published limits, quoted second-hand",
    cores_per_chip=128,
    neurons_per_chip=2**20,
    synapses_per_chip=120_000_000,
    neurons_per_core=8192,
    bytes_per_core=192 * 1024,
    max_weight_bits=8,
    sum_bits=16,
    state_bits=24,
    pipelined=True,
    max_delay=62,
    native_neurons=tuple(dict.fromkeys(each.name for each in NATIVES)),
)
