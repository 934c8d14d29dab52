"""The neurons that Lava has too: their equations, their training and their integers."""

import numpy as np
import pytest
import torch
from torch import nn

import spikeport as sp
from spikeport import train


def by_hand_ternary(drives):
    current = voltage = 0
    for drive in drives:
        current = 0.5 * current + drive
        voltage = 0.9 * voltage + current
        yield (spike := np.sign(voltage) * (np.abs(voltage) > 1.5))
        voltage = voltage * (spike == 0)


def by_hand_atrlif(drives):
    voltage, threshold, refractory = 0, 1, 0
    for drive in drives:
        voltage, refractory = 0.9 * voltage + drive, 0.9 * refractory
        threshold = 1 + 0.98 * (threshold - 1)
        yield (spike := voltage - refractory >= threshold)
        refractory, threshold = refractory + 2 * threshold * spike, threshold + 0.2 * spike


def by_hand_resonator(drives):
    state = np.zeros(drives.shape[1:], complex)
    for drive in drives:
        before, state = state, state * 0.9 * np.exp(2j * np.pi / 7) + drive
        yield (state.real >= 1) & (state.imag >= 0) & (before.imag < 0)


def by_hand_reset_resonator(drives):
    state = 0
    for drive in drives:
        state = state * 0.9 * np.exp(2j * np.pi / 7) + drive
        yield (spike := state.imag >= 1)
        state = np.where(spike, 1j, state)


def by_hand_delta(values):
    sent = 0
    for value in values:
        yield (change := (value - sent) * (np.abs(value - sent) >= 0.1))
        sent = sent + change


LAYERS = {
    "ternary": (lambda: train.TernaryLIF(current_keep=0.5, threshold=1.5), by_hand_ternary),
    "atrlif": (train.ATRLIF, by_hand_atrlif),
    "resonator": (lambda: train.ResonateAndFire(7, 0.9), by_hand_resonator),
    "reset resonator": (lambda: train.ResonateAndFire(7, 0.9, reset=True), by_hand_reset_resonator),
    "graded relu": (lambda: train.GradedReLU(threshold=0.2), lambda x: x * (x > 0.2)),
    "sigma": (train.Sigma, lambda x: x.cumsum(0)),
    "delta": (lambda: train.Delta(threshold=0.1), by_hand_delta),
    "sigma-delta": (
        lambda: train.SigmaDelta(threshold=0.1, bias=0.3),
        lambda x: by_hand_delta(np.maximum(x.cumsum(0) + 0.3, 0)),
    ),
    "linear sigma-delta": (
        lambda: train.SigmaDelta(threshold=0.1, bias=0.3, activation="linear"),
        lambda x: by_hand_delta(x.cumsum(0) + 0.3),
    ),
}


def apart(ours, theirs):
    """As a share of the size of `theirs`."""
    assert np.count_nonzero(theirs) > 300
    return np.abs(np.subtract(ours, theirs, dtype=float)).sum() / np.abs(theirs).sum()


def one_layer(layer, bias=False):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(30, 24, bias=bias), layer)
    module[0].weight.data = torch.randn(24, 30) / 3 + 0.03
    return module, (torch.rand(40, 50, 30) < 0.3).float()


@pytest.mark.parametrize("kind", LAYERS)
def test_a_layer_follows_its_equations_and_imports(kind):
    layer, by_hand = LAYERS[kind]
    module, inputs = one_layer(layer())
    drives = module[0](inputs).detach().double().numpy()
    expected = np.stack(list(by_hand(drives.swapaxes(0, 1))), axis=1)
    output = module(inputs)
    assert apart(output.detach().numpy(), expected) < 0.002
    assert apart(sp.simulate(sp.from_torch(module, inputs), inputs).output, expected) < 0.002
    output.sum().backward()
    assert module[0].weight.grad.isfinite().all() and module[0].weight.grad.sum() > 0


def test_a_resonator_learns_its_period_and_takes_complex_input():
    period = nn.Parameter(torch.linspace(5, 12, 12))
    module, inputs = one_layer(train.ResonateAndFire(period, complex_input=True))
    output = module(inputs)
    output.sum().backward()
    assert output.shape == (40, 50, 12) and period.grad.count_nonzero() == 12
    network = sp.from_torch(module, inputs)
    assert {each.port for each in network.projections} == {0, 1}
    assert apart(sp.simulate(network, inputs).output, output.detach().numpy()) < 0.002
