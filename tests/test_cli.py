import subprocess
import sys

import h5py
import numpy as np
import pytest

import spikeport as sp
from hw_tests.test_conformance import two_layers
from spikeport.references.run import REFERENCES


@pytest.fixture
def folder(tmp_path, monkeypatch):
    program, inputs = two_layers()
    program.save(tmp_path / "model.spk")
    np.save(tmp_path / "data.npy", inputs)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_demo_trains_compiles_and_verifies(cli, tmp_path):
    done = cli("demo", "-o", tmp_path, "--json")
    summary = done.json()
    assert done.code == 0 and summary["verification"]["ok"]
    assert summary["accuracy"]["integer"] >= 0.99
    assert abs(summary["accuracy"]["integer"] - summary["accuracy"]["float"]) <= 0.003
    assert (tmp_path / "lava" / "model.py").exists()
    again = cli("run", tmp_path / "pulses.spk", tmp_path / "test.npz", "--json").json()
    assert again["accuracy"] == summary["accuracy"]["integer"]


def test_a_real_file_compiles_and_verifies(cli, samples, folder):
    np.save("spikes.npy", np.random.default_rng(0).random((4, 256, 12)) < 0.1)
    compiled = cli(
        "compile",
        samples / "nir" / "braille_noDelay_bias_zero.nir",
        "--reset",
        "zero",
        "-o",
        "b.spk",
    )
    assert compiled.code == 0 and "time step is 0.0001 s" in compiled.err
    done = cli("verify", "b.spk", "spikes.npy")
    assert done.code == 0 and "silent" not in done.err
    assert done.out.count("ran 4 sample(s), 138,240 values, 0 differing") == 2


def test_run_writes_the_output(cli, folder):
    assert cli("run", "model.spk", "data.npy", "-o", "out.npz").code == 0
    assert np.array_equal(np.load("out.npz")["output"], sp.simulate(*two_layers()).output)


@pytest.mark.parametrize(
    "command",
    [
        "inspect model.spk",
        "run model.spk data.npy",
        "energy model.spk data.npy",
        "export model.spk -o x",
    ],
)
def test_commands_print_text_or_json(cli, folder, command):
    assert cli(*command.split()).out
    assert isinstance(cli(*command.split(), "--json").json(), dict)


def test_a_mismatch_exits_1(cli, folder, monkeypatch):
    monkeypatch.setitem(REFERENCES, "brian2", lambda *arguments: None)
    done = cli("verify", "model.spk", "data.npy", "--backend", "brian2")
    assert done.code == 1 and "first at layer hidden" in done.out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run model.spk wide.npy", "shaped (samples, steps, 6), not (2, 3, 7)"),
        ("run model.spk nan.npy", "holds NaN"),
        ("run model.spk cut.npy", "cut.npy is cut off"),
        ("run model.spk pickled.npy", "pickled.npy is cut off, damaged or not"),
        ("run model.spk other.npz", "no array called `inputs`"),
        ("run model.spk labels.npz", "a class number for each of the 3 samples"),
        ("run model.spk missing.npy", "missing.npy: no such file"),
        ("run cut.spk data.npy", "cut.spk is cut off"),
        ("run model.spk data.npy --backend loihi", "Choose from: engine, torch, brian2"),
        ("compile odd.nir", "izh: a Izhikevich node is not supported"),
        ("compile cut.nir", "cut.nir is cut off"),
        ("compile model.spk", "Program already"),
        ("export cut.spk", "cut.spk is cut off"),
        ("export model.spk", "is a file"),
    ],
)
def test_bad_input_exits_2_and_leaves_the_output_alone(cli, folder, command, message):
    np.save("wide.npy", np.zeros((2, 3, 7)))
    np.save("nan.npy", np.full((2, 3, 6), np.nan))
    np.save("pickled.npy", np.array([{}]))
    np.savez("other.npz", x=1, y=2)
    np.savez("labels.npz", inputs=np.load("data.npy"), labels=[1, 2])
    with h5py.File("odd.nir", "w") as file:
        file.update(
            {"node/type": "NIRGraph", "node/nodes/izh/type": "Izhikevich", "node/edges": []}
        )
    for name, whole in {
        "cut.npy": "data.npy",
        "cut.spk": "model.spk",
        "cut.nir": "odd.nir",
    }.items():
        (folder / name).write_bytes((folder / whole).read_bytes()[:-200])
    (folder / "result").write_text("earlier")
    before = sorted(folder.iterdir())

    done = cli(*command.split(), "-o", "result")
    assert (done.code, done.out) == (2, "")
    assert message in done.err and len(done.err.splitlines()) <= 4
    assert (folder / "result").read_text() == "earlier" and sorted(folder.iterdir()) == before


def test_an_input_is_never_overwritten(cli, folder):
    assert "would destroy an input" in cli("run", "model.spk", "data.npy", "-o", "data.npy").err


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [(["--help"], "numpy"), (["run", "model.spk", "data.npy"], "torch brian2 lava h5py")],
)
def test_commands_import_only_what_they_need(folder, arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "spikeport", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported and not imported & set(unwanted.split())
