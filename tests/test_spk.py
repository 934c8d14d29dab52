"""Version 2 of .spk holds any neuron as data, and version 1 still opens."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import spikeport as sp
from hw_tests.random_neurons import network_of, random_float_neuron, random_integer_case
from hw_tests.random_programs import random_case
from hw_tests.test_conformance import two_layers
from spikeport.compile.dequantize import dequantize
from spikeport.targets.catalog import load_target
from tests.test_engine import everything

pytestmark = pytest.mark.filterwarnings("ignore::spikeport.SpikeportWarning")
DATA = Path(__file__).parent / "data"


def with_manifest(source, path, change):
    with zipfile.ZipFile(source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(manifest := json.loads(members["manifest.json"]))
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in (members | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, contents)
    return path


@pytest.mark.parametrize("seed", range(4))
def test_networks_and_programs_of_any_neuron_come_back_whole(tmp_path, seed):
    rng = np.random.default_rng(seed)
    network, spikes = network_of(random_float_neuron(rng), rng)
    network = replace(network, readout=sp.Readout("max", 3, -2, "softmax", gain=rng.random(24)))
    lif, frames = random_case(seed, "anything")
    cases = [(network, spikes[:2]), (sp.quantize(network, spikes, check=False), spikes[:2])]
    for model, inputs in (*cases, (dequantize(lif), frames), random_integer_case(seed)):
        model.save(tmp_path / "first.spk")
        loaded = sp.load(tmp_path / "first.spk")
        assert type(loaded) is type(model)
        assert everything(loaded, inputs) == everything(model, inputs)
        assert np.array_equal(*(sp.simulate(each, inputs).scores for each in (loaded, model)))
        loaded.save(tmp_path / "second.spk")
        assert (tmp_path / "first.spk").read_bytes() == (tmp_path / "second.spk").read_bytes()


def test_a_saved_network_compiles_from_the_command_line(tmp_path, cli):
    program, inputs = two_layers()
    dequantize(program).save(tmp_path / "float.spk")
    assert cli("compile", tmp_path / "float.spk", "-o", tmp_path / "model.spk", "--force").code == 0
    expected = sp.simulate(sp.quantize(dequantize(program), check=False), inputs).output
    assert np.array_equal(sp.simulate(sp.load(tmp_path / "model.spk"), inputs).output, expected)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("operations", ["__import__('os')", [], None]),
        ("operations", ["constant", [], "1); import os; (1"]),
        ("operations", ["constant", [], 2**40]),
        ("operations", ["constant", [], 0.5]),
        ("operations", ["read", [], "nowhere"]),
        ("operations", ["add", [0, 999], None]),
        ("operations", ["add", [0, -1], None]),
        ("operations", ["add", [0], None]),
        ("operations", ["product", [0, 0], 64]),
        ("operations", ["add", [0, 0]]),
        ("updates", 999),
        ("ports", "a\nb = 1"),
        ("states", "no_initial_value"),
    ],
)
def test_a_faulty_neuron_is_refused_before_any_code_is_made_of_it(tmp_path, field, value):
    random_integer_case(1)[0].save(tmp_path / "good.spk")

    def change(manifest):
        manifest["model"]["populations"][0]["neuron"][field].append(value)

    with pytest.raises(sp.SpikeportError, match=r"bad\.spk.*(neuron|operation)"):
        sp.load(with_manifest(tmp_path / "good.spk", tmp_path / "bad.spk", change))


@pytest.mark.parametrize("name", ["loihi2", "loihi1", "netx"])
def test_version_1_gets_the_target_that_it_names_and_keeps_its_outputs(tmp_path, name):
    def change(manifest):
        assert manifest["version"] == 1
        manifest["program"]["metadata"]["value"]["quantization"] = {"target": name}

    old = sp.load(with_manifest(DATA / "version1.spk", tmp_path / "old.spk", change))
    today = load_target(name)
    unknown_then = {key: getattr(today, key) for key in ("source", "prices", "native_neurons")}
    assert replace(old.target, **unknown_then) == today

    old.save(tmp_path / "new.spk")
    stored = np.load(DATA / "version1.npz")
    result = sp.simulate(
        sp.load(tmp_path / "new.spk"), stored["inputs"], record="all", record_state=True
    )
    assert all(np.array_equal(x.voltage, stored[layer]) for layer, x in result.traces.items())
    assert np.array_equal(result.scores, result.output.sum(axis=1).reshape(result.samples, -1))
