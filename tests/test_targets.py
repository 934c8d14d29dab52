"""A target owns the chip's widths, timing, neurons and prices, and a Program carries it whole."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

import spikeport as sp
from hw_tests.random_programs import random_case
from spikeport.graph import Dense, Input, Network, Population, Projection
from spikeport.targets.catalog import load_target
from spikeport.train import QuantizationAware
from tests.reference import count_operations, matrix_of
from tests.test_engine import seeds, sent_by_all

OWN_CHIP = """
neurons_per_core = 10
max_weight_bits = 12
max_delay = 200
pipelined = false
sum_bits = 20
state_bits = 20
constant_bits = 12
rounding = "toward zero"
native_neurons = []

[prices]
ac_pj = 2.5
"""


def excitation_and_inhibition(delay=100, loop=True):
    rng = np.random.default_rng(0)
    layers = [Population(name, (size,), voltage_keep=0.9) for name, size in (("e", 30), ("i", 8))]
    projections = [
        Projection("input", "e", Dense(rng.normal(0.05, 0.2, (30, 20)))),
        Projection("input", "e", Dense(rng.normal(0, 0.2, (30, 20))), delay),
        Projection("e", "i", Dense(rng.uniform(0, 0.2, (8, 30)))),
        Projection("i", "e", Dense(-rng.uniform(0, 0.2, (30, 8))), 1 if loop else 2),
    ]
    inputs = rng.random((12, 150, 20)) < 0.3
    return Network(Input("input", (20,)), layers, projections, "e"), inputs


def test_without_lavas_timing_a_long_delay_wide_weights_and_a_short_loop_compile(tmp_path, caplog):
    network, inputs = excitation_and_inhibition()
    sp.quantize(network, inputs[:6], 16, "generic").save(tmp_path / "model.spk")
    program = sp.load(tmp_path / "model.spk")
    assert program.target == load_target("generic") and sp.fit(program).ok
    assert max(np.abs(each.weights.values).max() for each in program.projections) > 2**14
    ours, theirs = (sp.simulate(each, inputs[6:]).scores for each in (program, network))
    assert np.abs(ours - theirs).sum() < 0.01 * theirs.sum()

    verification = sp.verify(program, inputs, samples=2)
    assert verification.ok and [each.backend for each in verification.comparisons] == ["brian2"]
    assert "Only Brian2 checks this program" in caplog.text
    for refused in (
        lambda: sp.export(program, tmp_path / "lava"),
        lambda: sp.verify(program, inputs, "lava"),
    ):
        with pytest.raises(sp.SpikeportError, match="Lava needs 2 steps"):
            refused()
    assert not sp.fit(program, "loihi2").ok


@pytest.mark.parametrize(
    ("options", "bits", "message"),
    [
        ({"delay": 3}, 8, "Lava needs 2 steps.*\n.*generic"),
        ({"loop": False}, 8, "delay of 100 steps exceeds loihi2's limit of 62"),
        ({"delay": 3, "loop": False}, 16, "2 to 8 bits"),
    ],
)
def test_loihi2_refuses_each_of_the_three(options, bits, message):
    with pytest.raises(sp.SpikeportError, match=message):
        sp.quantize(*excitation_and_inhibition(**options), bits)


@settings(max_examples=15)
@given(seeds)
@pytest.mark.filterwarnings("ignore::spikeport.SpikeportWarning")
def test_weights_of_16_bits_give_the_matrix_product_and_count_once(seed):
    program, inputs = random_case(seed, "anything", samples=1, steps=6, sizes=(7, 40, 140))
    rng, (layer, *_), wire = (
        np.random.default_rng(seed),
        program.populations,
        program.projections[0],
    )
    values = wire.weights.values * 127 + rng.integers(-300, 300, wire.weights.values.shape)
    wire = replace(wire, weights=replace(wire.weights, values=values), delay=0, exponent=-7)
    layers = (replace(layer, current_decay=4095),)
    program = sp.Program(program.input, layers, (wire,), layer.name, target=load_target("generic"))
    result = sp.simulate(program, inputs, record="all", record_state=True)
    sent = sent_by_all(program, inputs, result)
    expected = 64 * np.floor(sent["input"] @ matrix_of(wire.weights).T / 128)
    within = np.abs(expected) < 2**23
    assert np.array_equal(
        result.traces[layer.name].current.reshape(expected.shape)[within], expected[within]
    )
    counts = result.counts[layer.name]
    assert (counts.acs, counts.macs) == count_operations(program, sent)[layer.name]


def test_a_users_target_is_kept_with_its_widths_and_prices(tmp_path, cli):
    network, inputs = excitation_and_inhibition()
    (chip := tmp_path / "mine.toml").write_text(OWN_CHIP)
    tuned = QuantizationAware(network, inputs, 12, chip).program()
    sp.quantize(network, inputs, 12, chip).save(tmp_path / "model.spk")
    chip.unlink()
    program = sp.load(tmp_path / "model.spk")
    assert program.target == tuned.target
    assert (sp.fit(program).target.name, sp.fit(program).cores, sp.fit(tuned).cores) == (
        "mine",
        4,
        4,
    )
    assert "On mine, the program needs 4 core(s)" in cli("inspect", tmp_path / "model.spk").out

    result = sp.simulate(program, inputs, record="all", record_state=True)
    assert 2**12 < np.abs(result.traces["e"].voltage).max() < 2**19
    expected = sp.simulate(network, inputs).scores
    assert np.abs(result.scores - expected).sum() < 0.03 * expected.sum()
    assert sp.verify(program, inputs, samples=1).ok
    report = sp.energy_report(result, costs="target")
    assert report.synaptic_pj == pytest.approx(2.5 * report.total.acs)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("state_bits = 40", "state_bits must be 16 to 26"),
        ("state_bits = 20", r"set native_neurons = \[\]"),
        ('rounding = "up"', "Unknown rounding 'up'"),
        ('native_neurons = "lif"', "a list in brackets"),
        ('native_neurons = ["lfi"]', "'lfi'. Choose from: lif"),
        ("[prices]\nmac_pj = 1", "must give ac_pj"),
        ("prices = 3", "prices must be a table"),
    ],
)
def test_a_faulty_target_file_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "chip.toml").write_text(text)
    with pytest.raises(sp.SpikeportError, match=rf"(?s)chip.*{message}"):
        load_target(tmp_path / "chip.toml")
