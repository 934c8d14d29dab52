"""The neurons that Lava has too: their equations, their training and their integers."""

import numpy as np
import pytest
import torch
from torch import nn

import spikeport as sp
from spikeport import train
from spikeport.compile.dequantize import dequantize
from tests.test_neurons import groups, learn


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


def stock(program):
    return [each.stock for each in sp.fit(program).layers]


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("kind", LAYERS)
def test_integers_follow_float_on_the_stock_process_where_it_has_room(kind, bias):
    module, inputs = one_layer(LAYERS[kind][0](), bias)
    network, expected = sp.from_torch(module, inputs), module(inputs[20:]).detach().numpy()
    for calibration in (inputs[:20], None):
        program = sp.quantize(network, calibration)
        assert stock(program) == [not bias or kind in ("ternary", "atrlif", "delta")]
        output = sp.simulate(program, inputs[20:]).output
        assert apart(output.cumsum(1), expected.cumsum(1)) < 0.03
        again = sp.simulate(dequantize(program), inputs[20:]).output
        assert apart(again.cumsum(1), output.cumsum(1)) < 0.03


def test_values_that_differ_by_neuron_need_microcode():
    spread = torch.linspace(0.8, 1.2, 24)
    for layer in (train.ResonateAndFire(8 * spread), train.SigmaDelta(threshold=spread / 9)):
        module, inputs = one_layer(layer)
        program = sp.quantize(sp.from_torch(module, inputs), inputs[:20])
        output, expected = sp.simulate(program, inputs).output, module(inputs).detach().numpy()
        assert stock(program) == [False] and apart(output.cumsum(1), expected.cumsum(1)) < 0.03


def waves(samples, steps):
    speeds, phases = torch.rand(2, samples, 1, 20)
    return torch.sin(torch.arange(steps)[:, None] * speeds * 0.3 + phases * 6)


def chain(first, hidden, last, bias=False):
    torch.manual_seed(0)
    layers = list(first)
    for sizes, neurons in (
        ((20, 48), hidden),
        ((48, 48), hidden),
        ((48, 48), hidden),
        ((48, 8), last),
    ):
        layers += [nn.Linear(*sizes, bias), neurons()]
        nn.init.kaiming_normal_(layers[-2].weight)
    return nn.Sequential(*layers)


def sigma_delta_net(threshold):
    def hidden():
        return train.SigmaDelta(threshold=threshold, bias=torch.randn(48) / 5)

    return chain([train.Delta(threshold=threshold)], hidden, train.Sigma)


def test_a_sigma_delta_net_is_a_relu_net_on_stock_processes(tmp_path):
    module, inputs, fresh = sigma_delta_net(0.0), waves(20, 40), waves(4, 100)
    expected = fresh
    for weights, neurons in zip(module[1:-2:2], module[2:-2:2], strict=True):
        expected = torch.relu(weights(expected) + neurons.bias)
    expected = module[-2](expected).detach().numpy()
    network = sp.from_torch(module, inputs)
    for calibration in (None, inputs):
        sp.quantize(network, calibration).save(tmp_path / "model.spk")
        program = sp.load(tmp_path / "model.spk")
        result = sp.simulate(program, fresh)
        assert all(stock(program)) and apart(result.output, expected) < 0.025
    stream = sp.Stream(program)
    assert np.array_equal([stream.step(frame) for frame in fresh[0]], result.output[0])
    assert sp.verify(program, fresh[:2, :15]).ok


def test_errors_do_not_pile_up_in_a_long_stream():
    module, stream = sigma_delta_net(0.02), waves(1, 20_000)
    network = sp.from_torch(module, stream[:, :20])
    expected = sp.simulate(network, stream).output[:, -200:]
    for program in (sp.quantize(network, stream), sp.quantize(network, target="generic")):
        assert stock(program)[1:4] == [False] * 3 and not any("rounds" in x for x in program.notes)
        assert apart(sp.simulate(program, stream).output[:, -200:], expected) < 0.03


@pytest.mark.parametrize("bias", [False, True])
def test_a_chain_of_graded_relus_needs_no_calibration(bias):
    module, inputs = chain([], train.GradedReLU, train.GradedReLU, bias), waves(10, 40)
    program = sp.quantize(sp.from_torch(module, inputs))
    assert stock(program) == [not bias] * 4
    assert apart(sp.simulate(program, inputs).output, module(inputs).detach().numpy()) < 0.04


@pytest.mark.parametrize(
    "kind", ["ternary", "atrlif", "reset resonator", "graded relu", "sigma-delta"]
)
def test_fine_tuning_learns_and_stays_on_the_stock_process(kind):
    torch.manual_seed(0)
    (inputs, labels), layer = groups(64), LAYERS[kind][0]()
    module = nn.Sequential(nn.Linear(20, 32, False), layer, nn.Linear(32, 4, False), train.Sigma())
    module[0].weight.data *= 3
    aware = train.QuantizationAware(module, inputs, weight_bits=4)
    learn(aware, inputs, labels, 25, 0.03)
    program = aware.program()
    assert all(stock(program)) and sp.simulate(program, inputs).accuracy(labels) > 0.9
