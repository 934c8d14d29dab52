import copy

import numpy as np
import pytest
import snntorch as snn
import torch
from snntorch import surrogate
from torch import nn

import spikeport as sp
from spikeport.pulses.networks import rate_loss
from spikeport.train import LI, LIF, FastSigmoid, Rectangle, SpikeLinear


def test_spikes_and_gradients_equal_snntorchs():
    torch.manual_seed(0)
    drive = (torch.randn(4, 30, 20) * 0.6).requires_grad_()
    weighting = torch.randn(4, 30, 20)
    theirs = snn.Leaky(0.8, 0.9, surrogate.fast_sigmoid(5), reset_mechanism="zero")
    expected = torch.stack([theirs(frame)[0] for frame in drive.unbind(1)], dim=1)
    spikes = LIF(0.8, 0.9, surrogate=FastSigmoid(5))(drive)
    assert torch.equal(spikes, expected) and spikes.any()
    torch.testing.assert_close(
        *(torch.autograd.grad((each * weighting).sum(), drive) for each in (spikes, expected))
    )


def test_the_rectangle_is_eq_18():
    assert Rectangle(0.25)(torch.tensor([-0.13, -0.12, 0.12, 0.13])).tolist() == [0, 4, 4, 0]


def test_the_loss_is_eq_17():
    spikes = torch.tensor([[[1.0, 0], [1, 1], [1, 0], [0, 0]]])
    expected = -np.log(0.01 + 0.98 * 0.75) - np.log(1 - (0.01 + 0.98 * 0.25))
    assert rate_loss(spikes, torch.tensor([0])).item() == pytest.approx(expected)


@pytest.mark.parametrize("current_keep", [0, 0.6])
@pytest.mark.parametrize("recurrent", [None, 24])
@pytest.mark.parametrize("reset", ["zero", "subtract"])
def test_our_layers_import_as_they_are(current_keep, recurrent, reset):
    torch.manual_seed(0)
    hidden = LIF(0.8, 0.5, current_keep=current_keep, recurrent=recurrent, reset=reset)
    module = nn.Sequential(nn.Linear(10, 24), hidden, nn.Linear(24, 3), LI(0.7, current_keep))
    example, fresh = (torch.rand(2, 6, 25, 10) < 0.3).float()
    network = sp.from_torch(module, example)
    result = sp.simulate(network, fresh, record=["1"])
    assert np.array_equal(result.traces["1"].output, module[:2](fresh).detach())
    np.testing.assert_allclose(result.output, module(fresh).detach(), atol=1e-4)
    assert result.counts["1"].spikes > 100
    assert sp.quantize(network).population("1").stock == (reset == "zero")


@pytest.mark.parametrize("current_keep", [0, 0.6])
@pytest.mark.parametrize("recurrent", [None, 70])
@pytest.mark.parametrize("reset", ["zero", "subtract"])
@pytest.mark.parametrize("detach", [True, False])
@pytest.mark.parametrize("density", [0.05, 0.5])
def test_the_fused_paths_equal_plain_torch(current_keep, recurrent, reset, detach, density):
    torch.manual_seed(0)
    neurons = LIF(
        0.8, 0.3, current_keep=current_keep, recurrent=recurrent, reset=reset, detach_reset=detach
    )
    fast = nn.Sequential(SpikeLinear(150, 70), neurons, SpikeLinear(70, 9))
    plain = copy.deepcopy(fast).double()  # the fused paths are for float32 alone
    inputs = (torch.rand(3, 15, 150) < density).to(torch.uint8) * 2
    outputs = [each(inputs) for each in (fast, plain)]
    torch.testing.assert_close(outputs[0], outputs[1].float())
    for output in outputs:
        output.square().sum().backward()
    for ours, theirs in zip(fast.parameters(), plain.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() < 1e-4 * theirs.grad.norm()
    imported = sp.simulate(sp.from_torch(fast, inputs), inputs).output
    np.testing.assert_allclose(imported, outputs[0].detach(), atol=1e-4)
