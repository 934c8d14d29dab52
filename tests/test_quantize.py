from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from torch import nn

import spikeport as sp
from benchmarks import quantization as benchmark
from hw_tests.random_programs import random_case
from spikeport.compile.dequantize import dequantize
from spikeport.compile.quantize.grids import Grid
from spikeport.compile.quantize.rounding import Feedback
from spikeport.compile.quantize.statistics import Moments
from spikeport.graph import Dense, Input, Network, Population, Projection
from spikeport.neuro_sim.run import run
from spikeport.targets.rules import weight_bits
from spikeport.train import LI, LIF, QuantizationAware
from tests.importing.helpers import spikes, strong
from tests.test_engine import seeds

pytestmark = pytest.mark.filterwarnings("error::spikeport.SpikeportWarning")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def digits():
    return benchmark.digits(epochs=12)


def one_layer(weights, feedback=None, **parameters):
    projections = [Projection("input", "lif", Dense(weights))]
    projections += [] if feedback is None else [Projection("lif", "lif", Dense(feedback), 1)]
    layer = Population("lif", weights.shape[:1], **parameters)
    return Network(Input("input", weights.shape[1:]), (layer,), projections, "lif")


def error(model, network, inputs):
    ours, theirs = (sp.simulate(each, inputs).scores for each in (model, network))
    return np.abs(ours - theirs).sum() / np.abs(theirs).sum()


def test_error_feedback_is_the_optimal_brain_surgeons_update():
    rng = np.random.default_rng(0)
    inputs = rng.random((400, 90)) @ rng.random((90, 90)) * np.linspace(2, 1, 90)
    weights, square = rng.normal(size=(5, 90)), (inputs.T @ inputs)[None] / 400
    rounder = Feedback(Dense(weights), [Moments(square, 0 * square, *np.zeros((2, 1, 90)))], False)
    order = rounder.order[0]
    expected, damped = weights[:, order], rounder.square[0][np.ix_(order, order)]
    for column in range(90):
        inverse = np.linalg.inv(damped[column:, column:])
        lost = expected[:, column] - np.clip(np.rint(expected[:, column] * 2), -8, 7) / 2
        expected[:, column:] -= np.outer(lost, inverse[0] / inverse[0, 0])
    np.testing.assert_allclose(rounder.round([Grid(0.5, -8, 7)])[:, order], expected, atol=1e-6)


@settings(max_examples=40)
@given(seeds)
def test_any_network_quantizes_within_its_bits_and_without_overflow(seed):
    program, inputs = random_case(seed, "anything", samples=4, sizes=(1, 7, 33))
    network, rng, bits = dequantize(program), np.random.default_rng(seed), 2 + seed % 7
    jittered = (
        replace(
            p,
            weights=replace(
                p.weights, values=p.weights.values * rng.uniform(0.9, 1.1, p.weights.values.shape)
            ),
        )
        for p in network.projections
    )
    # A loop of voltages with random weights grows without bound, in float too.
    place = list(network.nodes).index
    stable = [
        p
        for p in jittered
        if place(p.source) < place(p.target) or not network.node(p.source).graded
    ]
    network = replace(network, projections=stable)
    for calibration in (inputs, None):
        try:
            result = sp.quantize(network, calibration, bits, check=False)
        except sp.SpikeportError as refusal:
            assert calibration is None and "told from zero" in str(refusal)
            continue
        assert all(weight_bits(each.weights.values) <= bits for each in result.projections)
        given, safe = inputs, list(result.nodes)[1:]
        if calibration is None:
            given, safe = inputs > 0, result.metadata["quantization"]["overflow_proved"]
        assert all(run(result, given).overflows[name][:2] == (0, 0) for name in safe)


def test_digits_keep_their_accuracy(digits):
    network, calibration, test, labels = digits
    in_float = sp.simulate(network, test).accuracy(labels)
    assert in_float > 0.9
    for bits, allowed in ((8, 0.003), (4, 0.01)):
        program = sp.quantize(network, calibration, bits)
        assert sp.simulate(program, test).accuracy(labels) >= in_float - allowed
    assert (
        error(program, network, test)
        < error(benchmark.round_to_nearest(network, 4), network, test) / 2
    )


def test_the_cnn_at_four_bits_has_half_the_error_of_rounding(samples):
    network = sp.load(samples / "nir" / "cnn_sinabs.nir", reset="zero")
    inputs = sp.load_data(samples / "nmnist", steps=300).inputs
    ours, theirs = sp.quantize(network, inputs[:40], 4), benchmark.round_to_nearest(network, 4)
    assert error(ours, network, inputs[40:]) <= error(theirs, network, inputs[40:]) / 2


