"""A Program as a Network in the float model's units: its weights, without its truncation."""

from dataclasses import replace

import numpy as np

from spikeport.graph import IntegerPopulation, Network, Population, Program, Projection
from spikeport.graph.program import DECAY_UNITY, STATE_LIMIT, STATE_SHIFT


def dequantize(program: Program) -> Network:
    return Network(
        program.input,
        tuple(map(float_population, program.populations)),
        tuple(_float_projection(program, each) for each in program.projections),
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
    source = program.node(projection.source)
    sent = source.message_scale if isinstance(source, IntegerPopulation) else source.scale
    step = (
        2.0 ** (projection.exponent + STATE_SHIFT)
        * sent
        / program.population(projection.target).scale
    )
    weights = replace(projection.weights, values=projection.weights.values * step)
    return replace(projection, weights=weights, exponent=0)
