"""What a chip can hold, and the rules that follow from it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from spikeport.graph import Program
from spikeport.support.errors import ModelError
from spikeport.support.files import PathLike
from spikeport.support.settings import named_or_read
from spikeport.targets.retime import MAX_LAVA_DELAY, retime


@dataclass(frozen=True)
class Target:
    """A chip with Loihi's arithmetic. A limit of None is unknown, and is not checked.

    `weight_exponents` also allows separate excitatory and inhibitory weights. Without it, a weight
    is a whole number from -256 to 254 and a bias a multiple of 64, as in a netx file.
    """

    name: str
    source: str
    cores_per_chip: int | None = None
    neurons_per_chip: int | None = None
    synapses_per_chip: int | None = None
    neurons_per_core: int | None = None
    bytes_per_core: int | None = None
    axons_in_per_core: int | None = None
    axons_out_per_core: int | None = None
    max_weight_bits: int = 8
    max_delay: int = MAX_LAVA_DELAY
    weight_exponents: bool = True
    graded_spikes: bool = True
    microcode: bool = True


_PUBLISHED = "published limits, quoted second-hand"
_LOIHI2 = 128, 2**20, 120_000_000, 8192, 192 * 1024
TARGETS = {
    target.name: target
    for target in (
        Target("loihi2", _PUBLISHED, *_LOIHI2),
        Target(
            "loihi1",
            _PUBLISHED,
            cores_per_chip=128,
            neurons_per_core=1024,
            axons_in_per_core=4096,
            axons_out_per_core=4096,
            graded_spikes=False,
            microcode=False,
        ),
        Target(
            "netx",
            f"Loihi 2's {_PUBLISHED}",
            *_LOIHI2,
            weight_exponents=False,
            graded_spikes=False,
            microcode=False,
        ),
    )
}


def load_target(target: Target | PathLike) -> Target:
    return named_or_read(target, TARGETS, "target")


def _delays_fit(program: Program, target: Target) -> Iterator[str]:
    try:
        retime(program, min(target.max_delay, MAX_LAVA_DELAY), target.name)
    except ModelError as error:
        yield str(error)


def _weights_fit(program: Program, target: Target) -> Iterator[str]:
    for each in program.projections:
        if (bits := weight_bits(each.weights.values)) > target.max_weight_bits:
            yield (
                f"{each.label}: {bits}-bit weights exceed {target.name}'s limit of "
                f"{target.max_weight_bits}.\nCompile with --weight-bits {target.max_weight_bits}."
            )


def _messages_are_spikes(program: Program, target: Target) -> Iterator[str]:
    for name in dict.fromkeys(each.source for each in program.projections):
        if program.node(name).graded and not target.graded_spikes:
            yield (
                f"{name}: it sends graded values, and {target.name} carries only spikes.\n"
                "Encode the values as spikes, or compile for loihi2."
            )


def _neurons_are_stock(program: Program, target: Target) -> Iterator[str]:
    for each in program.populations:
        if each.firing and not each.stock and not target.microcode:
            yield (
                f"{each.name}: {target.name}'s neurons spike once, reset to zero and share their "
                "parameters, and these do not.\nTrain with such neurons, or compile for loihi2."
            )


_RULES = (_delays_fit, _weights_fit, _messages_are_spikes, _neurons_are_stock)


def broken_rules(program: Program, target: Target) -> list[str]:
    return [message for rule in _RULES for message in rule(program, target)]


def weight_bits(values: np.ndarray) -> int:
    """The fewest bits that hold these integers. Only mixed signs need a sign bit."""
    least, most = int(values.min(initial=0)), int(values.max(initial=0))
    if least < 0 < most:
        return max(-least - 1, most).bit_length() + 1
    return max(-least, most, 1).bit_length()
