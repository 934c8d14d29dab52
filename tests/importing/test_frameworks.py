"""SpikingJelly, Norse and Sinabs."""

import norse.torch as norse
import numpy as np
import pytest
import sinabs
import torch
from norse.torch.functional.reset import reset_subtract
from sinabs import activation
from sinabs import layers as sl
from spikingjelly.activation_based import functional, layer, neuron
from torch import nn

import spikeport as sp
from tests.importing.helpers import ALL, Model, assert_same, spikes, strong


def jelly(net, multi_step):
    def run(inputs):
        functional.reset_net(net.eval())
        frames = inputs.transpose(0, 1)
        return (net(frames) if multi_step else torch.stack(list(map(net, frames)))).transpose(0, 1)

    return run


JELLY = {
    "IF": neuron.IFNode,
    "LIF": lambda **options: neuron.LIFNode(3.0, **options),
    "LIF, input kept": lambda **options: neuron.LIFNode(3.0, decay_input=False, **options),
    "PLIF": lambda **options: neuron.ParametricLIFNode(2.5, **options),
    "CUBA": neuron.CUBALIFNode,
}


@pytest.mark.parametrize("kind", JELLY)
@pytest.mark.parametrize("v_reset", [0.0, -0.3, None])
@pytest.mark.parametrize("mode", ["s", "m"])
def test_spikingjelly_neurons(kind, v_reset, mode):
    net = strong(nn.Sequential(layer.Linear(10, 16), JELLY[kind](v_reset=v_reset, v_threshold=0.6)))
    functional.set_step_mode(net, mode)
    network = assert_same(net, (10,), jelly(net, mode == "m"), backends=["brian2"] * (mode == "m"))
    assert sp.quantize(network).populations[0].stock == (v_reset is not None)


@pytest.mark.parametrize("v_reset", [0.0, None])
def test_spikingjelly_fires_on_reaching_the_threshold_exactly(v_reset):
    net = nn.Sequential(layer.Linear(2, 1, bias=False), neuron.IFNode(v_reset=v_reset))
    net[0].weight.data = torch.tensor([[0.25, -0.5]])
    inputs = torch.tensor([1.0, 0]).repeat(1, 8, 1)
    network = sp.from_torch(net, inputs)
    for model in (network, sp.quantize(network)):
        assert sp.simulate(model, inputs).output.ravel().tolist() == [0, 0, 0, 1] * 2


def jelly_cnn():
    net = nn.Sequential(
        layer.Conv2d(2, 8, 3, padding=1, bias=False),
        layer.BatchNorm2d(8),
        neuron.IFNode(),
        layer.MaxPool2d(2, 2),
        layer.Conv2d(8, 4, (1, 3), groups=2),
        neuron.LIFNode(),
        layer.Flatten(),
        layer.Dropout(0.5),
        layer.Linear(4 * 4 * 3, 5),
        neuron.LIFNode(),
    )
    functional.set_step_mode(strong(net, 5), "m")
    net(spikes(6, 3, 2, 8, 10))  # gives the batch norm statistics
    return net


def test_a_spikingjelly_cnn():
    net = jelly_cnn()
    assert_same(net, (2, 8, 10), jelly(net, True), backends=ALL)


def test_a_spikingjelly_model_that_repeats_an_image_and_returns_rates():
    net = Model(
        lambda net, x: net.body(x.unsqueeze(0).repeat(12, 1, 1, 1, 1)).mean(0), body=jelly_cnn()
    )
    images = torch.rand(4, 2, 8, 10)
    held = images[:, None].repeat(1, 12, 1, 1, 1)
    network = sp.from_torch(net, held)
    functional.reset_net(net.eval())
    assert network.output == "body.9"
    assert np.allclose(sp.simulate(network, held).scores, net(images).detach())


