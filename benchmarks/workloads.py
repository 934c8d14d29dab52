"""Random integer networks of the usual kinds, with thresholds set for a given firing rate."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

import spikeport as sp
from spikeport.graph import (
    Dense,
    Input,
    IntegerPopulation,
    Program,
    Projection,
    Sparse,
    Weights,
    linear,
)

VOLTAGE_DECAY = 410  # keeps 0.9


@dataclass(frozen=True)
class Workload:
    program: Program
    inputs: np.ndarray


def _weights(rng: np.random.Generator, shape: tuple[int, ...], mean: float = 3) -> np.ndarray:
    return np.clip(np.rint(rng.standard_normal(shape, np.float32) * 40 + mean), -127, 127).astype(
        np.int16
    )


def _spikes(rng: np.random.Generator, shape: tuple[int, ...], density: float) -> np.ndarray:
    return (rng.random(shape, np.float32) < density).astype(np.uint8)


def with_rate(program: Program, inputs: np.ndarray, rate: float) -> Workload:
    """Bisect each LIF layer's threshold in turn."""
    for index, population in enumerate(program.populations):
        if not population.name.startswith("lif"):
            continue
        low, high = 0, 20_000
        while high - low > 1:
            populations = list(program.populations)
            populations[index] = replace(population, threshold=(low + high) // 2)
            program = replace(program, populations=tuple(populations))
            counts = sp.simulate(program, inputs[:8, :200]).counts[population.name]
            too_active = counts.spikes > rate * counts.updates
            low, high = ((low + high) // 2, high) if too_active else (low, (low + high) // 2)
    return Workload(program, inputs)


def _chain(shape: tuple[int, ...], layers: list[tuple[Weights, tuple[int, ...]]]) -> Program:
    names = ["input", *(f"lif{number}" for number in range(1, len(layers) + 1))]
    return Program(
        Input("input", shape),
        tuple(
            IntegerPopulation(name, shape, voltage_decay=VOLTAGE_DECAY)
            for name, (_, shape) in zip(names[1:], layers, strict=True)
        ),
        tuple(
            Projection(source, target, weights)
            for (source, target), (weights, _) in zip(
                itertools.pairwise(names), layers, strict=True
            )
        ),
        names[-1],
    )


def _with_feedback(program: Program, weights: Weights) -> Program:
    feedback = Projection("lif1", "lif1", weights, delay=1)
    return replace(program, projections=(*program.projections, feedback))


def dense(
    sizes: tuple[int, ...],
    samples: int,
    steps: int,
    density: float,
    rate: float,
    recurrent: bool = False,
) -> Workload:
    rng = np.random.default_rng(0)
    pairs = itertools.pairwise(sizes)
    program = _chain(sizes[:1], [(Dense(_weights(rng, (to, of))), (to,)) for of, to in pairs])
    if recurrent:
        program = _with_feedback(program, Dense(_weights(rng, (sizes[1],) * 2, mean=0)))
    return with_rate(program, _spikes(rng, (samples, steps, sizes[0]), density), rate)


def analog(sizes: tuple[int, ...], samples: int, steps: int) -> Workload:
    """Real values that change at every step, none of them zero."""
    program = dense(sizes, 1, 1, 0.1, 0.2).program
    first, *others = program.projections
    port = replace(program.input, graded=True, scale=64.0)
    program = replace(program, input=port, projections=(replace(first, exponent=-6), *others))
    inputs = np.random.default_rng(1).standard_normal((samples, steps, sizes[0]), np.float32)
    return with_rate(program, inputs, 0.2)


def convolutional(side: int, channels: int, samples: int, steps: int) -> Workload:
    """The layers of the NIR paper's N-MNIST network, with each pooling folded as on import."""
    rng = np.random.default_rng(0)
    shape: tuple[int, ...] = (2, side, side)
    layers: list[tuple[Weights, tuple[int, ...]]] = []
    for outputs, size, stride, pooled in (
        (channels, 5, 2, 0),
        (channels, 3, 1, 0),
        (channels // 2, 3, 1, 1),
    ):
        pooling, between = linear.sum_pooling(shape, 2, 2) if pooled else (None, shape)
        kernel = _weights(rng, (outputs, between[0], size, size))
        weights, shape = linear.convolution(kernel, between, stride, 1)
        layers.append((linear.compose(weights, pooling) if pooling else weights, shape))
    pooling, _ = linear.sum_pooling(shape, 2, 2)
    layers.append((linear.compose(Dense(_weights(rng, (256, pooling.shape[0]))), pooling), (256,)))
    layers.append((Dense(_weights(rng, (10, 256))), (10,)))
    inputs = _spikes(rng, (samples, steps, 2, side, side), 0.01)
    return with_rate(_chain((2, side, side), layers), inputs, 0.05)


def random_sparse(
    rng: np.random.Generator, sources: int, targets: int, each: int, mean: float
) -> Sparse:
    """`each` targets a source, one in each equal stretch of the layer."""
    stretch = targets // each
    chosen = rng.integers(stretch, size=(sources, each), dtype=np.int32)
    chosen += np.arange(each, dtype=np.int32) * stretch
    values = _weights(rng, (sources * each,), mean)
    return Sparse(values, chosen.ravel(), np.arange(sources + 1) * each, targets)


def sparse_program(neurons: int, synapses: int) -> Program:
    rng = np.random.default_rng(0)
    program = _chain((100,), [(random_sparse(rng, 100, neurons, neurons // 100, 80), (neurons,))])
    return _with_feedback(program, random_sparse(rng, neurons, neurons, synapses, -4))


def sparse(neurons: int, synapses: int, steps: int) -> Workload:
    inputs = _spikes(np.random.default_rng(1), (1, steps, 100), 0.05)
    return with_rate(sparse_program(neurons, synapses), inputs, 0.01)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "W1": lambda: dense((1019, 128, 128, 7), 2000, 40, 0.025, 0.2),
    "W1 small": lambda: dense((300, 50, 10), 200, 60, 0.03, 0.15),
    "W1 wide": lambda: dense((2312, 800, 400, 11), 256, 60, 0.02, 0.1),
    "W1 busy": lambda: dense((784, 300, 10), 500, 25, 0.12, 0.2),
    "W1 half full": lambda: dense((784, 300, 10), 500, 25, 0.5, 0.2),
    "W1 analog": lambda: analog((784, 300, 10), 500, 25),
    "W2": lambda: dense((700, 512, 20), 64, 250, 0.03, 0.05, recurrent=True),
    "W2 small": lambda: dense((140, 200, 35), 128, 100, 0.05, 0.08, recurrent=True),
    "W3": lambda: convolutional(34, 16, 16, 100),
    "W3 wide": lambda: convolutional(66, 32, 4, 60),
    "W4": lambda: sparse(20_000, 200, 1000),
    "W4 wide": lambda: sparse(100_000, 100, 300),
}
