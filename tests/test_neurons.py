"""A neuron is one definition: a user's own goes all the way, as do those that we ship."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import spikeport as sp
from hw_tests.random_neurons import network_of
from spikeport import train
from spikeport.compile.dequantize import dequantize
from spikeport.graph import GeneralPopulation
from spikeport.neurons import decay, maximum, neuron, where
from spikeport.neurons.adaptive_current_lif import adaptive_current_lif
from spikeport.neurons.adaptive_threshold_lif import adaptive_threshold_lif
from spikeport.neurons.izhikevich import izhikevich
from spikeport.neurons.refractory_lif import refractory_lif


@neuron(
    states={"voltage": 0.0, "fatigue": 0.0, "pause": 0},
    parameters={"keep": 0.8, "threshold": 0.5, "recovery": 0.9, "tiring": 0.3, "pause_steps": 1},
)
def tiring(n, drive):
    """Each spike weakens its input for a while, and is followed by a pause."""
    n.voltage = decay(n.voltage, n.keep) + drive * (1 - n.fatigue)
    spike = (n.voltage > n.threshold) & (n.pause <= 0)
    n.voltage = where(spike, 0, n.voltage)
    n.fatigue = decay(n.fatigue, n.recovery) + spike * n.tiring * (1 - n.fatigue)
    n.pause = where(spike, n.pause_steps, maximum(n.pause - 1, 0))
    return spike


def groups(count):
    """The class is the group of five channels that is most active."""
    labels = torch.randint(4, (count,))
    rates = 0.1 + 0.2 * (torch.arange(20) // 5 == labels[:, None])
    return (torch.rand(count, 25, 20) < rates[:, None]).float(), labels


def learn(module, inputs, labels, steps, rate):
    optimizer = torch.optim.Adam(module.parameters(), rate)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(inputs).mean(1), labels).backward()
        optimizer.step()


def test_a_new_neuron_trains_quantizes_runs_streams_saves_exports_and_verifies(tmp_path, cli):
    torch.manual_seed(0)
    threshold = nn.Parameter(torch.full((32,), 0.5))
    hidden = train.NeuronLayer(tiring, threshold=threshold, recurrent=32)
    module = nn.Sequential(nn.Linear(20, 32), hidden, nn.Linear(32, 4), train.LI(0.7))
    (inputs, labels), (fresh, truth) = groups(128), groups(300)
    learn(module, inputs, labels, 40, 0.02)
    expected = module(fresh).sum(1).detach().numpy()
    assert threshold.std() > 0.01 and np.mean(expected.argmax(1) == truth.numpy()) > 0.95

    network = sp.from_torch(module, inputs)
    apart = np.abs(sp.simulate(network, fresh).scores - expected).max(axis=1)
    assert np.mean(apart < 1e-3) > 0.98  # a tie in float may turn one spike
    program = sp.quantize(network, inputs)
    result = sp.simulate(program, fresh, record=["1"], record_state=True)
    assert np.mean(result.predictions == expected.argmax(1)) >= 0.99
    assert list(result.traces["1"].states) == ["voltage", "fatigue", "pause"]
    assert np.array_equal(np.unique(result.traces["1"].states["pause"]), [0, 1])

    stream = sp.Stream(program)
    assert np.array_equal([stream.step(frame) for frame in fresh[0]], result.output[0])
    assert sp.verify(program, fresh, samples=2).ok
    sp.export(program, tmp_path / "lava")
    for to in ("nir", "netx"):
        with pytest.raises(sp.SpikeportError, match=r"^1: .*(tiring|native LIF)"):
            sp.export(program, tmp_path / "refused", to=to)

    # Another process, which has never seen the definition, runs both files.
    np.save(tmp_path / "inputs.npy", fresh)
    for model in (network, program):
        model.save(tmp_path / "model.spk")
        command = "-m", "spikeport", "run", "model.spk", "inputs.npy", "-o", "out.npz"
        subprocess.run([sys.executable, *command], cwd=tmp_path, check=True, capture_output=True)
        assert np.array_equal(
            np.load(tmp_path / "out.npz")["output"], sp.simulate(model, fresh).output
        )
    assert "tiring" in cli("inspect", tmp_path / "model.spk").out
    assert [each.stock for each in sp.fit(program).layers] == [False, False]

    aware = train.QuantizationAware(network, inputs, 16, "generic")
    module.zero_grad()
    for each in (module, aware):
        nn.functional.cross_entropy(each(inputs).mean(1), labels ^ 1).backward()
    ours, theirs = aware.layers[0].weights[0].grad, module[0].weight.grad
    assert (ours - theirs).norm() < 0.05 * theirs.norm()


def by_hand_adaptive_threshold(drives):
    voltage = adaptation = 0
    for drive in drives:
        voltage, adaptation = 0.9 * voltage + drive, 0.98 * adaptation
        yield (spike := voltage > 1 + adaptation)
        voltage, adaptation = voltage * ~spike, adaptation + 0.2 * spike


def by_hand_adaptive_current(drives):
    voltage = current = 0
    for drive in drives:
        voltage = 0.9 * voltage + drive - current
        yield (spike := voltage > 1)
        voltage = voltage * ~spike
        current = 0.95 * current + 0.01 * voltage + 0.05 * spike


def by_hand_refractory(drives):
    voltage, last_spike = 0, -9
    for step, drive in enumerate(drives):
        voltage = (0.9 * voltage + drive) * (step > last_spike + 2)
        yield (spike := voltage > 1)
        voltage, last_spike = voltage * ~spike, np.where(spike, step, last_spike)


def by_hand_izhikevich(drives):
    v, u = -65, -13
    for drive in drives:
        v, u = v + 0.04 * v**2 + 5 * v + 140 - u + drive, u + 0.02 * (0.2 * v - u)
        yield (spike := v >= 30)
        v, u = np.where(spike, -65, v), u + 8 * spike


SHIPPED = {
    "adaptive threshold": (
        adaptive_threshold_lif,
        train.AdaptiveThresholdLIF,
        by_hand_adaptive_threshold,
        1,
    ),
    "adaptive current": (
        adaptive_current_lif,
        train.AdaptiveCurrentLIF,
        by_hand_adaptive_current,
        1,
    ),
    "refractory": (refractory_lif, train.RefractoryLIF, by_hand_refractory, 1),
    "izhikevich": (izhikevich, train.Izhikevich, by_hand_izhikevich, 12),
}


def share_apart(ours, theirs):
    assert theirs.sum() > 300
    return np.sum(ours != theirs) / 2 / theirs.sum()


@pytest.mark.parametrize("kind", SHIPPED)
def test_a_shipped_neuron_follows_its_equations_everywhere(kind):
    definition, layer, by_hand, strength = SHIPPED[kind]
    network, inputs = network_of(definition, np.random.default_rng(0), strength)
    drives = inputs @ network.projections[0].weights.values.T.astype(float)
    expected = np.stack(list(by_hand(drives.swapaxes(0, 1))), axis=1)
    assert share_apart(sp.simulate(network, inputs).output, expected) < 0.002

    given = torch.tensor(drives, requires_grad=True)
    spikes = layer()(given)
    assert share_apart(spikes.detach().numpy(), expected) < 0.002
    spikes.sum().backward()
    assert given.grad.isfinite().all() and given.grad.sum() > 0

    for calibration in (inputs[:20], None):
        precise = sp.quantize(network, calibration, 16, "generic")
        assert share_apart(sp.simulate(precise, inputs).output, expected) < 0.01
    program = sp.quantize(network, inputs[:20])
    counts = sp.simulate(program, inputs).scores
    assert np.abs(counts - expected.sum(1)).sum() < 0.02 * expected.sum()
    assert (
        share_apart(
            sp.simulate(dequantize(program), inputs).output, sp.simulate(program, inputs).output
        )
        < 0.01
    )


def test_all_of_them_in_one_module_import_and_verify():
    torch.manual_seed(0)
    layers = []
    for _, layer, _, strength in SHIPPED.values():
        layers += [nn.Linear(20, 20), layer(recurrent=20)]
        layers[-2].weight.data = (torch.randn(20, 20) / 3 + 0.15) * strength
    module, (inputs, _) = nn.Sequential(*layers), groups(30)
    network = sp.from_torch(module, inputs)
    assert share_apart(sp.simulate(network, inputs).output, module(inputs).detach().numpy()) < 0.01
    assert sp.verify(sp.quantize(network, inputs, check=False), inputs, samples=2).ok


def test_each_port_gets_its_own_share_of_the_input():
    @neuron(states={"voltage": 0.0}, sends="values")
    def gated(n, signal, gate):
        n.voltage = decay(n.voltage, 0.5) + signal * maximum(gate, 0)
        return n.voltage

    torch.manual_seed(0)
    module, (inputs, _) = nn.Sequential(nn.Linear(20, 12), train.NeuronLayer(gated)), groups(20)
    signal, gate = module[0](inputs).detach().numpy().reshape(20, 25, 2, 6).transpose(2, 0, 1, 3)
    memory = np.tril(0.5 ** np.subtract.outer(np.arange(25.0), np.arange(25)))
    expected = memory @ (signal * np.maximum(gate, 0))
    network = sp.from_torch(module, inputs)
    np.testing.assert_allclose(sp.simulate(network, inputs).output, expected, atol=1e-5)
    output = sp.simulate(sp.quantize(network, inputs), inputs).output
    np.testing.assert_allclose(output, expected, atol=0.03 * np.abs(expected).max())


def assigns(n, drive):
    n.threshold = drive
    return drive > 0


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda n, drive: drive if drive > 0 else 0, "cannot branch on a value"),
        (lambda n, drive: max(drive, 0) > 1, "cannot branch on a value"),
        (lambda n, drive: drive + n.voltage, "not a comparison"),
        (lambda n, drive: drive > n.treshold, "'treshold'. Choose from: voltage, .*threshold"),
        (lambda n, drive: drive / n.threshold > 1, "holds the reciprocal"),
        (lambda n, drive: drive > np.ones(3), "Declare values that differ by neuron"),
        (lambda n, drive: (drive >> 2) > 0, "invalid operation.*shift_right"),
        (lambda n: n.voltage > 0, "must have 1 to 64 ports"),
        (assigns, "assigns threshold, which is not a state"),
    ],
)
def test_a_faulty_definition_is_refused_with_its_cause(step, message):
    with pytest.raises(sp.SpikeportError, match=message):
        neuron(states={"voltage": 0.0}, parameters={"threshold": 1.0}, name="faulty")(step)


def test_an_unknown_parameter_is_refused_with_the_choices():
    for build in (train.RefractoryLIF, lambda **x: GeneralPopulation("a", (1,), refractory_lif, x)):
        with pytest.raises(sp.SpikeportError, match=r"'steps'. Choose from: .*refractory_steps"):
            build(steps=3)
