import pytest
import snntorch as snn
import torch
from snntorch import utils
from torch import nn
from torch.nn import functional

import spikeport as sp
from tests.importing.helpers import ALL, Model, assert_same, assert_same_answer, spikes, strong


def stepping(net):
    def run(inputs):
        utils.reset(net)
        outputs = [net(frame) for frame in inputs.unbind(1)]
        return torch.stack([each[0] if isinstance(each, tuple) else each for each in outputs], 1)

    return run


class OwnFiring(snn.Leaky):
    def fire(self, voltage):
        return super().fire(voltage) * (voltage < 2)


NEURONS = {
    "Leaky": lambda **options: snn.Leaky(0.9, **options),
    "Synaptic": lambda **options: snn.Synaptic(0.6, 0.8, **options),
    "RLeaky": lambda **options: snn.RLeaky(0.9, linear_features=16, **options),
    "RSynaptic": lambda **options: snn.RSynaptic(0.6, 0.8, linear_features=16, **options),
}


@pytest.mark.parametrize("kind", NEURONS)
@pytest.mark.parametrize("reset", ["subtract", "zero", "none"])
@pytest.mark.parametrize("delay", [True, False])
def test_each_neuron_and_reset(kind, reset, delay):
    def forward(net, inputs):
        state, outputs = net.lif.reset_mem(), []
        state = [torch.zeros(len(inputs), 16)] * (len(state) if isinstance(state, tuple) else 1)
        for frame in inputs.unbind(1):
            spiked, *rest = net.lif(net.fc(frame), *state)
            state = (spiked, *rest) if kind.startswith("R") else rest
            outputs.append(spiked)
        return torch.stack(outputs, 1)

    neurons = NEURONS[kind](reset_mechanism=reset, reset_delay=delay, threshold=0.7)
    module = Model(forward, fc=strong(nn.Linear(10, 16)), lif=neurons)
    assert_same(module, (10,), backends=ALL if reset == "subtract" else ["brian2"])


def test_hidden_state_in_a_sequential_that_has_just_trained():
    net = strong(
        nn.Sequential(
            nn.Conv2d(2, 6, (3, 2), bias=False),
            snn.Leaky(0.5, init_hidden=True),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Dropout(0.0),
            nn.Linear(6 * 3 * 5, 8),
            snn.Leaky(
                torch.rand(8),
                learn_beta=True,
                threshold=torch.rand(8) + 1,
                init_hidden=True,
                output=True,
            ),
        )
    )
    stepping(net)(spikes(5, 6, 2, 9, 11)).sum().backward()
    state = net[1].mem.clone()
    sp.from_torch(net, spikes(2, 5, 2, 9, 11))
    assert net.training and torch.equal(net[1].mem, state)
    network = assert_same(net, (2, 9, 11), stepping(net), backends=ALL)
    assert list(network.nodes) == ["input", "1", "1.max_pool", "6"]


def tutorial_net(held, steps=20):
    def forward(net, data):
        mem1, mem2 = net.lif1.init_leaky(), net.lif2.init_leaky()
        spikes_seen, voltages_seen = [], []
        for step in range(steps):
            spk1, mem1 = net.lif1(net.fc1(data.flatten(1) if held else data[step]), mem1)
            spk2, mem2 = net.lif2(net.fc2(spk1), mem2)
            spikes_seen.append(spk2)
            voltages_seen.append(mem2)
        return torch.stack(spikes_seen, dim=0), torch.stack(voltages_seen, dim=0)

    layers = {
        "fc1": nn.Linear(12, 30),
        "lif1": snn.Leaky(0.95),
        "fc2": nn.Linear(30, 5),
        "lif2": snn.Leaky(0.95),
    }
    return strong(Model(forward, **layers))


@pytest.mark.parametrize("steps", [4, 20])  # with 4, time and batch have the same size
def test_a_time_first_loop(steps):
    net = tutorial_net(False, steps)
    assert_same(net, (12,), lambda x: net(x.transpose(0, 1))[0].transpose(0, 1), steps)


