"""What an example does not show is kept right, or refused by name."""

import pytest
import snntorch as snn
import torch
from spikingjelly.activation_based import layer, neuron
from torch import nn

import spikeport as sp
from spikeport.train import LI, LIF
from tests.importing.helpers import Model, assert_same_answer, spikes, strong


def preparing(prepare, neurons=None):
    body = nn.Sequential(nn.Linear(6, 9), neurons or LIF(), nn.Linear(9, 3), LI(0.5))
    return strong(Model(lambda net, x: net.body(prepare(x)).sum(1), body=body))


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda x: x / 255 if x.max() > 1 else x, "through a branch"),
        (lambda x: x / 2 if float(x.max()) > 5000 else x, r"through float\(\)"),
        (lambda x: x / x.max().item(), r"line \d+: .* through \.item\(\)"),
        (lambda x: x / max(x.flatten().tolist()), r"through \.tolist\(\)"),
        (lambda x: x / float(x.numpy().max()), r"through \.numpy\(\)"),
    ],
)
def test_a_value_taken_from_the_data_is_refused(prepare, message):
    with pytest.raises(sp.SpikeportError, match=message):
        sp.from_torch(preparing(prepare), spikes(3, 10, 6))


@pytest.mark.parametrize(
    "prepare", [lambda x: x.bool().float(), lambda x: (x * 1.5).long().float()]
)
def test_a_cast_that_spikes_would_not_show_is_followed(prepare):
    net = preparing(prepare)
    assert_same_answer(sp.from_torch(net, spikes(3, 10, 6)), net, spikes(3, 10, 6) * 3)


def test_logs_and_assertions_may_look_at_the_data():
    seen = []

    def prepare(inputs):
        assert inputs.max() <= 1
        seen.append(inputs.mean().item())
        return inputs

    net = preparing(prepare)
    assert_same_answer(sp.from_torch(net, spikes(3, 10, 6)), net, spikes(3, 30, 6))


@pytest.mark.parametrize(
    "prepare",
    [
        lambda x: x * 10 / x.shape[1],
        lambda x: x[:, :10],
        lambda x: x[:, :300],
        lambda x: x * (torch.arange(x.shape[1]) > 2)[:, None],
    ],
)
def test_a_module_that_depends_on_its_length_keeps_it(prepare):
    net = preparing(prepare)
    network = sp.from_torch(net, spikes(3, 10, 6))
    assert network.input.steps == 10 and "takes 10" in network.notes[0]
    assert_same_answer(network, net, spikes(3, 10, 6))


class Doubling(LIF):
    def forward(self, inputs):
        return super().forward(inputs * 2) * 0.5


class Clipping(LIF):
    def forward(self, inputs):
        return super().forward(inputs.clamp(max=0.6))


class Rewritten(LIF):
    def forward(self, inputs):
        return LIF.forward(self, inputs)


def patched():
    neurons = LIF()
    neurons.forward = lambda inputs: LIF.forward(neurons, inputs)
    return neurons


def hooked(change):
    neurons = LIF()
    neurons.register_forward_hook(lambda module, given, result: change(result))
    return neurons


@pytest.mark.parametrize("neurons", [Doubling, Clipping, lambda: hooked(lambda result: result * 3)])
def test_what_wraps_a_known_neuron_is_followed(neurons):
    net = preparing(lambda x: x, neurons())
    assert_same_answer(sp.from_torch(net, spikes(3, 10, 6)), net, spikes(3, 30, 6))


@pytest.mark.parametrize(
    ("neurons", "message"),
    [
        (Rewritten, "Rewritten has its own forward"),
        (patched, "LIF has its own forward"),
        (lambda: hooked(torch.sin), "`sin` is not"),
    ],
)
def test_a_subclass_is_not_taken_for_its_parent(neurons, message):
    with pytest.raises(sp.SpikeportError, match=rf"^body\.1: .*{message}"):
        sp.from_torch(preparing(lambda x: x, neurons()), spikes(3, 10, 6))


def test_state_that_is_clipped_beyond_the_examples_reach_is_followed():
    def forward(net, inputs):
        total = 0
        for frame in inputs.unbind(1):
            total = total + net.lif(net.fc(frame))
            net.lif.mem = net.lif.mem.clamp(min=-0.5)
        return total

    net = Model(forward, fc=nn.Linear(6, 4), lif=snn.Leaky(0.9, init_hidden=True))
    network = sp.from_torch(strong(net), torch.zeros(2, 10, 6))
    assert_same_answer(network, net, spikes(3, 30, 6))
    assert network.population("lif")


def test_state_left_in_a_container_is_forgotten():
    net = strong(layer.LinearRecurrentContainer(neuron.IFNode(), 6, 6))
    inputs = spikes(3, 10, 6)
    expected = sum(net(frame) for frame in inputs.unbind(1))
    assert_same_answer(sp.from_torch(net, inputs), lambda x: expected.detach(), inputs)
