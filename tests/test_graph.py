import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spikeport as sp
from hw_tests.random_programs import random_case, random_convolution
from hw_tests.test_conformance import two_layers
from spikeport.graph import Dense, IntegerPopulation, Population, Projection, Sparse, linear
from spikeport.targets.retime import retime
from tests.reference import matrix_of
from tests.test_engine import everything, seeds

pytestmark = pytest.mark.filterwarnings("ignore::spikeport.SpikeportWarning")


@given(seeds, st.sampled_from([(1, 5, 9), (4, 6, 3), (6, 1, 8)]))
def test_a_convolution_is_torchs(seed, shape):
    weights = random_convolution(np.random.default_rng(seed), shape)
    expected = matrix_of(weights)
    assert np.array_equal(weights.to_matrix().toarray(), expected)
    values = np.random.default_rng(seed).integers(-9, 9, (2, 3, weights.shape[1])).astype(float)
    assert np.array_equal(linear.apply(weights, values), values @ expected.T)
    assert np.array_equal(weights.fan_out(), np.count_nonzero(expected, axis=0))
    assert weights.synapses == np.count_nonzero(
        matrix_of(replace(weights, values=weights.values * 0 + 1))
    )


@pytest.mark.parametrize(
    ("register", "least", "most"),
    [
        ("threshold", 0, 131071),
        ("current_decay", 0, 4095),
        ("voltage_decay", 0, 4095),
        ("bias_mantissa", -4096, 4095),
        ("bias_exponent", 0, 7),
    ],
)
def test_documented_ranges_are_enforced(register, least, most):
    assert getattr(
        IntegerPopulation("lif", (2,), **{register: [least, most]}), register
    ).tolist() == [least, most]
    for value in (least - 1, most + 1):
        with pytest.raises(sp.SpikeportError, match=f"lif: {register} {value} is outside"):
            IntegerPopulation("lif", (2,), **{register: [0, value]})


def with_projection(*arguments, **options):
    program, _ = two_layers()
    return replace(program, projections=(*program.projections, Projection(*arguments, **options)))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: with_projection("out", "out", Dense(np.diag([128, -1, 0, 0])), 1), "weight 128"),
        (lambda: with_projection("out", "out", Dense(np.eye(4) * 256), 1), "weight 256"),
        (lambda: with_projection("out", "out", Dense(np.eye(4) / 2), 1), "whole number"),
        (lambda: with_projection("out", "out", Dense(np.eye(4)), 1, 8), "exponent 8"),
        (
            lambda: with_projection("out", "out", Dense(np.eye(4))),
            "out -> out: a loop needs a delay",
        ),
        (lambda: with_projection("out", "out", Dense(np.eye(5)), 1), "map 5 values to 5"),
        (lambda: with_projection("nope", "out", Dense(np.eye(4))), "no such layer"),
        (lambda: Sparse(np.ones(1), np.array([4]), np.array([0, 1]), 4), "out of range"),
        (lambda: Population("lif", (3,), threshold=np.nan), "lif: threshold holds NaN"),
        (lambda: Population("lif", (3,), threshold=[1, 2]), "2 values for 3 neurons"),
        (lambda: Population("lif", (3,), voltage_keep=1.2), "1.2 is outside 0 to 1"),
        (
            lambda: retime(with_projection("out", "hidden", Dense(np.ones((9, 4))), 1)),
            "(hidden -> out -> hidden|out -> hidden -> out): Lava needs 2 steps",
        ),
        (lambda: retime(with_projection("out", "out", Dense(np.eye(4)), 80)), "79 steps exceeds"),
    ],
)
def test_malformed_graphs_are_refused_by_name(build, message):
    with pytest.raises(sp.SpikeportError, match=message):
        build()


def test_a_graph_does_not_change_with_the_arrays_it_was_made_from():
    values = np.ones((2, 2))
    weights = Dense(values)
    values[0, 0] = 5
    assert weights.values.max() == 1
    with pytest.raises(ValueError, match="read-only"):
        weights.values[0, 0] = 5


@given(seeds)
def test_a_saved_program_comes_back_whole(tmp_path_factory, seed):
    program, inputs = random_case(seed, "anything")
    program = replace(program, dt=1e-3, notes=("a note",), metadata={"kind": ["é", {"file": 1}]})
    path = tmp_path_factory.mktemp("spk") / "model.spk"
    program.save(path)
    loaded = sp.load(path)
    assert everything(loaded, inputs) == everything(program, inputs)
    assert (loaded.dt, loaded.notes, loaded.metadata) == (1e-3, program.notes, program.metadata)
    first = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == first


def test_a_version_1_file_opens_and_gives_what_brian2_and_lava_gave():
    folder = Path(__file__).parent / "data"
    stored = np.load(folder / "version1.npz")
    result = sp.simulate(
        sp.load(folder / "version1.spk"), stored["inputs"], record="all", record_state=True
    )
    for name, trace in result.traces.items():
        assert np.array_equal(trace.voltage, stored[name])


def test_a_cut_or_damaged_file_is_refused_or_unharmed(tmp_path):
    program, inputs = two_layers()
    path = tmp_path / "model.spk"
    program.save(path)
    whole, expected = path.read_bytes(), everything(program, inputs)
    for place in range(0, len(whole), 7):
        path.write_bytes(whole[:place])
        with pytest.raises(sp.SpikeportError, match=r"model\.spk is cut off"):
            sp.load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        try:
            loaded = sp.load(path)
        except sp.SpikeportError:
            continue
        assert everything(loaded, inputs) == expected


def test_a_file_from_a_newer_version_says_so(tmp_path):
    with zipfile.ZipFile(tmp_path / "new.spk", "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format": "spikeport", "version": 3}))
    with pytest.raises(sp.SpikeportError, match=r"version 3.*Upgrade spikeport"):
        sp.load(tmp_path / "new.spk")


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch, failure):
    def fail(*arguments, **options):
        raise failure

    path = tmp_path / "model.spk"
    path.write_text("earlier")
    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises((sp.SpikeportError, KeyboardInterrupt)):
        two_layers()[0].save(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]
