import io
import json
import subprocess
import sys
import zipfile
from collections import Counter

import h5py
import nir
import numpy as np
import pytest

import spikeport as sp
from hw_tests.test_conformance import two_layers
from spikeport.graph import Dense, Input, IntegerPopulation, Projection
from tests import fuzzing

# A cap on memory and time, in a process of its own.
CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from spikeport.cli import main
main(sys.argv[1:])
"""


def test_mutated_files_give_a_result_or_a_clear_error(tmp_path):
    for name, (contents, use) in fuzzing.good_files(tmp_path).items():
        use(tmp_path / name)
        cases = range(10 if name == "model.onnx" else 70)
        outcomes = Counter(fuzzing.outcome(seed, tmp_path / name, contents, use) for seed in cases)
        assert outcomes["refused"], name


@pytest.mark.parametrize(
    ("name", "ours"),
    [("m.spk", "graph.spk.from_fields"), ("m.nir", "support.hdf5.check_unpacked_size")],
)
def test_a_bug_of_ours_is_not_called_a_damaged_file(tmp_path, monkeypatch, name, ours):
    two_layers()[0].save(tmp_path / "m.spk")
    sp.export(two_layers()[0], tmp_path / "m.nir", "nir")
    monkeypatch.setattr(f"spikeport.{ours}", lambda *given, **named: {}["bug"])
    with pytest.raises(KeyError, match="bug"):
        sp.load(tmp_path / name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"threshold": "3"}, "threshold cannot be '3'"),
        ({"shape": 4}, "shape cannot be 4"),
        ({"treshold": 3}, "has no field 'treshold'"),
        ({"kind": "synapse"}, "unknown kind 'synapse'"),
    ],
)
def test_a_wrong_field_of_a_spk_file_is_named(tmp_path, change, message):
    edited_spk(tmp_path / "m.spk", lambda program, _: program["populations"][0].update(change))
    with pytest.raises(sp.SpikeportError, match=message):
        sp.load(tmp_path / "m.spk")


def edited_spk(path, edit):
    two_layers()[0].save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["manifest.json"])
    edit(manifest["model"], members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in (members | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, contents)


def nir_file(path, shape, nodes, edges=None):
    nodes = {"input": nir.Input(np.array(shape)), **nodes, "output": nir.Output(np.array([1]))}
    nir.write(
        path,
        nir.NIRGraph(
            nodes, edges or list(zip(nodes, list(nodes)[1:], strict=False)), type_check=False
        ),
    )


def many_neurons(path):
    edited_spk(path, lambda program, _: program["populations"][0].update(shape=[2**20, 2**20]))


def pickled_weights(path):
    np.save(file := io.BytesIO(), np.array([print]))
    edited_spk(path, lambda _, members: members.update({"arrays/0.npy": file.getvalue()}))


def many_synapses(path):
    kernel = np.ones((256, 256, 1, 3), np.float32)
    nir_file(
        path, [256, 256, 256], {"conv": nir.Conv2d((256, 256), kernel, 1, 0, 1, 1, np.zeros(256))}
    )


def many_paths(path):
    nodes = {f"{side}{at}": nir.Scale(np.ones(1)) for at in range(60) for side in "ab"}
    edges = [(f"{a}{at}", f"{b}{at + 1}") for at in range(59) for a in "ab" for b in "ab"]
    nir_file(path, [1], nodes, [("input", "a0"), ("input", "b0"), *edges, ("a59", "output")])


def deep_nesting(path):
    with h5py.File(path, "w") as file:
        file.create_group("node/" * 500)


def huge_when_unpacked(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("node/weight", (2**20, 2**20), "f4", compression="gzip")


def outside_data(path):
    with h5py.File(path, "w") as file:
        file.create_dataset(
            "node/weight", (4,), "u1", external=[(str(path.with_name("other")), 0, 4)]
        )


@pytest.mark.parametrize(
    ("write", "suffix", "message"),
    [
        (many_neurons, ".spk", "neurons; the limit is 16,777,216"),
        (pickled_weights, ".spk", "damaged or not a .spk file"),
        (many_synapses, ".nir", "synapses; the limit is"),
        (many_paths, ".nir", "over 10,000 paths"),
        (deep_nesting, ".nir", "nests over 64 deep"),
        (huge_when_unpacked, ".nir", "unpacks to 4,096 GiB"),
        (outside_data, ".nir", "in another file, which is not read"),
    ],
)
def test_a_small_file_past_a_limit_is_refused_under_a_cap(tmp_path, write, suffix, message):
    write(path := tmp_path / f"model{suffix}")
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, "inspect", path], capture_output=True, text=True
    )
    assert done.returncode == 2 and message in done.stderr


def test_too_many_steps_are_refused():
    with pytest.raises(sp.SpikeportError, match="1 to 2,147,483,647 steps"):
        sp.simulate(two_layers()[0], sp.Events.from_indices((1, 2**40, 6), [0], [0], [0]))


def test_a_file_on_which_the_hdf5_library_never_ends_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("spikeport.support.hdf5._PATIENCE_SECONDS", 1)
    sp.export(two_layers()[0], path := tmp_path / "model.nir", "nir")
    contents = bytearray(path.read_bytes())
    # An entry of size zero in the heap that holds the file's text.
    first_entry = contents.index(b"GCOL") + 16
    contents[first_entry : first_entry + 16] = bytes(16)
    path.write_bytes(contents)
    with pytest.raises(sp.SpikeportError, match="damaged"):
        sp.load(path)


def test_a_data_set_larger_than_memory_runs(tmp_path):
    wire = Projection("input", "lif", Dense(np.ones((2, 4096))))
    sp.Program(
        Input("input", (4096,)), [IntegerPopulation("lif", (2,), threshold=0)], [wire], "lif"
    ).save(tmp_path / "m.spk")
    frames = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.uint8, (640, 1024, 4096))
    frames[-1, -1, -1] = 1
    frames.flush()
    command = [sys.executable, "-c", CAPPED, "run", "m.spk", "x.npy", "--json"]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path))["spikes"] == {"lif": 2}
