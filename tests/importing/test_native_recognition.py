"""Lava's other neurons, written by hand in torch, land on its stock processes."""

import pytest
import torch

import spikeport as sp
from spikeport.targets.native.catalog import stock_process


def ternary(s, x):
    s.v = 0.8 * s.v + x
    spike = (s.v >= 0.7).float() - (s.v <= -0.7).float()
    s.v = s.v * (1 - spike.abs())
    return spike


def ternary_by_sign_with_a_synapse(s, x):
    s.i = 0.5 * s.i + x
    s.v = s.v * 0.75 * (1 - s.z.abs()) + 0.25 * s.i
    s.z = torch.sign(s.v) * (s.v.abs() > 0.3).float()
    return s.z


def ternary_that_subtracts(s, x):
    s.v = 0.8 * s.v + x
    spike = (s.v > 0.7).float() - (s.v < -0.7).float()
    s.v = s.v - 0.7 * spike
    return spike


def ternary_capped_far_above(s, x):
    s.v = 0.8 * s.v + x
    spike = ((s.v > 0.7) & (s.v < 400)).float() - (s.v < -0.7).float()
    s.v = s.v * (1 - spike.abs())
    return spike


def adaptive_and_refractory(s, x):
    s.v, s.i, s.z = 0.85 * s.v + x, 0.95 * s.i, 0.7 * s.z
    spike = (s.v - s.z - (0.6 + s.i) >= 0).float()
    s.z = s.z + 2 * spike * (0.6 + s.i)
    s.i = s.i + 0.1 * spike
    return spike


def resonating(s, x):
    real, imaginary = 0.8 * s.v - 0.5 * s.i + x, 0.5 * s.v + 0.8 * s.i
    spike = (real >= 0.6).float() * (imaginary >= 0).float() * (s.i < 0).float()
    s.v, s.i = real, imaginary
    return spike


class States:
    def __init__(self, zeros):
        self.v = self.i = self.z = zeros


class Looped(torch.nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.inward, self.outward = step, torch.nn.Linear(12, 20), torch.nn.Linear(20, 3)
        self.inward.weight.data *= 3
        self.inward.bias.data *= step is not resonating  # Lava's RF has no bias

    def forward(self, inputs):
        states = States(torch.zeros(len(inputs), 20))
        return sum(self.outward(self.step(states, self.inward(x))) for x in inputs.unbind(1))


@pytest.mark.parametrize(
    ("step", "process"),
    [
        (ternary, "TernaryLIF"),
        (ternary_by_sign_with_a_synapse, "TernaryLIF"),
        (adaptive_and_refractory, "ATRLIF"),
        (resonating, "RF"),
        (ternary_that_subtracts, None),
        (ternary_capped_far_above, None),
    ],
)
def test_a_spelling_lands_on_the_process_that_behaves_as_it_does(step, process):
    torch.manual_seed(0)
    module, example, fresh = Looped(step), *(torch.rand(2, 30, 25, 12) < 0.3).float()
    network = sp.from_torch(module, example)
    wanted = module(fresh).detach().numpy()
    assert sp.simulate(network, fresh).scores == pytest.approx(wanted, abs=1e-3)
    found = stock_process(sp.quantize(network, example).populations[0])
    assert (found and found.name) == process