def test_a_held_image_is_graded_input():
    def held(samples, steps, *shape):
        return torch.rand(samples, 1, *shape).repeat(1, steps, 1, 1)

    net = tutorial_net(True)
    network = assert_same(
        net, (3, 4), lambda x: net(x[:, 0])[0].transpose(0, 1), make=held, backends=ALL
    )
    assert network.input.graded and (network.input.held, network.input.steps) == (True, 20)


def test_one_module_used_for_two_layers_and_a_voltage_readout():
    def forward(net, inputs):
        first = second = third = torch.zeros(1)
        spikes_seen, voltages_seen = [], []
        for frame in inputs.unbind(1):
            spiked, first = net.lif(functional.avg_pool2d(net.conv(frame), 2), first)
            spiked, second = net.lif(net.fc1(spiked.view(len(frame), -1)), second)
            spiked, third = net.out(net.fc2(spiked), third)
            spikes_seen.append(spiked)
            voltages_seen.append(third)
        return torch.stack(spikes_seen, 1), torch.stack(voltages_seen, 1)

    parts = {"conv": nn.Conv2d(1, 4, 3), "fc1": nn.Linear(24, 9), "fc2": nn.Linear(9, 3)}
    net = strong(
        Model(forward, lif=snn.Leaky(0.9), out=snn.Leaky(0.8, reset_mechanism="none"), **parts)
    )
    network = assert_same(net, (1, 6, 8), lambda x: net(x)[1], backends=ALL)
    assert list(network.nodes) == ["input", "lif[0]", "lif[1]", "out"]


@pytest.mark.parametrize(
    "options", [{"all_to_all": False, "V": 0.4}, {"conv2d_channels": 3, "kernel_size": 3}]
)
def test_other_recurrent_connections(options):
    net = nn.Sequential(strong(nn.Conv2d(2, 3, 3)), snn.RLeaky(0.8, init_hidden=True, **options))
    assert_same(net, (2, 6, 7), stepping(net), backends=["brian2"])


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [nn.ReLU(), snn.Leaky(0.9, init_hidden=True)],
        lambda: [snn.Lapicque(0.5, init_hidden=True)],
        lambda: [snn.Alpha(0.9, 0.8, init_hidden=True)],
        lambda: [snn.Leaky(0.9, graded_spikes_factor=2.0, init_hidden=True)],
        lambda: [OwnFiring(0.9, init_hidden=True)],
    ],
)
def test_other_neurons_are_traced(layers):
    net = strong(nn.Sequential(nn.Conv2d(1, 2, 3), *layers()))

    def run(inputs):
        net[-1].reset_mem()
        return [net(frame).flatten(1) for frame in inputs.unbind(1)]

    assert_same_answer(sp.from_torch(net, spikes(2, 9, 1, 6, 6)), run, spikes(3, 20, 1, 6, 6))


def test_inhibition_is_refused_by_layer():
    with pytest.warns(UserWarning, match="Inhibition"):
        net = nn.Sequential(nn.Linear(4, 5), snn.Leaky(0.9, init_hidden=True, inhibition=True))
    with pytest.raises(sp.SpikeportError, match=r"^1: .*\n    neurons.py, line"):
        sp.from_torch(net, spikes(2, 5, 4))


@pytest.mark.parametrize("example", [spikes, torch.zeros])
def test_state_that_is_changed_between_steps_is_traced(example):
    def forward(net, inputs):
        first, second = net.lif1.init_leaky(), net.lif2.init_leaky()
        outputs = []
        for frame in inputs.unbind(1):
            spiked, first = net.lif1(net.fc1(frame), first)
            spiked, second = net.lif2(net.fc2(spiked), second * 0.5)
            outputs.append(spiked)
        return outputs

    layers = {
        "fc1": nn.Linear(9, 9),
        "lif1": snn.Leaky(0.9),
        "fc2": nn.Linear(9, 9),
        "lif2": snn.Leaky(0.9),
    }
    net = strong(Model(forward, **layers), 2)
    network = sp.from_torch(net, example(2, 20, 9))
    assert list(network.nodes) == ["input", "lif1", "lif2"]
    assert_same_answer(network, net, spikes(3, 20, 9))
