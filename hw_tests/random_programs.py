"""Seeded random programs that reach the corners of the integer arithmetic."""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse

from spikeport.graph import (
    Convolution,
    Dense,
    Firing,
    Input,
    IntegerPopulation,
    Program,
    Projection,
    Sparse,
)

DECAYS = [0, 1, 163, 410, 2048, 4094, 4095]
WEIGHT_RANGES = [(-128, 127), (-90, 127), (0, 255), (-255, 0), (-3, 7)]
INPUT_KINDS = ["spikes", "counts", "large counts", "signed", "graded"]
FLAVOURS = ["stock", "overflow", "anything"]


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_values(rng, shape, limits=None):
    least, most = limits or pick(rng, WEIGHT_RANGES)
    return rng.integers(least, most + 1, shape) * (rng.random(shape) < 0.8)


def random_convolution(rng, input_shape, limits=None):
    channels = input_shape[0]
    groups = pick(rng, [each for each in (1, 1, 2, channels) if channels % each == 0])
    kernel, stride, dilation = rng.integers(1, 4, 2), rng.integers(1, 3, 2), rng.integers(1, 3, 2)
    reach = dilation * (kernel - 1) + 1
    padding = np.maximum(rng.integers(0, 2, 2), (reach - input_shape[1:] + 1) // 2)
    size = (input_shape[1:] + 2 * padding - reach) // stride + 1
    outputs = groups * pick(rng, [1, 2, 3] if groups > 2 else [1, 3, 8, 17])
    values = random_values(rng, (outputs, channels // groups, *kernel), limits)
    return Convolution(values, input_shape, size, stride, padding, dilation, groups)


def random_matrix(rng, shape, allow_sparse, limits=None):
    values = random_values(rng, shape, limits)
    if allow_sparse and rng.random() < 0.4:
        return Sparse.from_matrix(sparse.csc_array(values * (rng.random(shape) < 0.4)))
    return Dense(values)


def random_firing(rng):
    if rng.random() < 0.12:
        return None
    reset = pick(rng, ["value", "subtract", "subtract", "none"])
    if rng.random() < 0.25:
        return Firing(True, reset, "now", pick(rng, [2, 5, 100]))
    return Firing(rng.random() < 0.5, reset, pick(rng, ["now", "next", "both"]))


def random_population(rng, name, shape, flavour):
    size = math.prod(shape)

    def some(least, most):
        return rng.integers(least, most + 1, pick(rng, [(), size]))

    huge = flavour == "overflow"
    population = IntegerPopulation(
        name,
        shape,
        threshold=pick(rng, [0, 2**16, 2**17 - 1] if huge else [0, 20, 100, 400]),
        current_decay=pick(rng, DECAYS[:3] if huge else DECAYS[2:]),
        voltage_decay=pick(rng, DECAYS),
        bias_mantissa=some(-4096, 4095) if huge or rng.random() < 0.6 else 0,
        bias_exponent=some(0, 7 if huge else 1),
        initial_current=some(-9000, 9000) * (rng.random() < 0.3),
        initial_voltage=some(-9000, 9000) * (rng.random() < 0.3),
    )
    if flavour != "anything" or rng.random() < 0.2:
        return population
    firing = random_firing(rng)
    threshold = some(10, 300)
    subtracts = firing is not None and firing.reset == "subtract"
    return replace(
        population,
        firing=firing,
        threshold=threshold,
        current_decay=some(300, 4095),
        voltage_decay=some(0, 4095) * (rng.random() < 0.8),
        reset_level=64 * threshold if subtracts and rng.random() < 0.7 else some(-3000, 9000),
        floor=some(-20_000, 500) if rng.random() < 0.4 else population.floor,
        message_shift=pick(rng, [8, 12]) if firing is None else 0,
    )


def random_case(seed, flavour=None, samples=3, steps=30, sizes=(1, 7, 16, 33, 70, 130)):
    """A program, and inputs for it."""
    rng = np.random.default_rng(seed)
    flavour = flavour or FLAVOURS[seed % len(FLAVOURS)]
    anything = flavour == "anything"
    graded = anything and rng.random() < 0.3
    image = anything and rng.random() < 0.5
    shape = (pick(rng, [1, 2, 4]), *rng.integers(2, 7, 2)) if image else (pick(rng, sizes) + 4,)
    nodes = [Input("input", shape, graded, 16.0 if graded else 1.0)]
    projections = []

    def connect(source, target, weights, delay):
        exponent = rng.integers(4, 8) if flavour == "overflow" else rng.integers(-2, 2)
        exponent -= 4 * source.graded
        projections.append(Projection(source.name, target.name, weights, delay, exponent))

    for index in range(rng.integers(1, 4)):
        source = nodes[-1]
        # The first projection is never all inhibition, so that something happens.
        limits = None if index else pick(rng, WEIGHT_RANGES[:3])
        if len(source.shape) == 3 and source.size < 300 and rng.random() < 0.7:
            weights = random_convolution(rng, source.shape, limits)
            shape = weights.output_shape
        else:
            shape = (pick(rng, sizes),)
            weights = random_matrix(rng, (shape[0], source.size), anything, limits)
        layer = random_population(rng, f"layer{index}", shape, flavour)
        connect(source, layer, weights, pick(rng, [0, 0, 1, 5]) if anything else 0)
        nodes.append(layer)
        extras = [(layer, layer, pick(rng, [1, 1, 3]) if anything else 1)]
        if anything and index:
            extras += [(nodes[-3], layer, pick(rng, [0, 2])), (layer, source, pick(rng, [2, 4]))]
        for sender, receiver, delay in extras:
            if rng.random() < 0.45:
                weights = random_matrix(rng, (receiver.size, sender.size), anything)
                connect(sender, receiver, weights, delay)

    batch = (samples, steps, *nodes[0].shape)
    inputs = (rng.random(batch) < pick(rng, [0.05, 0.3, 0.8])).astype(np.uint8)
    if graded:
        inputs = inputs * rng.normal(0.5, 2, batch)
    elif anything and rng.random() < 0.5:
        inputs = inputs * rng.integers(1, 4, batch)
    return Program(nodes[0], tuple(nodes[1:]), tuple(projections), nodes[-1].name), inputs


def wide_convolution(rng, shape, limits):
    kernel, stride, dilation = rng.integers(1, 4, 2), rng.integers(1, 3, 2), rng.integers(1, 3, 2)
    reach = dilation * (kernel - 1) + 1
    padding = np.maximum(rng.integers(0, 3, 2), (reach - shape[1:] + 1) // 2)
    size = (shape[1:] + 2 * padding - reach) // stride + 1
    values = random_values(rng, (pick(rng, [48, 64, 70, 150, 200]), shape[0], *kernel), limits)
    return Convolution(values, shape, size, stride, padding, dilation)


def wide_case(seed):
    """Two wide convolutions and a dense layer, on any kind of input at any density."""
    rng = np.random.default_rng(seed)
    kind, shape = pick(rng, INPUT_KINDS), (pick(rng, [1, 3, 10]), *rng.integers(2, 6, 2))
    nodes, projections = [Input("input", shape, kind == "graded", signed=kind == "signed")], []
    for name in ("first", "second", "dense"):
        limits = pick(rng, WEIGHT_RANGES[:3] if name == "first" else WEIGHT_RANGES)
        if name == "dense":
            weights = Dense(random_values(rng, (pick(rng, [10, 130]), nodes[-1].size), limits))
        else:
            weights = wide_convolution(rng, nodes[-1].shape, limits)
        firing = pick(rng, [Firing(), Firing(), Firing(True, "subtract", max_spikes=3), None])
        shape = getattr(weights, "output_shape", weights.shape[:1])
        layer = IntegerPopulation(
            name, shape, firing, pick(rng, [1, 300]), message_shift=pick(rng, [6, 14])
        )
        exponent = rng.integers(-4, 1)
        projections.append(
            Projection(nodes[-1].name, name, weights, pick(rng, [0, 0, 2]), exponent)
        )
        nodes.append(layer)
    batch = 2, 7, *nodes[0].shape
    ends = {"spikes": (1, 2), "counts": (1, 4), "large counts": (1, 300), "signed": (-1, 2)}
    inputs = rng.integers(*ends.get(kind, (-900, 900)), batch) * (rng.random(batch) < rng.random())
    program = Program(nodes[0], nodes[1:], projections, "dense")
    return program, inputs.astype(np.uint8 if kind in INPUT_KINDS[:2] else np.float32)
