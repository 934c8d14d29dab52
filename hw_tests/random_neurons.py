"""Seeded random step functions, and programs around them."""

import math

import numpy as np

from hw_tests.random_programs import pick, random_matrix
from spikeport.graph import (
    Dense,
    GeneralIntegerPopulation,
    GeneralPopulation,
    Input,
    Network,
    Program,
    Projection,
)
from spikeport.neurons import clip, decay, maximum, minimum, neuron, where
from spikeport.neurons.symbols import fold, product, saturate

SENDS = ["spikes", "spikes", "signed spikes", "counts", "events", "values"]


def integer_operation(rng, x, y, z):
    bits = int(pick(rng, [0, 3, 12, 15, 16, 22, 40]))
    return pick(
        rng,
        [
            lambda: x + y,
            lambda: x - y,
            lambda: x * y,
            lambda: abs(x),
            lambda: x // y,
            lambda: minimum(x, y),
            lambda: maximum(x, y),
            lambda: (x > y) | (x >= z),
            lambda: (x != y) & ~(x < z),
            lambda: where(x > y, y, z),
            lambda: where(x, y, z),
            lambda: product(x, y, bits),
            lambda: product(x, int(rng.integers(-(2**15), 2**15)), bits),
            lambda: decay(x, y, bits),
            lambda: decay(x, int(rng.integers(-(2**15), 2**15 + 1)), 15),
            lambda: decay(x, int(rng.integers(2**15 - 500, 2**15 + 1)), 15),
            lambda: x << pick(rng, [y, 2, 6]),
            lambda: x >> pick(rng, [y, 1, 9]),
            lambda: saturate(x, int(pick(rng, [1000, 2**23 - 1]))),
            lambda: fold(x, int(pick(rng, [10, 24]))),
        ],
    )()


def with_ports(step, count):
    one, two = (lambda n, first: step(n, first)), (lambda n, first, second: step(n, first, second))
    return two if count == 2 else one


def random_integer_neuron(rng):
    """Any operations at all, so that they overflow in every way."""
    states = dict.fromkeys([f"state{number}" for number in range(rng.integers(4))], 0)
    sends = pick(rng, SENDS)

    def step(n, *ports):
        values = [*ports, n.small, n.factor, n.large, *(getattr(n, name) for name in states)]

        def operand():
            return values[-1 - min(rng.geometric(0.3) - 1, len(values) - 1)]

        for _ in range(rng.integers(4, 14)):
            values.append(integer_operation(rng, operand(), pick(rng, values), pick(rng, values)))
        for name in states:
            setattr(n, name, saturate(operand() + pick(rng, ports), 2**23 - 1))
        mixed = operand() + ports[-1]
        if sends == "spikes":
            return mixed > n.small
        return clip(mixed, -300, 300) if sends in ("events", "values") else minimum(mixed >> 6, 5)

    parameters = {"small": 0, "factor": 0, "large": 0}
    define = neuron(states=states, parameters=parameters, sends=sends, name="random", integer=True)
    return define(with_ports(step, rng.integers(1, 3)))


def random_integer_case(seed, samples=2, steps=15):
    rng = np.random.default_rng(seed)
    nodes, projections = [Input("input", (12,))], []
    for index in range(2):
        definition, size = random_integer_neuron(rng), pick(rng, [3, 16, 40, 70])
        spans = {"small": 40, "factor": 2**15, "large": 2**22}
        parameters = {
            name: rng.integers(-spans.get(name, 999), spans.get(name, 999), pick(rng, [(), size]))
            for name in definition.parameters
        }
        layer = GeneralIntegerPopulation(f"layer{index}", (size,), definition, parameters)
        links = [(nodes[-1], port, 0) for port in range(len(definition.ports))]
        for source, port, delay in links + [(layer, 0, 1)] * (rng.random() < 0.4):
            weights = random_matrix(rng, (size, source.size), True)
            exponent = rng.integers(-2, 3)
            projections.append(Projection(source.name, layer.name, weights, delay, exponent, port))
        nodes.append(layer)
    inputs = (rng.random((samples, steps, 12)) < 0.4).astype(np.uint8)
    return Program(nodes[0], tuple(nodes[1:]), tuple(projections), nodes[-1].name), inputs


def random_float_neuron(rng):
    """Leaky states that feed one another through random terms, so that it is stable."""
    names = [f"state{number}" for number in range(rng.integers(1, 4))]
    sends, size = pick(rng, SENDS), 10.0 ** rng.integers(-3, 4)

    def term(n, x, y):
        unit = clip(y / size, -1, 1)
        terms = [x, abs(x), maximum(x, n.level), x * unit, x * (y > n.level), where(y < 0, x, -x)]
        return pick(rng, terms) * rng.uniform(-1, 1)

    def step(n, *ports):
        values = [port * size for port in ports]
        for name in names:
            kept = pick(rng, [decay(getattr(n, name), n.keep), 0.5 * getattr(n, name)])
            values.append(kept + values[-1] + term(n, pick(rng, values), pick(rng, values)) / 4)
            setattr(n, name, values[-1])
        last = values[-1]
        return {
            "spikes": last > n.level,
            "signed spikes": (last > n.level) - (last < -n.level),
            "counts": last // n.level,
            "events": where(last > n.level, last, 0),
            "values": last,
        }[sends]

    parameters = {"keep": rng.uniform(0.5, 0.95), "level": size * rng.uniform(0.5, 2)}
    define = neuron(
        states=dict.fromkeys(names, 0.0), parameters=parameters, sends=sends, name="random"
    )
    return define(with_ports(step, rng.integers(1, 3)))


def network_of(definition, rng, strength=1.0, size=24, **parameters):
    """One layer of these neurons, with every port driven; and inputs for it."""
    layer = GeneralPopulation("layer", (size,), definition, parameters)
    projections = tuple(
        Projection(
            "input",
            "layer",
            Dense(rng.normal(0.1, 1, (size, 30)) * strength / math.sqrt(10)),
            port=port,
        )
        for port in range(len(definition.ports))
    )
    inputs = (rng.random((40, 50, 30)) < 0.3).astype(np.uint8)
    return Network(Input("input", (30,)), (layer,), projections, "layer"), inputs
