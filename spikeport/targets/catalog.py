"""The built-in targets, and those that users write as TOML files."""

from spikeport.graph import Target
from spikeport.support.errors import check_choice
from spikeport.support.files import PathLike
from spikeport.support.settings import named_or_read
from spikeport.targets.generic import GENERIC
from spikeport.targets.loihi1 import LOIHI1
from spikeport.targets.loihi2 import LOIHI2
from spikeport.targets.netx import NETX

TARGETS = {each.name: each for each in (LOIHI2, LOIHI1, NETX, GENERIC)}


def load_target(target: Target | PathLike) -> Target:
    chip = named_or_read(target, TARGETS, "target")
    for name in chip.native_neurons:
        check_choice(f"native neuron of {chip.name}", name, LOIHI2.native_neurons)
    return chip
