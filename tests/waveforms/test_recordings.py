import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.signal
import sigmf

from benchmarks.scenes import named_rightly, scene
from spikeport.cnn_edge import (
    CLASSES,
    Classifier,
    IqRecording,
    read_iq,
    recognize,
    simulate_records,
)
from spikeport.cnn_edge.waveforms import noise, other_envelope, received


@pytest.fixture(scope="module")
def classifier():
    return Classifier()


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples, truth = scene(5, 8, snr=10)
    samples.tofile("x.sigmf-data")
    header = {"core:datatype": "cf32_le", "core:sample_rate": 1e6, "core:version": "1.2.0"}
    Path("x.sigmf-meta").write_text(
        json.dumps({"global": header, "captures": [{"core:sample_start": 0}], "annotations": []})
    )
    return samples, truth


def labels_of(done):
    assert done.code == 0, done.err
    return [each["label"] for each in done.json()]


def test_pulses_of_any_length_and_carrier_are_found_and_named(classifier):
    samples, truth = scene(2027, 200)
    found = recognize(classifier, IqRecording.of(samples))
    assert named_rightly(found, truth) >= 0.9 and len(found) <= 205


@pytest.mark.parametrize(("snr", "margin"), [(-8, 0), (-4, 0), (3, 0), (3, 400)])
def test_annotations_may_be_exact_or_loose(classifier, snr, margin):
    samples, truth = scene(7, 80, snr)
    marks = [
        {"core:sample_start": at - margin, "core:sample_count": size + 2 * margin}
        for _, at, size in truth
    ]
    found = recognize(classifier, replace(IqRecording.of(samples), metadata={"annotations": marks}))
    assert named_rightly(found, truth) >= 0.95 and len(found) <= 82


@pytest.mark.parametrize("length", [100, 130, 600, 3000, 2_000_000])
@pytest.mark.parametrize("kind", ["white", "filtered, with a spur", "silent"])
def test_noise_gives_no_labels(classifier, length, kind):
    samples = noise(np.random.default_rng(0), (length,)) * (kind != "silent")
    if kind.startswith("filtered"):
        samples = scipy.signal.lfilter(*scipy.signal.butter(6, 0.8), samples) + 0.5
    assert not [
        each for each in recognize(classifier, IqRecording.of(samples)) if each.label != "unknown"
    ]


def test_other_signals_and_noise_are_unknown(classifier):
    rng = np.random.default_rng(2027)
    shapes = np.array([other_envelope(rng, np.arange(1024) / 1024) for _ in range(300)])
    for records in (
        received(rng, shapes, rng.uniform(-0.5, 0.5, 300), np.zeros(300)),
        noise(rng, (300, 1024)),
    ):
        assert np.mean([each.label == "unknown" for each in classifier.classify(records)]) > 0.95


@pytest.mark.parametrize("length", [130, 300, 3000])
def test_noise_records_of_any_length_are_unknown(classifier, length):
    answers = classifier.classify(noise(np.random.default_rng(0), (200, length)))
    assert np.mean([each.label == "unknown" for each in answers]) > 0.95


def test_a_file_that_is_all_pulse_is_named(classifier):
    for record, label in zip(simulate_records(8, snr=3, seed=0)[0], CLASSES, strict=True):
        assert [each.label for each in recognize(classifier, IqRecording.of(record))] == [label]


def test_every_format_gives_the_same_labels(cli, recorded):
    samples, _ = recorded
    (samples * 1e-20).tofile("x.cf32")
    np.rint(samples.view(np.float32) * 1000).astype("<i2").tofile("x.bin")
    np.save("x.npy", samples.astype(complex))
    sigmf.fromfile("x.sigmf-meta").tofile("packed.sigmf")
    for file in (
        "x.sigmf-meta",
        "x.sigmf-data",
        "packed.sigmf",
        "x.cf32",
        "x.npy",
        "x.bin --raw ci16",
    ):
        assert labels_of(cli("waveforms", "recognize", *file.split(), "--json")) == list(CLASSES)


