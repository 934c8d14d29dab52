"""A program's answers are those of its model, or the user is told."""

import logging
from dataclasses import replace

import numpy as np
import pytest

import spikeport as sp
from spikeport.compile.quantize.proof import proved_layers
from spikeport.graph import Dense, Firing, Input, Network, Population, Projection, Readout
from spikeport.neuro_sim.run import run
from spikeport.targets.catalog import load_target

pytestmark = pytest.mark.filterwarnings("error::spikeport.SpikeportWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def chain(*layers, readout="sum", **port):
    """From pairs of weights and neuron parameters."""
    names = ["input", *(f"layer{index}" for index in range(len(layers)))]
    return Network(
        Input("input", layers[0][0].shape[1:], **port),
        tuple(
            Population(name, w.shape[:1], **own)
            for name, (w, own) in zip(names[1:], layers, strict=True)
        ),
        tuple(Projection(*names[at : at + 2], Dense(w)) for at, (w, _) in enumerate(layers)),
        names[-1],
        readout=readout,
    )


def spikes(rng, samples, steps, inputs):
    return rng.random((samples, steps, inputs)) < rng.random((samples, 1, inputs)) ** 2


def error(program, network, inputs):
    ours, theirs = (sp.simulate(each, inputs).scores for each in (program, network))
    return np.abs(ours - theirs).sum() / np.abs(theirs).sum()


LEAKY, VOLTAGE = {"voltage_keep": 0.8}, {"firing": None, "voltage_keep": 0.8}


@pytest.mark.parametrize("last", [LEAKY, VOLTAGE | {"voltage_bias": 0.1}])
@pytest.mark.parametrize("calibrated", [True, False])
def test_a_silent_output_is_an_error_though_float_is_silent_too(rng, last, calibrated):
    network = chain((rng.random((6, 8)) / 100, LEAKY), (rng.random((3, 6)), last))
    inputs = spikes(rng, 10, 20, 8) if calibrated else None
    with pytest.raises(
        sp.SpikeportError, match=r"layer1: the output is silent.* layer0 is the first"
    ):
        sp.quantize(network, inputs)
    assert (
        not sp.simulate(sp.quantize(network, inputs, check=False), np.ones((1, 9, 8)))
        .counts["layer0"]
        .spikes
    )


def test_a_detector_that_noise_leaves_silent_compiles():
    pattern = np.arange(40) % 2
    program = sp.quantize(chain(((2 * pattern[None] - 1) / 19, {"voltage_keep": 0})))
    assert sp.simulate(program, np.tile(pattern, (1, 5, 1))).scores == 5


@pytest.mark.parametrize("outputs", [1, 4])
def test_a_large_common_part_does_not_hide_wrong_answers(rng, outputs):
    weights, inputs = rng.normal(0, 0.04, (outputs, 12)), spikes(rng, 60, 20, 12)
    weights[:, 0], inputs[..., 0] = 2.5, True
    network = chain((weights, VOLTAGE))
    target = replace(load_target("loihi2"), weight_exponents=False)
    kept = sp.Fidelity.of(sp.quantize(network, inputs, 3, target, check=False))
    assert kept.layers[0].agreement > 0.95
    with pytest.raises(sp.SpikeportError, match="layer0: the program disagrees grossly"):
        sp.quantize(network, inputs, 3, target)


def test_a_moderate_loss_is_a_warning(rng):
    network = chain((rng.normal(0, 0.5, (30, 20)), LEAKY), (rng.normal(0, 0.5, (8, 30)), LEAKY))
    inputs = spikes(rng, 100, 20, 20)
    with pytest.warns(sp.SpikeportWarning, match="strays from the float model"):
        program = sp.quantize(network, inputs, 2)
    assert 0.5 < sp.Fidelity.of(program).score_agreement < 0.8
    assert sp.Fidelity.of(sp.quantize(network, inputs)).score_agreement > 0.95


def test_near_ties_do_not_count_as_changed_classes(rng):
    weights = rng.normal(size=(2, 20)).repeat(2, axis=0) + rng.normal(0, 0.003, (4, 20))
    measured = sp.Fidelity.of(sp.quantize(chain((weights, VOLTAGE)), spikes(rng, 200, 20, 20), 6))
    assert measured.same_class < 0.9 and measured.clear_changes == 0


@pytest.mark.parametrize(
    "readout", ["last", "max", "mean[300:]", "softmax", Readout(weights=np.linspace(0, 1, 310))]
)
@pytest.mark.parametrize("port", [{"signed": True}, {"graded": True, "held": True, "steps": 310}])
def test_readouts_and_presentations_go_through_every_path(rng, readout, port):
    layers = (rng.normal(0, 0.5, (20, 6)), LEAKY), (rng.normal(0, 0.3, (3, 20)), VOLTAGE)
    network = chain(*layers, readout=readout, **port)
    signs = rng.choice([-1, 1], (2, 24, 1, 6))
    known, fresh = signs * (
        rng.random(signs.shape) if "held" in port else rng.random((2, 24, 310, 6)) < 0.4
    )
    for calibration in (known, None):
        assert error(sp.quantize(network, calibration), network, fresh) < 0.2
    assert sp.sweep_bits(network, known, fresh, bits=[8])[8].score_agreement > 0.8
    if readout == "mean[300:]":
        small = sp.quantize(network, known, max_accuracy_drop=20)
        assert sp.compare(network, small, known).same_class >= 0.6


def test_signed_spikes_cannot_overflow_an_uncalibrated_program(rng):
    weights = rng.normal(size=(1, 3000))
    network = chain((weights, {"voltage_keep": 0.5, "threshold": 50}), signed=True)
    program = sp.quantize(network)
    assert proved_layers(program) == ["layer0"]
    worst = np.sign(weights) * np.array([1, -1])[:, None, None] * np.ones((50, 1))
    assert sp.simulate(program, worst).overflows["layer0"] == (0, 0, 0)


def test_a_readout_that_never_leaks_has_room_and_says_when_that_ends(rng):
    layers = (
        (rng.normal(0, 0.3, (40, 10)), LEAKY),
        (rng.normal(0, 0.1, (4, 40)), {"firing": None, "voltage_bias": 0.01}),
    )
    network = chain(*layers, readout="last")
    program = sp.quantize(network, spikes(rng, 100, 25, 10))
    assert error(program, network, spikes(rng, 10, 1000, 10)) < 0.03
    assert program.metadata["quantization"]["overflow_proved"] == ["layer0"]
    endless = spikes(rng, 2, 100_000, 10)
    for use in (
        lambda: sp.simulate(program, endless),
        lambda: sp.compare(network, program, endless),
    ):
        with pytest.warns(sp.SpikeportWarning, match="layer1: the voltage saturated"):
            use()
    untrue = {"quantization": {"overflow_proved": ["layer0", "layer1"]}}
    assert proved_layers(replace(program, metadata=untrue)) == ["layer0"]


def test_no_proved_layer_overflows_on_its_worst_input(rng):
    proved = 0
    for _ in range(60):
        weights = rng.normal(rng.normal(), 1, (1, 30)) * 10 ** rng.uniform(-2, 1)
        reset = rng.choice(["value", "subtract", "none"])
        firing = rng.choice(
            [
                None,
                Firing(reset=reset),
                Firing(reset=reset, timing="next"),
                Firing(True, reset, max_spikes=3),
            ]
        )
        keeps = {name: rng.choice([0, 0.9, 0.99]) for name in ("current_keep", "voltage_keep")}
        keeps |= {"voltage_keep": 1} if rng.random() < 0.5 else {}
        own = {
            "firing": firing,
            "floor": rng.choice([-np.inf, -1]),
            "reset_level": rng.choice([0, 0.5, 1]),
        }
        program = sp.quantize(chain((weights, own | keeps)), np.ones((1, 3, 30)), check=False)
        worst = np.stack([weights > 0, weights < 0]).repeat(20_000, axis=1)
        if proved_layers(program):
            proved += 1
            assert run(program, worst).overflows["layer0"] == (0, 0, 0)
    assert 10 < proved < 50


@pytest.mark.parametrize("recovers", [True, False])
def test_calibration_removes_saturation_where_it_would_change_spikes(rng, recovers):
    weights = np.array([[-0.9, 0.83], [0.31, 0.17]])
    network, inputs = chain((weights, {"threshold": 2})), np.zeros((1, 5000, 2))
    inputs[:, :2000, 0], inputs[:, 2000:, 1] = 1, recovers
    program = sp.quantize(network, inputs)
    result = sp.simulate(program, inputs)
    assert bool(result.overflows["layer0"].saturations) != recovers
    np.testing.assert_allclose(result.scores, sp.simulate(network, inputs).scores, rtol=0.05)


@pytest.mark.parametrize(("steps", "samples"), [(4, 8), (4, 100), (60, 4)])
def test_calibration_keeps_the_rates_of_a_deep_stack_on_new_data(rng, steps, samples):
    inputs = rng.normal(size=(300, 1, 96)).repeat(steps, axis=1)
    layers, sent = [], inputs
    for _ in range(8):
        weights = rng.normal(size=(96, 96))
        drive = sent @ weights.T
        mean, deviation = drive.mean((0, 1)), drive.std((0, 1))
        layers.append(
            (
                weights / deviation[:, None],
                {"voltage_keep": 0.5, "voltage_bias": 0.1 - mean / deviation},
            )
        )
        network = chain(*layers, graded=True)
        sent = sp.simulate(network, inputs).output
    network = replace(network, input=network.input.graded_up_to(5))
    calibrated, blind = (
        sp.compare(network, sp.quantize(network, known, check=False), inputs[100:]).layers
        for known in (inputs[:samples], None)
    )
    assert all(abs(each.integer_rate / each.float_rate - 1) < 0.05 for each in calibrated)
    agreements = [np.mean([each.agreement for each in layers]) for layers in (calibrated, blind)]
    assert agreements[0] > agreements[1] - 0.01


def test_quantize_announces_its_own_notes_only(rng, caplog):
    network = chain((np.array([[1.0, 1e-3]]), VOLTAGE), graded=True)
    inputs = rng.normal(size=(20, 9, 2)) * [1, 1e3]
    with caplog.at_level(logging.WARNING, "spikeport"):
        program = sp.quantize(replace(network, notes=("from the import",)), inputs)
    assert caplog.messages == [f"note: {program.notes[1]}"] and "scale" in caplog.text
