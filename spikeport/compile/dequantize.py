"""A Program as a Network in the float model's units: its weights, without its truncation."""

from dataclasses import replace

import numpy as np

from spikeport.graph import (
    FloatNeurons,
    Input,
    IntegerNeurons,
    IntegerPopulation,
    Network,
    Population,
    Program,
    Projection,
    encoding,
    linear,
)
from spikeport.graph.program import DECAY_UNITY, STATE_LIMIT, STATE_SHIFT
from spikeport.neuro_sim.result import Trace
from spikeport.support.errors import ModelError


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


def float_population(integers: IntegerNeurons) -> FloatNeurons:
    if isinstance(integers, IntegerPopulation):
        return _float_lif(integers)
    if integers.source is None:
        raise ModelError(f"{integers.name}: its neurons were defined in integers alone.")
    return integers.source


def float_states(integers: IntegerNeurons, trace: Trace) -> dict[str, np.ndarray]:
    """The recorded states as those of `float_population`, each (samples, steps, neurons)."""
    states = {name: each.reshape(*each.shape[:2], -1) for name, each in trace.states.items()}
    if isinstance(integers, IntegerPopulation):
        states["current"] = states["current"] - _first_current(integers)
        return {name: values / integers.scale for name, values in states.items()}
    return {name: values / integers.state_scales[name] for name, values in states.items()}


def _first_current(integers: IntegerPopulation) -> np.ndarray:
    """A current that starts away from zero is one that a bias pulls the other way."""
    return np.asarray(integers.initial_current * (integers.current_decay < DECAY_UNITY - 1))


def _float_lif(integers: IntegerPopulation) -> Population:
    scale = integers.scale
    current_keep = 1 - (integers.current_decay + 1) / DECAY_UNITY
    start = _first_current(integers)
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
    step = 2.0**projection.exponent / program.population(projection.target).gain
    sent = source.scale if isinstance(source, Input) else source.message_scale
    if np.ndim(sent):
        weights = linear.times_sources(weights, encoding.by_input(source, sent) * step)
    else:
        weights = replace(weights, values=weights.values * (step * sent))
    return replace(projection, weights=weights, exponent=0)


def _less_offset(
    population: FloatNeurons, port: Input, projections: list[Projection]
) -> FloatNeurons:
    """A Network gets its input as it is, so its biases take the port's offset away."""
    if not np.any(port.offset):
        return population
    offset = np.broadcast_to(port.offset, port.shape).ravel()
    for each in projections:
        if (each.source, each.target) == (port.name, population.name):
            population = population.with_drive(-linear.apply(each.weights, offset), each.port)
    return population
