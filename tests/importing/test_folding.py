"""Linear layers fold into kernels, or are kept apart by a relay. None is expanded."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import spikeport as sp
from benchmarks.deep_models import EachStep
from hw_tests.random_programs import random_convolution
from spikeport.compile.importers.circuit import Circuit, Signal
from spikeport.graph import Convolution, Dense, Input, Population, Sparse, linear
from spikeport.train import LIF
from tests.importing.helpers import Model, spikes
from tests.reference import matrix_of
from tests.test_engine import seeds

pytestmark = pytest.mark.filterwarnings("ignore::spikeport.SpikeportWarning")


@given(seeds, st.sampled_from([(1, 5, 9), (4, 6, 3), (6, 1, 8)]))
def test_maps_around_a_convolution_compose_to_their_product(seed, shape):
    rng = np.random.default_rng(seed)
    kernel = random_convolution(rng, shape)
    targets, sources = kernel.shape

    def mixing(outputs, inputs, *places):
        matrix = rng.integers(-1, 2, (outputs, inputs))
        for each in places:
            matrix = np.kron(matrix, each)
        return Sparse.from_matrix(matrix)

    padded = np.eye(shape[1]), np.eye(shape[2], shape[2] - 2, -1)
    channels, pixels = len(kernel.values), np.eye(np.prod(kernel.output_size))
    before = Dense(rng.normal(size=(sources, 3))), mixing(shape[0], 3, *padded), mixing(sources, 9)
    after = Dense(rng.normal(size=(3, targets))), mixing(3, channels, pixels), mixing(9, targets)
    for second, first in [(kernel, x) for x in before] + [(x, kernel) for x in after]:
        product = matrix_of(second).astype(float) @ matrix_of(first)
        np.testing.assert_allclose(matrix_of(linear.compose(second, first)), product, atol=1e-9)
    assert np.array_equal(linear.fan_in(kernel), np.count_nonzero(matrix_of(kernel), axis=1))


def convolution(inputs=32, outputs=32, padding=1):
    layer = nn.Conv2d(inputs, outputs, 3, padding=padding, bias=False)
    nn.init.normal_(layer.weight, 0.3 / inputs**0.5 / 9, 1 / inputs**0.5)
    return layer


def each_step(forward, **parts):
    return EachStep(Model(forward, **parts))


BETWEEN_NEURONS = {
    "even pooling": (lambda: EachStep(nn.AvgPool2d(3), convolution()), []),
    "padding": (lambda: EachStep(nn.ZeroPad2d((0, 1, 2, 1)), convolution(padding=0)), []),
    "joined results": (
        lambda: each_step(
            lambda m, x: torch.cat([m.a(x), m.b(x)], 1), a=convolution(), b=convolution(32, 16)
        ),
        [],
    ),
    "picked channels": (lambda: each_step(lambda m, x: m.a(x[:, 8:]), a=convolution(24)), []),
    "odd pooling": (lambda: EachStep(nn.AvgPool2d(2), convolution()), ["counts"]),
    "mirrored": (lambda: each_step(lambda m, x: m.a(x.flip(3)), a=convolution()), ["spikes"]),
    "two kernels": (lambda: EachStep(convolution(), convolution()), ["values"]),
}


def compiled_without_expanding(module, monkeypatch, moved_spikes=0.04):
    def to_matrix(weights):
        assert weights.synapses < 2**16, "a convolution was expanded"
        return expand(weights)

    expand = Convolution.to_matrix
    monkeypatch.setattr(Convolution, "to_matrix", to_matrix)
    example, fresh = spikes(16, 4, 2, 15, 15), spikes(3, 4, 2, 15, 15)
    network = sp.from_torch(module, example)
    with torch.no_grad():
        expected = module(fresh).numpy()
    assert 0.02 < expected.mean() < 0.6
    assert np.mean(sp.simulate(network, fresh).output != expected) < 1e-4
    for calibration in (example, None):
        program = sp.quantize(network, calibration)
        assert np.mean(sp.simulate(program, fresh).output != expected) < moved_spikes
    assert sp.fit(program, "loihi1").cores
    return network


@pytest.mark.parametrize("kind", BETWEEN_NEURONS)
def test_no_convolution_is_expanded(kind, monkeypatch):
    torch.manual_seed(0)
    between, relays = BETWEEN_NEURONS[kind]
    module = nn.Sequential(EachStep(convolution(2)), LIF(0.5), between(), LIF(0.5))
    network = compiled_without_expanding(module, monkeypatch)
    assert [each.neuron.sends for each in network.populations[1:-1]] == relays


def test_membrane_shortcuts_take_each_kernel_once(monkeypatch):
    def forward(m, x):
        stream = m.stem(x)
        for block in m.blocks:
            stream = stream + block(stream) / 2
        return m.last(stream)

    torch.manual_seed(0)
    blocks = [nn.Sequential(LIF(0.5), EachStep(convolution(16, 16))) for _ in range(5)]
    stem = nn.Sequential(EachStep(convolution(2, 16)), LIF(0.5), EachStep(convolution(16, 16)))
    module = Model(forward, stem=stem, blocks=nn.ModuleList(blocks), last=LIF(0.5))
    # Without relays, seven random layers in a row move 8% of the spikes.
    network = compiled_without_expanding(module, monkeypatch, moved_spikes=0.11)
    # The stem's second kernel has two readers.
    assert sum(isinstance(each.weights, Convolution) for each in network.projections) == 8


@pytest.mark.parametrize(("delay", "relays"), [(0, ["first.relay"]), (1, [])])
def test_a_shared_sum_gets_a_relay_unless_it_is_in_a_loop(delay, relays):
    rng = np.random.default_rng(0)
    one, other = (Dense(rng.normal(size=(64, 64))) for _ in range(2))
    circuit = Circuit(Input("in", (64,)))
    port, first = Signal.of("in", (64,)), Signal.of("first", (64,))
    shared = port.through(one, (64,)) + (first if delay else port).through(other, (64,))
    circuit.add(Population("first", (64,)), shared.delayed(delay))
    circuit.add(Population("second", (64,)), shared + first)
    network = circuit.network("second", None, [])
    assert [name for name in network.nodes if "relay" in name] == relays
