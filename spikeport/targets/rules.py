"""The rules that a program must keep to run on a target."""

from collections.abc import Iterator

import numpy as np

from spikeport.graph import IntegerNeurons, IntegerPopulation, Program, Target
from spikeport.support.errors import ModelError
from spikeport.targets.native.catalog import native_of
from spikeport.targets.netx import is_voltage_probe, netx_problems
from spikeport.targets.retime import retime


def _delays_fit(program: Program, target: Target) -> Iterator[str]:
    try:
        retime(program, target)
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
        elif program.node(name).signed:
            yield (
                f"{name}: its spikes have a sign, and {target.name}'s have none.\n"
                "Train with a channel for each sign, or compile for loihi2."
            )


def check_spike_counts(name: str, most: float, target: Target) -> None:
    """Refuse data with several spikes a step in one channel, where a message cannot say so."""
    if most > 1 and not target.graded_spikes:
        raise ModelError(
            f"{name}: the data has up to {most:g} spikes a step in one channel, and {target.name} "
            "would carry them as one.\nClip the input to 0 and 1, or compile for loihi2."
        )


def is_stock(program: Program, population: IntegerNeurons, target: Target) -> bool:
    """Whether the target runs this layer with no microcode."""
    native = native_of(population)
    if native and native.name in target.native_neurons and native.holds(population.parameters):
        return True
    return target.netx_file and is_voltage_probe(program, population)


def _neurons_are_stock(program: Program, target: Target) -> Iterator[str]:
    for each in program.populations:
        if target.microcode or is_stock(program, each, target):
            continue
        if not isinstance(each, IntegerPopulation):
            yield (
                f"{each.name}: {target.name} has no {each.neuron.name} neuron, and takes no "
                "microcode.\nTrain with LIF neurons, or compile for loihi2."
            )
        elif each.firing:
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
