"""A Program as a Network in the float model's units: its weights, without its truncation."""

from dataclasses import replace

import numpy as np

from spikeport.graph import (
    Input,
    IntegerPopulation,
    Network,
    Population,
    Program,
    Projection,
    encoding,
    linear,
)
from spikeport.graph.program import DECAY_UNITY, STATE_LIMIT, STATE_SHIFT


def dequantize(program: Program) -> Network:
    projections = [_float_projection(program, each) for each in program.projections]
    populations = map(float_population, program.populations)
    return Network(
        program.input,
        tuple(_less_offset(each, program.input, projections) for each in populations),
        tuple(projections),
        program.output,
        program.dt,
        program.notes,
        program.metadata,
        program.readout,
    )


def float_population(integers: IntegerPopulation) -> Population:
    scale = integers.scale
    current_keep = 1 - (integers.current_decay + 1) / DECAY_UNITY
    # A current that starts away from zero is one that a bias pulls the other way.
    start = integers.initial_current * (current_keep > 0)
    # Half a unit off, so that float32 rounding cannot decide a tie.
    inclusive = integers.firing and integers.firing.inclusive
    nudge = (-0.5 if inclusive else 0.5) if integers.binary else 0.0
    return Population(
        integers.name,
        integers.shape,
        integers.firing,
        threshold=((integers.threshold << STATE_SHIFT) + nudge) / scale,
        current_keep=current_keep,
        voltage_keep=1 - integers.voltage_decay / DECAY_UNITY,
        current_bias=-start * (1 - current_keep) / scale,
        voltage_bias=(integers.bias + start) / scale,
        reset_level=integers.reset_level / scale,
        floor=np.where(integers.floor > -STATE_LIMIT, integers.floor / scale, -np.inf),
        initial_voltage=integers.initial_voltage / scale,
    )


def _float_projection(program: Program, projection: Projection) -> Projection:
    source, weights = program.node(projection.source), projection.weights
    step = 2.0 ** (projection.exponent + STATE_SHIFT) / program.population(projection.target).scale
    sent = source.message_scale if isinstance(source, IntegerPopulation) else source.scale
    if np.ndim(sent):
        weights = linear.times_sources(weights, encoding.by_input(source, sent) * step)
    else:
        weights = replace(weights, values=weights.values * (step * sent))
    return replace(projection, weights=weights, exponent=0)


def _less_offset(population: Population, port: Input, projections: list[Projection]) -> Population:
    """A Network gets its input as it is, so its biases take the port's offset away."""
    if not np.any(port.offset):
        return population
    offset = np.broadcast_to(port.offset, port.shape).ravel()
    own = (p for p in projections if (p.source, p.target) == (port.name, population.name))
    added = sum(linear.apply(each.weights, offset) for each in own)
    return replace(population, current_bias=population.current_bias - added)
