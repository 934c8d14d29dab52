"""What a chip can hold, and the rules that follow from it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from spikeport.graph import IntegerPopulation, Program
from spikeport.support.errors import ModelError
from spikeport.support.files import PathLike
from spikeport.support.settings import named_or_read
from spikeport.targets.netx import is_voltage_probe, netx_problems
from spikeport.targets.retime import MAX_LAVA_DELAY, retime


@dataclass(frozen=True)
class Target:
    """A chip with Loihi's arithmetic. A limit of None is unknown, and is not checked.

    `weight_exponents` also allows separate excitatory and inhibitory weights. Without it, a weight
    is a whole number from -256 to 254 and a bias a multiple of 64, as in a netx file.

    With `netx_file`, the program must be one that a .net file holds. Its output layer may then be
    stock neurons that never fire, whose voltage the host reads.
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
    netx_file: bool = False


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
            netx_file=True,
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
    if target.graded_spikes:
        return
    for name in dict.fromkeys(each.source for each in program.projections):
        if program.node(name).graded:
            yield (
                f"{name}: it sends graded values, and {target.name} carries only spikes.\n"
                "Encode the values as spikes, or compile for loihi2."
            )
    if program.input.signed:
        yield (
            f"{program.input.name}: its spikes have a sign, and {target.name}'s have none.\n"
            "Train with a channel for each sign, or compile for loihi2."
        )


def check_spike_counts(name: str, most: float, target: Target) -> None:
    """Refuse data with several spikes a step in one channel, where a message cannot say so."""
    if most > 1 and not target.graded_spikes:
        raise ModelError(
            f"{name}: the data has up to {most:g} spikes a step in one channel, and {target.name} "
            "would carry them as one.\nClip the input to 0 and 1, or compile for loihi2."
        )


def is_stock(program: Program, population: IntegerPopulation, target: Target) -> bool:
    """Whether the target runs this layer with no microcode."""
    return population.stock or (target.netx_file and is_voltage_probe(program, population))


def _neurons_are_stock(program: Program, target: Target) -> Iterator[str]:
    for each in program.populations:
        if target.microcode or is_stock(program, each, target):
            continue
        if each.firing:
            yield (
                f"{each.name}: {target.name}'s neurons spike once, reset to zero and share their "
                "parameters, and these do not.\nTrain with such neurons, or compile for loihi2."
            )
        else:
            unless = (
                ", but for an output whose neurons share their decays" if target.netx_file else ""
            )
            yield (
                f"{each.name}: it sends its voltage, and {target.name}'s neurons send only "
                f"spikes{unless}.\nTrain with a spiking layer here, or compile for loihi2."
            )


def _netx_holds_it(program: Program, target: Target) -> Iterator[str]:
    if target.netx_file:
        yield from netx_problems(program)


_RULES = (_delays_fit, _weights_fit, _messages_are_spikes, _neurons_are_stock, _netx_holds_it)


def broken_rules(program: Program, target: Target) -> list[str]:
    return [message for rule in _RULES for message in rule(program, target)]


def weight_bits(values: np.ndarray) -> int:
    """The fewest bits that hold these integers. Only mixed signs need a sign bit."""
    least, most = int(values.min(initial=0)), int(values.max(initial=0))
    if least < 0 < most:
        return max(-least - 1, most).bit_length() + 1
    return max(-least, most, 1).bit_length()
