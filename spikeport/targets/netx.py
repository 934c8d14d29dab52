"""What a .net file holds, and which weights lava-dl's netx loads unchanged."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spikeport.graph import (
    Convolution,
    Firing,
    IntegerNeurons,
    IntegerPopulation,
    Program,
    Projection,
    linear,
)
from spikeport.graph.program import MAX_BIAS_MANTISSA, STATE_SHIFT, has_both_signs
from spikeport.targets.loihi2 import LOIHI2

USE_LAVA = "Compile for loihi2 and use the Lava export (--to lava), which holds any program."
USE_TARGET = "Compile with --target netx, or use the Lava export (--to lava)."
NETX = replace(
    LOIHI2,
    name="netx",
    source=f"Loihi 2's {LOIHI2.source}",
    weight_exponents=False,
    graded_spikes=False,
    microcode=False,
    netx_file=True,
    native_neurons=("lif",),
)


def is_voltage_probe(program: Program, population: IntegerNeurons) -> bool:
    """Whether a layer that sends its voltage can be a stock LIF that never fires.

    Only the host can read that voltage, so no layer may depend on it.
    """
    if not isinstance(population, IntegerPopulation):
        return False
    is_read = any(each.source == population.name for each in program.projections)
    as_lif = replace(population, firing=Firing())
    return population.graded and not is_read and not population.message_shift and as_lif.stock


def forward_and_feedback(program: Program, name: str) -> tuple[list[Projection], list[Projection]]:
    """The projections into a layer from the one before it, and from its own last step."""
    names = list(program.nodes)
    previous, incoming = names[names.index(name) - 1], program.incoming(name)
    return (
        [each for each in incoming if each.source == previous],
        [each for each in incoming if each.source == name and each.delay == 1],
    )


def summed_matrix(projections: list[Projection]) -> np.ndarray:
    """As a .net file has it: one matrix, with no exponent."""
    first, *others = (linear.as_dense(each.weights) * 2.0**each.exponent for each in projections)
    return sum(others, first)


def netx_problems(program: Program) -> Iterator[str]:
    """Why these layers and weights cannot be written as a .net file."""
    for population in program.populations:
        if not isinstance(population, IntegerPopulation):
            yield f"{population.name}: we write only native LIF neurons to netx.\n{USE_LAVA}"
        elif problem := _layout_problem(program, population) or _number_problem(
            program, population
        ):
            yield f"{population.name}: {problem}"
    if program.populations[-1].name != program.output:
        yield f"{program.output}: in netx the output is the last layer.\n{USE_LAVA}"


def _layout_problem(program: Program, population: IntegerNeurons) -> str | None:
    forward, feedback = forward_and_feedback(program, population.name)
    if not forward or len(forward) + len(feedback) < len(program.incoming(population.name)):
        return f"netx holds only a chain of layers, without skip paths or long loops.\n{USE_LAVA}"
    delayed = any(each.delay for each in forward)
    kernels = [each.weights for each in forward if isinstance(each.weights, Convolution)]
    if kernels or len(population.shape) > 1:
        if len(kernels) != len(forward) or feedback or delayed:
            return f"in netx, an image layer has one convolution and no delay.\n{USE_LAVA}"
        if len(kernels) > 1:
            return f"in netx, an image layer has one convolution.\n{USE_TARGET}"
        kernel = kernels[0]
        shapes = program.node(forward[0].source).shape, population.shape
        if shapes != (kernel.input_shape, kernel.output_shape) or not linear.pads_evenly(kernel):
            return f"netx has only 2-D convolutions that pad both sides alike.\n{USE_LAVA}"
    elif delayed:
        synapses = sum(summed_matrix([each]) != 0 for each in forward)
        if feedback or np.max(synapses) > 1:
            return f"netx has one delay a synapse, and none in recurrent layers.\n{USE_LAVA}"
    return None


def _number_problem(program: Program, population: IntegerPopulation) -> str | None:
    mantissa, rest = np.divmod(population.bias, 2**STATE_SHIFT)
    if rest.any() or np.abs(mantissa).max() > MAX_BIAS_MANTISSA:
        return f"netx fixes the bias exponent at 6, which cannot hold these biases.\n{USE_TARGET}"
    first = program.incoming(population.name)[0]
    convolution = isinstance(first.weights, Convolution)
    matrices = (
        [first.weights.values * 2.0**first.exponent]
        if convolution
        else _matrices(program, population.name)
    )
    for weights in matrices:
        most = 254 if has_both_signs(weights) else 255
        if np.any(weights % 1) or not -256 <= weights.min() <= weights.max() <= most:
            return f"netx has no weight exponent: weights must be -256 to 254.\n{USE_TARGET}"
    if convolution:
        return None
    if not any(each.any() for each in matrices):
        return f"netx cannot load a layer whose weights are all zero.\n{USE_LAVA}"
    if change := change_on_loading(matrices):
        return f"netx would {change}.\n{USE_TARGET}"
    return None


def _matrices(program: Program, name: str) -> list[np.ndarray]:
    return [summed_matrix(each) for each in forward_and_feedback(program, name) if each]


def change_on_loading(matrices: list[np.ndarray]) -> str | None:
    """What netx and Lava do to a dense layer's weights, and its recurrent ones, if anything.

    netx picks one format for both, and takes a maximum of zero for mixed signs. Lava then judges
    the signs of each matrix again, and gives one that is of one sign only 8 bits.
    """
    least, most = min(each.min() for each in matrices), max(each.max() for each in matrices)
    if least >= 0:
        return "clip the weights above 255" if most > 255 else None
    if least < -256 or most > 254:
        return "clip the weights to -256..254"
    if most < 0:
        shift = math.floor(math.log2(-256 / least))
    else:
        shift = math.floor(math.log2(min(-128 / least, 127 / most if most else math.inf))) + 1
    one_signed = [each for each in matrices if each.any() and not has_both_signs(each)]
    nine_bits = most >= 0 and shift == 0 and any(np.any(each % 2) for each in matrices)
    if nine_bits and one_signed:
        return "ask for 9 bits for these weights, and Lava would set them to zero"
    if any(each.min() * 2**shift == -256 for each in one_signed):
        return f"scale the weight {least:.0f} to -256, and Lava would clip it"
    return None


def with_loadable_weights(program: Program) -> Program:
    """The program with the weights that netx would spoil moved by a unit or two."""
    projections: list[Projection] = []
    for population in program.populations:
        incoming = program.incoming(population.name)
        is_dense = not any(isinstance(each.weights, Convolution) for each in incoming)
        if is_dense and not _layout_problem(program, population):
            matrices = _matrices(program, population.name)
            if change_on_loading(matrices):
                exponent = int(max(np.abs(each).max() for each in matrices) > 128)
                incoming = [_in_seven_bits(each, exponent) for each in incoming]
        projections += incoming
    return replace(program, projections=tuple(projections))


def _in_seven_bits(projection: Projection, exponent: int) -> Projection:
    """And with no power of two as the lowest of inhibitory weights, which netx scales to -256."""
    steps = projection.weights.values * 2.0 ** (projection.exponent - exponent)
    values = np.clip(np.rint(steps), -127, 127)
    least = int(values.min(initial=0))
    if values.max(initial=0) <= 0 and least < -1 and least.bit_count() == 1:
        values[values == least] -= 1
    weights = replace(projection.weights, values=values)
    return replace(projection, weights=weights, exponent=exponent)
