"""How input reaches a module: held frames, the order of axes, and the kind of the port."""

import numpy as np
import pytest
import snntorch as snn
import torch
from spikingjelly.activation_based import functional, layer, neuron
from torch import nn

import spikeport as sp
from spikeport.train import LIF, EnergyMeter
from tests.importing.helpers import Model, assert_same_answer, spikes, strong


def holding(steps=25):
    def forward(net, frame):
        voltage, total = net.lif.init_leaky(), 0
        for _ in range(steps):
            spiked, voltage = net.lif(net.fc(frame), voltage)
            total = total + spiked
        return total

    return strong(Model(forward, fc=nn.Linear(20, 6), lif=snn.Leaky(0.9)))


@pytest.mark.parametrize(
    "arrange", [lambda x: x, lambda x: x[:, None], lambda x: x[:, None].repeat(1, 25, 1)]
)
def test_a_held_frame_runs_and_is_priced_for_the_modules_steps(arrange):
    net, frames = holding(), torch.rand(5, 20) + 0.1
    network = sp.from_torch(net, arrange(torch.rand(3, 20)))
    assert_same_answer(network, lambda x: net(frames), arrange(frames))
    assert sp.simulate(network, frames[:, None]).counts["lif"].macs == 5 * 25 * 20 * 6
    with EnergyMeter(net, arrange(frames))(arrange(frames)) as used:
        net(frames)
    assert used.macs == 25 * 20 * 6


def test_frames_that_differ_are_not_cut_to_the_first():
    with pytest.raises(sp.SpikeportError, match="25 frames that differ"):
        sp.from_torch(holding(), torch.rand(3, 25, 20))


@pytest.fixture
def time_first():
    net = strong(nn.Sequential(layer.Linear(20, 8), neuron.IFNode()))
    functional.set_step_mode(net, "m")
    return net


def rate_coded(samples, steps):
    return (torch.rand(samples, steps, 20) < torch.rand(samples, 1, 20) ** 2).float()


@pytest.mark.parametrize("samples", [1, 4, 25, 40])
def test_a_time_first_example_gets_a_question(time_first, samples):
    inputs = rate_coded(samples, 25)
    with pytest.raises(sp.SpikeportError, match=f"looks like 25 steps of {samples} samples"):
        sp.from_torch(time_first, inputs.transpose(0, 1))
    network = sp.from_torch(time_first, inputs)
    assert_same_answer(network, lambda x: time_first(x.transpose(0, 1)).sum(0), inputs)
    sp.from_torch(time_first, inputs.transpose(0, 1), samples_first=True)


def test_the_order_of_axes_is_announced_only_where_the_data_cannot_tell(time_first):
    assert not sp.from_torch(time_first, rate_coded(10, 25)).notes
    assert (
        "read as 10 samples of 25 steps" in sp.from_torch(time_first, spikes(10, 25, 20)).notes[0]
    )


KINDS = {
    "pixels": (lambda: torch.randint(256, (6, 10, 20)), True),
    "dim, still pixels": (lambda: torch.randint(4, (6, 1, 20)).repeat(1, 10, 1), True),
    "event counts": (lambda: torch.poisson(torch.full((6, 10, 20), 1.5)), False),
    "signed spikes": (lambda: torch.randint(-1, 2, (6, 10, 20)), False),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_kind_of_whole_numbers_is_chosen_and_announced(kind, caplog):
    make, graded = KINDS[kind]
    net, inputs = nn.Sequential(nn.Linear(20, 8), LIF()), make().float()
    network = sp.from_torch(net, inputs)
    assert network.input.graded == graded and "priced as" in caplog.text
    operations = (0, int((inputs != 0).sum()) * 8) if graded else (int(inputs.abs().sum()) * 8, 0)
    counts = sp.simulate(network, inputs).counts["1"]
    assert (counts.acs, counts.macs) == operations
    with EnergyMeter(net, inputs)(inputs) as used:
        net(inputs)
    assert np.allclose([used.acs.item() * 6, used.macs.item() * 6], operations)

    caplog.clear()
    program = sp.quantize(sp.from_torch(net, torch.zeros(2, 10, 20)), inputs)
    assert program.input.graded == graded and "priced as" in caplog.text
    told = sp.from_torch(net, inputs, graded=not graded)
    assert sp.quantize(told, inputs).input.graded != graded


def test_calibration_chooses_for_a_nir_file_unless_told(tmp_path):
    net, pixels = nn.Sequential(nn.Linear(20, 8), LIF()), torch.randint(256, (6, 10, 20))
    sp.export(sp.from_torch(net, spikes(2, 5, 20)), tmp_path / "net.nir", to="nir")
    assert sp.quantize(sp.load(tmp_path / "net.nir"), pixels).input.graded
    assert not sp.quantize(sp.load(tmp_path / "net.nir", graded=False), pixels).input.graded


def test_fractions_cannot_be_called_spikes():
    with pytest.raises(sp.SpikeportError, match="with graded=False"):
        sp.from_torch(nn.Sequential(nn.Linear(3, 3), LIF()), torch.rand(2, 5, 3), graded=False)
