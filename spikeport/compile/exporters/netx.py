"""Write a Program as a .net file, where the format can hold it exactly."""

from typing import Any

import numpy as np

from spikeport.compile.model_record import RECORD, left_to_the_host, record_of
from spikeport.compile.netx_timing import aligned
from spikeport.graph import Convolution, IntegerPopulation, Program
from spikeport.graph.program import DECAY_UNITY, STATE_SHIFT
from spikeport.support.errors import ModelError
from spikeport.support.files import PathLike
from spikeport.support.hdf5 import write_tree
from spikeport.support.notes import announce
from spikeport.targets.catalog import TARGETS
from spikeport.targets.netx import USE_TARGET, forward_and_feedback, summed_matrix
from spikeport.targets.rules import broken_rules

_NEVER_FIRES = 2**18 - 1  # slayer's threshold for a readout; 64 times it is past any voltage


def write_netx(program: Program, path: PathLike) -> None:
    if problems := broken_rules(program, TARGETS["netx"]):
        hint = (
            "" if "--to lava" in problems[0] else "\nThe Lava export (--to lava) holds it as it is."
        )
        raise ModelError(problems[0] + hint)
    _check_first_state(program)
    layers: list[dict[str, Any]] = [{"type": ["input"], "shape": program.input.shape}]
    for population in program.populations_of(IntegerPopulation, "netx"):
        layer = _neurons(population) | _synapses(program, population)
        if layer["type"] != ["conv"] and layers[-1]["type"] == ["conv"]:
            layers.append({"type": ["flatten"]})
        layers.append(layer)
    numbered = {str(number): layer for number, layer in enumerate(layers)}
    write_tree(path, {"layer": numbered, RECORD: record_of(program)})
    announce(left_to_the_host(program, "netx") + _voltage_notes(program))


def _voltage_notes(program: Program) -> list[str]:
    last = program.population(program.output)
    if last.fires:
        return []
    return [
        f"{last.name} never fires. In netx, read its `neuron.v` and divide by {last.scale:.9g}."
    ]


def _neurons(population: IntegerPopulation) -> dict[str, Any]:
    layer: dict[str, Any] = {
        "name": population.name,
        "scale": population.scale,
        "neuron": {
            "type": "CUBA",
            "iDecay": int(population.current_decay) + 1,
            "vDecay": int(population.voltage_decay),
            "vThMant": int(population.threshold) if population.firing else _NEVER_FIRES,
            "refDelay": 1,
            "gradedSpike": False,
        },
    }
    if population.bias.any():
        bias = np.broadcast_to(population.bias >> STATE_SHIFT, population.size)
        layer["bias"] = bias.reshape(population.shape).T  # Lava's axes are (x, y, channel)
    return layer


def _synapses(program: Program, population: IntegerPopulation) -> dict[str, Any]:
    forward, feedback = forward_and_feedback(program, population.name)
    if isinstance(kernel := forward[0].weights, Convolution):
        geometry = ("stride", "padding", "dilation", "groups")
        return {
            "type": ["conv"],
            "shape": population.shape,
            "weight": (kernel.values * 2.0 ** forward[0].exponent).astype(np.float32),
            **{field: getattr(kernel, field) for field in geometry},
        }
    layer: dict[str, Any] = {
        "type": ["dense"],
        "shape": [population.size],
        "weight": summed_matrix(forward).astype(np.float32),
    }
    if any(each.delay for each in forward):
        layer["delay"] = sum(each.delay * (summed_matrix([each]) != 0) for each in forward)
    if feedback:
        layer |= {"type": ["dense_rec"], "weight_rec": summed_matrix(feedback).astype(np.float32)}
    return layer


def _check_first_state(program: Program) -> None:
    in_netx = aligned(program)
    for number, ours in enumerate(program.populations_of(IntegerPopulation, "netx")):
        theirs = in_netx and in_netx.populations_of(IntegerPopulation, "netx")[number]
        keeps_current = ours.current_decay < DECAY_UNITY - 1
        if (
            np.any(ours.initial_voltage != theirs.initial_voltage)
            or np.any((ours.initial_current != theirs.initial_current) & keeps_current)
            if theirs
            else ours.bias.any()
        ):
            raise ModelError(
                f"{ours.name}: netx lets biases act before the first input arrives, and cannot set "
                f"a first state, so the spikes would differ.\n{USE_TARGET}"
            )