LIF = norse.LIFParameters(
    v_th=torch.tensor(0.3), v_leak=torch.tensor(0.1), v_reset=torch.tensor(-0.1)
)
NORSE_CELLS = {
    "LIF": lambda: norse.LIFCell(LIF),
    "LIF, longer step": lambda: norse.LIFCell(dt=0.003),
    "recurrent": lambda: norse.LIFRecurrentCell(16, 16, LIF),
    "box": lambda: norse.LIFBoxCell(norse.LIFBoxParameters(v_th=torch.tensor(0.2))),
    "box, subtracting": lambda: norse.LIFBoxCell(
        norse.LIFBoxParameters(v_th=torch.tensor(0.2), reset_method=reset_subtract)
    ),
    "IAF": norse.IAFCell,
    "LI": norse.LICell,
    "LI box": norse.LIBoxCell,
    "LI linear": lambda: norse.LILinearCell(16, 4),
}


def with_state(net):
    def run(inputs):
        state, outputs = None, []
        for frame in inputs.unbind(1):
            output, state = net(frame, state)
            outputs.append(output)
        return torch.stack(outputs, 1)

    return run


@pytest.mark.parametrize("kind", NORSE_CELLS)
def test_norse_cells(kind):
    net = norse.SequentialState(strong(nn.Linear(10, 16)), NORSE_CELLS[kind]())
    assert_same(net, (10,), with_state(net), backends=["brian2"])


def test_norse_sequences_with_a_readout():
    parts = (
        norse.LIFRecurrent(10, 20, LIF),
        strong(nn.Linear(20, 12)),
        norse.LIF(LIF),
        nn.Linear(12, 3),
        norse.LI(),
    )
    net = norse.SequentialState(*parts)
    assert_same(net, (10,), lambda x: net(x.transpose(0, 1))[0].transpose(0, 1), backends=ALL)


def at_rest(net, run=None):
    def fresh(inputs):
        sinabs.reset_states(net)
        return (run or net)(inputs)

    return fresh


SINABS = {
    "IAF": sl.IAF,
    "IAF, floor": lambda: sl.IAF(min_v_mem=-1.0, spike_threshold=torch.tensor(0.4)),
    "IAF, single": lambda: sl.IAF(
        spike_fn=activation.SingleSpike, reset_fn=activation.MembraneReset()
    ),
    "IAF, two at most": lambda: sl.IAF(
        0.3, activation.MaxSpike(2), activation.MembraneSubtract(0.2)
    ),
    "LIF": lambda: sl.LIF(tau_mem=5.0, tau_syn=3.0, spike_threshold=0.5),
    "LIF, per neuron": lambda: sl.LIF(
        tau_mem=torch.rand(16) * 9 + 2, norm_input=False, train_alphas=True
    ),
    "recurrent": lambda: sl.IAFRecurrent(nn.Linear(16, 16), spike_fn=activation.SingleSpike),
    "leak": lambda: sl.ExpLeak(4.0),
}


@pytest.mark.parametrize("kind", SINABS)
def test_sinabs_neurons(kind):
    net = nn.Sequential(strong(nn.Linear(10, 16)), SINABS[kind]())
    assert_same(net, (10,), at_rest(net), backends=["brian2"])


def test_a_sinabs_cnn_with_batch_and_time_on_one_axis():
    net = nn.Sequential(
        sl.FlattenTime(),
        nn.Conv2d(2, 4, 3, bias=False),
        sl.IAFSqueeze(batch_size=4, min_v_mem=-1.0),
        sl.SumPool2d(2),
        nn.Conv2d(4, 3, 2, padding=1),
        sl.IAFSqueeze(batch_size=4),
        nn.Flatten(),
        nn.Linear(3 * 4 * 5, 5, bias=False),
        sl.IAFSqueeze(batch_size=4),
        sl.UnflattenTime(4),
    )

    def counts(*shape):
        return torch.poisson(torch.full(shape, 0.3))

    assert_same(strong(net, 2), (2, 8, 10), at_rest(net), make=counts, backends=ALL)
