"""A causal convolution over time becomes delayed synapses."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import spikeport as sp
from spikeport.train import LI, LIF
from tests.importing.helpers import ALL, Model, assert_same, spikes, strong


def over_time(convolution, inputs, before=0):
    """From and to (samples, steps, channels, ...), with time last in between."""
    result = convolution(functional.pad(inputs.movedim(1, -1), (before, 0)))
    return result[..., : inputs.shape[1]].movedim(-1, 1)


@pytest.mark.parametrize(
    ("convolution", "before", "shape"),
    [
        (lambda: nn.Conv1d(6, 9, 4), 3, (6,)),
        (lambda: nn.Conv1d(6, 9, 3, padding=4, dilation=2), 0, (6,)),
        (lambda: nn.Conv1d(6, 9, 3, groups=3, bias=False), 2, (6,)),
        (lambda: nn.Conv1d(6, 9, 30), 29, (6,)),  # longer than the example
        (lambda: nn.Conv2d(2, 3, (3, 2), stride=(2, 1), padding=(1, 0)), 1, (2, 7)),
        (lambda: nn.Conv3d(2, 3, (2, 3, 3), padding=(0, 1, 2)), 0, (2, 4, 5)),
    ],
)
def test_a_causal_convolution_means_the_same_at_any_length(convolution, before, shape):
    def forward(net, inputs):
        return net.out(over_time(net.delays, inputs, before))

    net = Model(forward, delays=convolution(), out=LI(0.5))
    network, longer = assert_same(net, shape), spikes(3, 70, *shape)
    np.testing.assert_allclose(sp.simulate(network, longer).output, net(longer).detach(), atol=1e-5)


def test_a_bias_before_the_convolution_starts_late_as_the_padding_does():
    def forward(net, inputs):
        return net.out(over_time(net.delays, net.fc(inputs), 2))

    net = strong(Model(forward, fc=nn.Linear(5, 6), delays=nn.Conv1d(6, 8, 3), out=LIF()))
    assert_same(net, (5,), backends=ALL)


def test_learnt_delays_cost_only_their_taps():
    def forward(net, inputs):
        return net.out(over_time(net.delays, inputs, 39))

    delays = nn.Conv1d(30, 20, 40, bias=False)
    one_tap_a_synapse = functional.one_hot(torch.randint(20, (20, 30)) * 2, 40)
    delays.weight.data = (torch.randn(20, 30, 1) / 3 + 0.05) * one_tap_a_synapse
    network = assert_same(Model(forward, delays=delays, out=LIF()), (30,), steps=60)
    assert {each.delay for each in network.projections} == set(range(1, 40, 2))
    assert sum(each.weights.values.size for each in network.projections) == 30 * 20
    burst = np.zeros((1, 50, 30))
    burst[0, 0] = 1
    assert sp.simulate(network, burst).counts["out"].acs == 30 * 20


@pytest.mark.parametrize(
    ("options", "message"),
    [({"padding": 2}, "looks 2 step.s. ahead"), ({"padding": "same"}, "looks 2 step.s. ahead")],
)
def test_looking_ahead_is_refused_by_layer(options, message):
    def forward(net, inputs):
        return net.out(over_time(net.delays, inputs))

    with pytest.raises(sp.SpikeportError, match=f"^delays: .*{message}"):
        sp.from_torch(
            Model(forward, delays=nn.Conv1d(6, 9, 5, **options), out=LIF()), spikes(3, 20, 6)
        )
