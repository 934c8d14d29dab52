"""The built-in targets, and those that users write as TOML files."""

from spikeport.graph import Target
from spikeport.support.files import PathLike
from spikeport.support.settings import named_or_read
from spikeport.targets.generic import GENERIC
from spikeport.targets.loihi1 import LOIHI1
from spikeport.targets.loihi2 import LOIHI2
from spikeport.targets.netx import NETX

TARGETS = {each.name: each for each in (LOIHI2, LOIHI1, NETX, GENERIC)}


def load_target(target: Target | PathLike) -> Target:
    return named_or_read(target, TARGETS, "target")
