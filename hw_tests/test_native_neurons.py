"""Each native neuron's integer step is that of Lava's stock process, overflow included."""

from dataclasses import replace

import numpy as np
import pytest

import spikeport as sp
from hw_tests.random_programs import pick
from spikeport.graph import Dense, Input, Program, Projection
from spikeport.neurons import neuron
from spikeport.neurons.definition import initial
from spikeport.targets.loihi2 import LOIHI2
from spikeport.targets.native.catalog import NATIVES, stock_process
from spikeport.targets.native.graded_relu import GRADED_RELU

pytestmark = pytest.mark.filterwarnings("ignore::spikeport.SpikeportWarning")
CONVERTED = [each for each in NATIVES if each.conversion]


def random_parameters(rng, native, size, stock):
    """Small enough to keep the layer busy. Unless `stock`, any may differ by neuron."""
    unit = 64 if "cosine" in native.registers else 1
    spans = {
        "threshold": (1, 150 * unit),
        "lower_threshold": (-150, -1),
        "jump": (0, 60),
        "bias": (-300, 300),
        "bias_mantissa": (-200, 200),
        "bias_exponent": (0, 3),
        "cosine": (0, 2890),
        "sine": (1000, 2890),
        "message_shift": (0, 3),
        "carry": (0, 1),
    }
    parameters = {}
    for name, register in native.registers.items():
        least, most = spans.get(name, register[:2])
        if stock:
            least, most = max(least, register.least), min(most, register.most)
        shape = size if register.per_neuron or not stock else ()
        parameters[name] = rng.integers(least, most + 1, shape)
        if name.endswith("decay") and rng.random() < 0.3:
            parameters[name] = pick(rng, [least, most])
    if rng.random() < 0.6:
        states = map(initial, native.neuron.states)
        parameters |= {name: rng.integers(-2000, 2000, size) for name in states}
    return parameters


def random_native_case(seed, stock, loud=False):
    """One layer of each kind. Each reads the input, and unless it is `loud`, other layers too."""
    rng = np.random.default_rng(seed)
    nodes, projections = [Input("input", (12,))], []
    for index in rng.permutation(len(CONVERTED)):
        native, size = CONVERTED[index], pick(rng, [5, 20, 70])
        parameters = random_parameters(rng, native, size, stock)
        layer = native.population(native.neuron.name, (size,), parameters)
        ports = len(native.neuron.ports)
        links = [(nodes[0], port, 0) for port in range(ports)][:: pick(rng, [1, -1, 2])]
        links += [(nodes[-1], rng.integers(ports), 0)] * (not loud and rng.random() < 0.7)
        links += [(layer, 0, 1)] * (not layer.graded and rng.random() < 0.3)
        for source, port, delay in links:
            weights = Dense(rng.integers(-110, 128, (size, source.size)))
            exponent = -7 if source.graded else 7 if loud else rng.integers(-1, 2)
            projections.append(Projection(source.name, layer.name, weights, delay, exponent, port))
        nodes.append(layer)
    inputs = (rng.random((2, 25, 12)) < 0.4) * (40 if loud else 1)
    program = Program(nodes[0], tuple(nodes[1:]), tuple(projections), nodes[-1].name, target=LOIHI2)
    return program, inputs


@pytest.mark.parametrize(("seed", "loud"), [(0, False), (1, True)])
def test_stock_processes_agree(seed, loud):
    program, inputs = random_native_case(seed, True, loud)
    assert all(layer.stock for layer in sp.fit(program).layers)
    verification = sp.verify(program, inputs)
    assert verification.ok, verification
    assert min(verification.spikes.values()) > 0
    if loud:
        overflows = sp.simulate(program, inputs).overflows
        assert all(overflows[name].saturations for name in ("sigma", "atrlif", "resonate_and_fire"))


def test_what_no_stock_process_holds_agrees_in_microcode():
    program, inputs = random_native_case(3, stock=False)
    assert not any(layer.stock for layer in sp.fit(program).layers)
    assert sp.verify(program, inputs, ["brian2"]).ok


def test_a_native_is_known_by_its_step_and_not_by_its_name():
    layer = GRADED_RELU.population("layer", (3,), {})
    assert stock_process(replace(layer, neuron=replace(layer.neuron, name="mine")))
    define = neuron(
        parameters=dict(layer.parameters), sends="events", name="graded_relu", integer=True
    )
    assert not stock_process(replace(layer, neuron=define(lambda n, drive: abs(drive))))
