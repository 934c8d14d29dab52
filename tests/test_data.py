import h5py
import numpy as np
import pytest
from hypothesis import given

import spikeport as sp
from hw_tests.random_programs import random_case
from tests.test_engine import everything, seeds

pytestmark = pytest.mark.filterwarnings("ignore::spikeport.SpikeportWarning")
TONIC = np.dtype([("x", np.int16), ("y", np.int16), ("t", np.int64), ("p", bool)])


def as_events(dense):
    counts = dense[dense > 0].astype(int)
    return sp.Events.from_indices(dense.shape, *(np.repeat(x, counts) for x in np.nonzero(dense)))


@given(seeds)
def test_event_lists_run_as_their_frames_do(seed):
    program, inputs = random_case(seed)
    inputs = np.abs(inputs).round()
    events = as_events(inputs)
    assert np.array_equal(events[1:], inputs[1:])
    assert everything(program, events, threads=2) == everything(program, inputs)


def recording(seed, count=300):
    rng, events = np.random.default_rng(seed), np.zeros(count, TONIC)
    for field, limit in {"x": 34, "y": 34, "t": 20_000, "p": 2}.items():
        events[field] = rng.integers(limit, size=count)
    return events


def frames_of(events):
    frames = np.zeros((20, 2, 34, 34), int)
    for x, y, t, p in events:
        frames[t // 1000, int(p), y, x] += 1
    return frames


def write_nmnist(path, events):
    path.parent.mkdir(exist_ok=True)
    words = (int(x) << 32 | int(y) << 24 | int(p) << 23 | int(t) for x, y, t, p in events)
    path.write_bytes(b"".join(word.to_bytes(5, "big") for word in words))


def test_structured_arrays_are_binned():
    recordings = [recording(0), recording(1)]
    binned = sp.Events.from_recordings(recordings, (2, 34, 34), 1e-3)
    assert np.array_equal(binned, list(map(frames_of, recordings)))
    cut = sp.Events.from_recordings(recordings, (2, 34, 34), 1e-3, steps=5)
    assert np.array_equal(cut, np.asarray(binned)[:, :5])


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [("x", 34, "has 34 on axis 4"), ("t", -1, "not negative"), ("t", 2**50, "times are absolute")],
)
def test_stray_events_are_refused(field, value, message):
    events = recording(0)
    events[field][7] = value
    with pytest.raises(sp.SpikeportError, match=message):
        sp.Events.from_recordings(events, (2, 34, 34), 1e-3)


def test_a_folder_of_classes_gives_labels(tmp_path):
    for seed, name in enumerate(["3/2.bin", "3/10.BIN", "7/1.bin"]):
        write_nmnist(tmp_path / name, recording(seed))
    data = sp.load_data(tmp_path)
    assert data.labels.tolist() == [3, 3, 7]
    assert np.array_equal(data.inputs, [frames_of(recording(seed)) for seed in range(3)])


@pytest.mark.parametrize(
    "listing",
    [
        "#sample #class\n1\t5\n2\t0\n",
        "\ufeffLabels\r\n\r\n002.bs2;0\r\n1.bs2;5.0",
        '"1","5"\n"2","0"',
    ],
)
def test_a_listing_gives_labels(tmp_path, listing):
    for number in (1, 2):
        write_nmnist(tmp_path / f"{number}.bs2", recording(number))
    (tmp_path / "Labels.txt").write_text(listing)
    assert sp.load_data(tmp_path).labels.tolist() == [5, 0]


def test_a_cut_event_file_is_refused(tmp_path):
    (tmp_path / "a.bin").write_bytes(bytes(12))
    with pytest.raises(sp.SpikeportError, match="cut off"):
        sp.load_data(tmp_path / "a.bin")


def test_shd_files_run_from_the_command_line(cli, tmp_path):
    program, _ = random_case(0, "stock", sizes=(7,))
    program.save(tmp_path / "m.spk")
    with h5py.File(tmp_path / "shd.h5", "w") as file:
        times = file.create_dataset("spikes/times", (2,), h5py.vlen_dtype(np.float32))
        units = file.create_dataset("spikes/units", (2,), h5py.vlen_dtype(np.uint16))
        times[0], times[1], units[0], units[1] = [0.001, 0.011, 0.012], [0.02], [3, 4, 4], [10]
        file["labels"] = [1, 0]
    expected = np.zeros((2, 3, 11))
    expected[0, 0, 3], expected[0, 1, 4], expected[1, 2, 10] = 1, 2, 1
    assert np.array_equal(sp.load_data(tmp_path / "shd.h5", program, 0.01).inputs, expected)
    done = cli("run", tmp_path / "m.spk", tmp_path / "shd.h5", "--bin", 0.01, "--json")
    assert done.json()["steps"] == 3 and "3 steps of 0.01 s" in done.err


def test_an_overflow_marker_moves_later_events_and_the_binning_is_announced(tmp_path, caplog):
    entries = [(1, 2, 128, 0, 100), (0, 240, 0, 0, 0), (3, 4, 0, 0, 200)]
    (tmp_path / "one.bin").write_bytes(np.array(entries, np.uint8).tobytes())
    _, steps, polarities, rows, columns = sp.load_data(tmp_path / "one.bin").inputs.indices()
    assert np.array_equal([steps, polarities, rows, columns], [[0, 8], [1, 0], [2, 4], [1, 3]])
    assert "binned into 9 steps of 0.001 s" in caplog.text