def test_records_are_named_in_order_wherever_their_carrier_is(cli, tmp_path):
    for samples, shift in ((1024, 0), (1024, 0.012), (1024, -0.183), (3000, 0.4)):
        records = simulate_records(16, snr=6, seed=0, samples=samples)[0] * np.exp(
            2j * np.pi * shift * np.arange(samples)
        )
        np.save(tmp_path / "x.npy", np.stack([records.real, records.imag], 1) if shift else records)
        assert (
            labels_of(cli("waveforms", "recognize", tmp_path / "x.npy", "--json"))
            == list(CLASSES) * 2
        )


def test_results_become_annotations_which_then_guide_recognition(cli, recorded):
    before = Path("x.sigmf-meta").read_bytes()
    first = cli(
        "waveforms",
        "recognize",
        "x.sigmf-meta",
        "--annotate",
        "named.sigmf-meta",
        "--plot",
        "p.png",
        "--json",
    )
    written = sigmf.fromfile("named.sigmf-meta")
    written.validate()
    assert [each["core:label"] for each in written.get_annotations()] == list(CLASSES)
    assert np.array_equal(written.read_samples(), recorded[0]) and Path("p.png").exists()
    metadata = json.loads(Path("named.sigmf-meta").read_text())
    Path("named.sigmf-meta").write_text(
        json.dumps(metadata | {"annotations": metadata["annotations"][2:4]})
    )
    assert cli("waveforms", "recognize", "named.sigmf-meta", "--json").json() == first.json()[2:4]
    for file in ("x.sigmf-meta", "x.sigmf-data"):
        assert cli("waveforms", "recognize", file, "--annotate", "x.sigmf-meta").code == 2
    assert Path("x.sigmf-meta").read_bytes() == before
    edited = Path("named.sigmf-meta").read_bytes()
    assert cli("waveforms", "recognize", "x.sigmf-meta", "--annotate", "named.sigmf-meta").code == 2
    assert Path("named.sigmf-meta").read_bytes() == edited


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("cut.cf32", "cut off"),
        ("nan.cf32", "NaN"),
        ("x.dat", "--raw cf32"),
        ("real.npy", "must be complex"),
        ("swapped.npy", "Are the axes swapped"),
        ("far.sigmf-meta", "points out of its folder"),
        ("lone.sigmf-meta", "file is missing"),
    ],
)
def test_bad_iq_is_refused(cli, recorded, file, message):
    Path("cut.cf32").write_bytes(bytes(8003))
    Path("x.dat").write_bytes(bytes(8000))
    np.full(4000, np.nan, np.complex64).tofile("nan.cf32")
    np.save("real.npy", np.zeros((3, 1024)))
    np.save("swapped.npy", np.zeros((1024, 3), complex))
    text = Path("x.sigmf-meta").read_text()
    Path("lone.sigmf-meta").write_text(text)
    Path("far.sigmf-meta").write_text(
        text.replace('"core:version', '"core:dataset": "../x.dat", "core:version')
    )
    done = cli("waveforms", "recognize", file)
    assert done.code == 2 and message in done.err


def test_recognizing_needs_no_torch(recorded):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "spikeport",
        "waveforms",
        "recognize",
        "x.sigmf-meta",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "chaotic" in done.stdout and "| torch" not in done.stderr


@pytest.mark.parametrize("headers", [(4, 4, 4), (0, 12, 0), (3, 0, 16)])
def test_sigmf_headers_between_captures_are_no_samples(tmp_path, headers):
    samples, starts = (np.arange(900) * (1 + 2j)).astype("<c8"), (0, 200, 650)
    parts = zip(headers, np.split(samples, starts[1:]), strict=True)
    (tmp_path / "a.dat").write_bytes(b"".join(b"H" * size + x.tobytes() for size, x in parts))
    header = {"core:datatype": "cf32_le", "core:version": "1.2.0", "core:dataset": "a.dat"}
    captures = [
        {"core:sample_start": start, "core:header_bytes": size}
        for start, size in zip(starts, headers, strict=True)
    ]
    open_ended = [{"core:sample_start": start} for start in (100, 700)]
    (tmp_path / "a.sigmf-meta").write_text(
        json.dumps({"global": header, "captures": captures, "annotations": open_ended})
    )
    recording = read_iq(tmp_path / "a.sigmf-meta")
    for start, end in ((0, 900), (199, 201), (300, 400), (650, 900)):
        assert np.array_equal(recording.read(start, end), samples[start:end])
    assert recording.annotated == [(100, 200), (700, 900)]
