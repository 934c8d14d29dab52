"""Write a Program as a .net file, where the format can hold it exactly."""

from typing import Any

import numpy as np

from spikeport.compile.importers.circuit import blaming
from spikeport.compile.netx_timing import aligned
from spikeport.graph import Convolution, IntegerPopulation, Program, Projection, linear
from spikeport.graph.program import DECAY_UNITY, MAX_BIAS_MANTISSA, STATE_SHIFT, has_both_signs
from spikeport.support.errors import ModelError
from spikeport.support.files import PathLike
from spikeport.support.hdf5 import write_tree
from spikeport.targets.retime import retime

_USE_LAVA = "\nThe Lava export (--to lava) holds any program."
_USE_TARGET = "\nCompile with --target netx, or use the Lava export (--to lava)."


def write_netx(program: Program, path: PathLike) -> None:
    retime(program)
    if program.input.graded:
        raise ModelError(f"{program.input.name}: netx takes spikes, not graded values.{_USE_LAVA}")
    layers: list[dict[str, Any]] = [{"type": ["input"], "shape": program.input.shape}]
    source = program.input.name
    for population in program.populations:
        with blaming(population.name):
            layer = _neurons(population) | _synapses(program, population, source)
        if layer["type"] != ["conv"] and len(layers) > 1 and layers[-1]["type"] == ["conv"]:
            layers.append({"type": ["flatten"]})
        layers.append(layer)
        source = population.name
    if source != program.output:
        raise ModelError(f"{program.output}: in netx the output is the last layer.{_USE_LAVA}")
    _check_first_state(program)
    write_tree(path, {"layer": {str(number): layer for number, layer in enumerate(layers)}})


def _neurons(population: IntegerPopulation) -> dict[str, Any]:
    if not population.stock:
        raise ModelError(
            f"netx has only neurons that reset to zero and share their parameters.{_USE_LAVA}"
        )
    layer: dict[str, Any] = {
        "name": population.name,
        "neuron": {
            "type": "CUBA",
            "iDecay": int(population.current_decay) + 1,
            "vDecay": int(population.voltage_decay),
            "vThMant": int(population.threshold),
            "refDelay": 1,
            "gradedSpike": False,
        },
    }
    if population.bias.any():
        mantissa, rest = np.divmod(
            np.broadcast_to(population.bias, population.size), 2**STATE_SHIFT
        )
        if rest.any() or np.abs(mantissa).max() > MAX_BIAS_MANTISSA:
            raise ModelError(
                f"netx fixes the bias exponent at 6, which cannot hold these biases.{_USE_TARGET}"
            )
        layer["bias"] = mantissa
    return layer


def _synapses(program: Program, population: IntegerPopulation, source: str) -> dict[str, Any]:
    incoming = program.incoming(population.name)
    forward = [each for each in incoming if each.source == source]
    feedback = [each for each in incoming if each.source == population.name and each.delay == 1]
    if len(forward) + len(feedback) < len(incoming):
        raise ModelError(
            f"netx holds only a chain of layers, without skip paths or long loops.{_USE_LAVA}"
        )
    delayed = any(each.delay for each in forward)
    kernels = [each.weights for each in forward if isinstance(each.weights, Convolution)]
    if kernels or len(population.shape) > 1:
        if len(kernels) != len(incoming) or delayed or len(kernels) > 1:
            raise ModelError(
                f"in netx, an image layer has one convolution and no delay.{_USE_TARGET}"
            )
        return _convolution(program, population, forward[0], kernels[0])

    layer: dict[str, Any] = {
        "type": ["dense"],
        "shape": [population.size],
        "weight": _matrix(forward),
    }
    if delayed:
        present = np.array([_matrix([each]) != 0 for each in forward])
        if feedback or present.sum(axis=0).max() > 1:
            raise ModelError(
                f"netx has one delay a synapse, and none in recurrent layers.{_USE_LAVA}"
            )
        layer["delay"] = np.tensordot([each.delay for each in forward], present, 1)
    if feedback:
        layer |= {"type": ["dense_rec"], "weight_rec": _matrix(feedback)}
    return layer


def _convolution(
    program: Program, population: IntegerPopulation, projection: Projection, weights: Convolution
) -> dict[str, Any]:
    shapes = program.node(projection.source).shape, population.shape
    if shapes != (weights.input_shape, weights.output_shape) or not linear.pads_evenly(weights):
        raise ModelError(f"netx has only 2-D convolutions that pad both sides alike.{_USE_LAVA}")
    layer = {
        "type": ["conv"],
        "shape": population.shape,
        "weight": _unshifted(weights.values, projection),
        **{field: getattr(weights, field) for field in ("stride", "padding", "dilation", "groups")},
    }
    if population.bias.any():
        bias = np.broadcast_to(population.bias >> STATE_SHIFT, population.size)
        layer["bias"] = bias.reshape(population.shape).T  # Lava's axes are (x, y, channel)
    return layer


def _matrix(projections: list[Projection]) -> np.ndarray:
    first, *others = (_unshifted(linear.as_dense(each.weights), each) for each in projections)
    return _checked(sum(others, first))


def _unshifted(values: np.ndarray, projection: Projection) -> np.ndarray:
    return _checked(values * 2.0**projection.exponent)


def _checked(weights: np.ndarray) -> np.ndarray:
    least, most = (-256, 254) if has_both_signs(weights) else (-256, 255)
    if np.any(weights % 1) or not least <= weights.min() <= weights.max() <= most:
        raise ModelError(f"netx has no weight exponent: weights must be -256 to 254.{_USE_TARGET}")
    return weights.astype(np.float32)


def _check_first_state(program: Program) -> None:
    in_netx = aligned(program, False)
    for ours in program.populations:
        theirs = in_netx and in_netx.population(ours.name)
        keeps_current = ours.current_decay < DECAY_UNITY - 1
        if (
            np.any(ours.initial_voltage != theirs.initial_voltage)
            or np.any((ours.initial_current != theirs.initial_current) & keeps_current)
            if theirs
            else ours.bias.any()
        ):
            raise ModelError(
                f"{ours.name}: netx lets biases act before the first input arrives, and cannot set "
                f"a first state, so the spikes would differ.{_USE_TARGET}"
            )
