from dataclasses import replace

import numpy as np
import pytest

import spikeport as sp
from hw_tests.test_conformance import two_layers
from spikeport.graph import Dense, Firing, Input, IntegerPopulation, Program, Projection


def dense(sources, targets, largest=127, delay=0, graded=False, **neurons):
    weights = np.resize([-largest, largest], (targets, sources))
    projection = Projection("input", "lif", Dense(weights), delay)
    layer = IntegerPopulation("lif", (targets,), **neurons)
    return Program(Input("input", (sources,), graded), (layer,), (projection,), "lif")


@pytest.mark.parametrize(
    ("program", "target", "expected"),
    [
        # 2 MB of weights and 12 kB of state, at 192 KiB a core.
        (dense(1000, 2000), "loihi2", (11, 1, "memory a core", 2_012_000)),
        (dense(1000, 2000, largest=7), "loihi2", (6, 1, "memory a core", 1_012_000)),
        (dense(2, 20_000), "loihi2", (3, 1, "neurons a core", 160_000)),
        (dense(2, 200_000), "loihi1", (196, 2, "neurons a core", 1_600_000)),
    ],
)
def test_the_tightest_limit_sets_cores_and_chips(program, target, expected):
    fit = sp.fit(program, target)
    assert fit.ok and (fit.cores, fit.chips, fit.limit, fit.memory_bytes) == expected
    assert "estimate" in str(fit)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (dense(5000, 2), "lif: a neuron with 5,000 inputs exceeds loihi1's limit of 4,096"),
        (dense(2, 2, graded=True), "input: it sends graded values"),
        (dense(2, 2, firing=Firing(reset="subtract")), "lif: loihi1's neurons spike once"),
        (dense(2, 2, firing=None), "lif: it sends its voltage"),
        (replace(dense(2, 2), input=Input("input", (2,), signed=True)), "spikes have a sign"),
    ],
)
def test_loihi1_has_rules_that_loihi2_has_not(program, message):
    assert sp.fit(program, "loihi2").ok
    assert message in sp.fit(program, "loihi1").problems[0]


def test_netx_takes_a_readout_whose_neurons_share_their_decays():
    fit = sp.fit(dense(2, 2, firing=None), "netx")
    assert fit.ok and fit.layers[0].stock
    assert not sp.fit(dense(2, 2, firing=None, voltage_decay=[1, 2]), "netx").ok


def test_a_target_file(cli, tmp_path):
    chip = tmp_path / "Mine.TOML"
    chip.write_text("\ufeffNeurons_per_core = 2\r\nmax_weight_bits = 4\r\nmax_delay = 3\r\n")
    dense(3, 5, delay=5).save(tmp_path / "m.spk")
    fit = cli("inspect", tmp_path / "m.spk", "--target", chip, "--json").json()["fit"]
    assert fit["cores"] == 3 and not fit["ok"]
    assert "delay of 4 steps exceeds Mine's limit of 3" in fit["problems"][0]
    assert "8-bit weights exceed Mine's limit of 4" in fit["problems"][1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cores = 3", "unknown key 'cores'"),
        ("neurons_per_core = 0", "a whole number above zero"),
        ("microcode = 'no'", "true or false"),
        ("microcode =", "not a TOML file"),
    ],
)
def test_a_wrong_target_file_is_refused(tmp_path, text, message):
    (tmp_path / "chip.toml").write_text(text)
    with pytest.raises(sp.SpikeportError, match=message):
        sp.fit(two_layers()[0], tmp_path / "chip.toml")