@pytest.mark.parametrize(
    ("file", "reset"), [("bias_zero", "zero"), ("noBias_subtract", "subtract")]
)
def test_braille_has_half_the_error_of_rounding(samples, file, reset):
    network = sp.load(samples / "nir" / f"braille_noDelay_{file}.nir", reset=reset)
    program, test = (
        sp.quantize(network, benchmark.random_spikes(0, 200)),
        benchmark.random_spikes(1, 2000),
    )
    assert (
        error(program, network, test)
        <= error(benchmark.round_to_nearest(network, 8), network, test) / 2
    )
    assert (
        benchmark.clear_agreement(*(sp.simulate(x, test).scores for x in (program, network)))
        >= 0.98
    )
    for float_layer, layer in zip(network.populations, program.populations, strict=True):
        counts = [
            sum(np.count_nonzero(p.weights.values) for p in g.incoming(layer.name))
            for g in (program, network)
        ]
        assert counts[0] <= counts[1] and float_layer.name == layer.name
    assert sp.verify(program, test[:2]).ok


def test_a_few_huge_negative_weights_do_not_swallow_the_range():
    weights = np.random.default_rng(0).uniform(0, 0.1, (20, 30))
    weights[0, :2] = -40
    network, inputs = one_layer(weights, voltage_keep=0.9), spikes(20, 50, 30)
    assert error(benchmark.round_to_nearest(network, 8), network, inputs) == 1
    assert error(sp.quantize(network), network, inputs) < 0.01


def test_tiny_weights_behind_a_long_time_constant_still_fire():
    weights = np.random.default_rng(0).uniform(0, 2e-4, (10, 40))
    network, inputs = one_layer(weights, voltage_keep=0.999), spikes(3, 4000, 40, density=0.5)
    assert error(sp.quantize(network), network, inputs) < 0.05


def test_a_huge_bias_does_not_wrap():
    network = one_layer(
        np.full((2, 3), 0.001), voltage_keep=0.5, voltage_bias=[90, 30], threshold=100
    )
    assert sp.simulate(sp.quantize(network), spikes(1, 20, 3)).scores.tolist() == [[10, 0]]


def test_no_input_overflows_an_uncalibrated_program():
    weights = np.random.default_rng(0).uniform(0, 1, (4, 3000))
    program = sp.quantize(one_layer(weights, current_keep=0.98, threshold=500))
    assert program.metadata["quantization"]["overflow_proved"] == ["lif"]
    assert sp.simulate(program, np.ones((1, 500, 3000))).overflows["lif"][:2] == (0, 0)


def test_calibration_buys_precision_but_no_overflow_in_rare_samples(monkeypatch):
    monkeypatch.setattr("spikeport.compile.quantize.calibration._MOST_STEPS", 60)
    network = one_layer(np.random.default_rng(0).uniform(0, 1, (4, 3000)), threshold=40)
    inputs = spikes(8, 30, 3000, density=0.003)
    scale = sp.quantize(network, inputs).populations[0].scale
    assert scale > 4 * sp.quantize(network).populations[0].scale
    inputs[3] = 1  # not among the samples that the statistics see
    assert sp.simulate(sp.quantize(network, inputs), inputs).overflows["lif"][:2] == (0, 0)


def test_a_chain_of_graded_layers_stays_precise_without_calibration():
    layers = (
        nn.Linear(200, 100),
        LI(0.9),
        nn.Linear(100, 50),
        LIF(),
        nn.Linear(50, 5),
        LI(0.95, 0.8),
    )
    inputs = torch.randn(32, 25, 200) * 3
    network = sp.from_torch(nn.Sequential(*layers), inputs)
    assert error(sp.quantize(network), network, inputs) < 0.06


def test_a_voltage_that_goes_round_a_loop_keeps_its_scale():
    rng, inputs = np.random.default_rng(0), spikes(20, 40, 8)
    network = one_layer(
        rng.normal(size=(6, 8)), rng.normal(0, 0.15, (6, 6)), firing=None, voltage_keep=0.4
    )
    assert error(sp.quantize(network, inputs), network, inputs) < 0.03
    with pytest.raises(sp.SpikeportError, match="lif: its voltage goes round a loop"):
        sp.quantize(network)


@pytest.mark.parametrize(
    ("loud", "message"),
    [(0, "on the calibration data it fires .* silent"), (2, "the program disagrees grossly")],
)
def test_silence_and_gross_error_are_refused_by_layer(loud, message):
    # On the one grid that netx allows, the weights that do the work round to zero.
    weights, inputs = np.random.default_rng(0).uniform(0.02, 0.05, (20, 30)), spikes(30, 40, 30)
    weights[:, :2], inputs[:, :-1, :2] = -100, 0
    weights[:loud, 2:4] = 60 * np.eye(loud, 2)
    with pytest.raises(sp.SpikeportError, match=f"lif: {message}"):
        sp.quantize(one_layer(weights), inputs, 2, "netx")
    assert sp.quantize(one_layer(weights), inputs, 2, "netx", check=False)


def test_an_accuracy_budget_buys_memory_and_operations(digits):
    network, calibration, test, labels = digits
    full, small = (sp.quantize(network, calibration, max_accuracy_drop=x) for x in (None, 2))
    before, after = (sp.simulate(each, test) for each in (full, small))
    assert sp.fit(small).memory_bytes < 0.6 * sp.fit(full).memory_bytes
    assert sp.energy_report(after).synaptic_pj < 0.8 * sp.energy_report(before).synaptic_pj
    assert after.accuracy(labels) >= before.accuracy(labels) - 0.02
    with pytest.raises(sp.SpikeportError, match="20 or more calibration samples"):
        sp.quantize(network, max_accuracy_drop=1)


def test_the_command_reports_each_layer_and_both_accuracies(cli, tmp_path):
    inputs, labels = spikes(40, 20, 8), torch.arange(40) % 3
    network = sp.from_torch(
        strong(nn.Sequential(nn.Linear(8, 9), LIF(), nn.Linear(9, 3), LIF())), inputs
    )
    sp.export(network, tmp_path / "m.nir", "nir")
    np.savez(tmp_path / "x.npz", inputs=inputs, labels=labels)
    command = [
        "compile",
        tmp_path / "m.nir",
        "--calibrate",
        tmp_path / "x.npz",
        "-o",
        tmp_path / "m.spk",
    ]
    report = cli(*command, "--weight-bits", 5, "--json").json()
    result = sp.simulate(sp.load(tmp_path / "m.spk"), inputs)
    assert report["integer_accuracy"] == result.accuracy(labels)
    assert report["float_accuracy"] == sp.simulate(network, inputs).accuracy(labels)
    assert report["layers"][1]["integer_rate"] == pytest.approx(result.output.mean())
    assert report["layers"][1]["bits"] == 5 and "Agreement" in cli(*command).out


@pytest.mark.parametrize("target", ["loihi2", "netx"])
def test_ordinary_programs_export_to_netx(tmp_path, target):
    biased, inputs = target == "netx", spikes(20, 30, 10)
    layers = nn.Linear(10, 20, biased), LIF(recurrent=20), nn.Linear(20, 4, biased), LIF(0.8)
    network = sp.from_torch(strong(nn.Sequential(*layers)), inputs)
    program = sp.quantize(network, target=target)
    sp.export(program, tmp_path / "m.net", "netx")
    assert error(sp.load(tmp_path / "m.net"), program, inputs) == 0
    assert error(program, network, inputs) < 0.1


def train(model, inputs, labels, epochs):
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(epochs):
        for batch in torch.randperm(len(inputs)).split(100):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs[batch]).sum(1) / 2, labels[batch]).backward()
            optimizer.step()


def test_fine_tuning_recovers_accuracy_and_equals_its_program(digits):
    network, calibration, test, labels = digits
    taught = torch.tensor(sp.simulate(network, calibration).predictions)
    model = QuantizationAware(network, calibration, 2)
    first = sp.simulate(model.program(), calibration)
    assert np.array_equal(
        first.output, sp.simulate(sp.quantize(network, calibration, 2), calibration).output
    )
    train(model, calibration, taught, 10)
    program = model.program()
    assert np.array_equal(model(test[:50]).detach(), sp.simulate(program, test[:50]).output)
    assert sp.simulate(program, calibration).accuracy(taught) > first.accuracy(taught)
    assert sp.simulate(program, test).accuracy(labels) > 0.85
    assert max(weight_bits(each.weights.values) for each in program.projections) == 2


def test_aware_gradients_are_those_of_the_float_layers():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.lif = nn.Conv1d(2, 3, 3, 2, 1), LIF(0.8, current_keep=0.5)
            self.fc, self.loop = nn.Linear(12, 8, False), LIF(0.7, recurrent=8, reset="subtract")
            self.head, self.out = nn.Linear(8, 3, False), LI(0.6)

        def forward(self, x):
            hidden = self.lif(self.conv(x.flatten(0, 1)).unflatten(0, x.shape[:2]))
            return self.out(self.head(self.loop(self.fc(hidden.flatten(2)))))

    net, inputs = strong(Net(), 2), spikes(50, 12, 2, 8)
    aware = QuantizationAware(net, inputs)
    for model in (net, aware):
        model(inputs).square().sum().backward()
    assert np.array_equal(aware(inputs).detach(), sp.simulate(aware.program(), inputs).output)
    for theirs, layer in zip((net.conv, net.fc, net.head), aware.layers, strict=True):
        ours = next(w.grad for w in layer.weights if w.numel() == theirs.weight.numel())
        assert (ours.ravel() - theirs.weight.grad.ravel()).norm() < 0.1 * theirs.weight.grad.norm()
