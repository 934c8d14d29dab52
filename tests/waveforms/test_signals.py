import numpy as np
import pytest
import torch

from spikeport.cnn_edge import CLASSES, choi_williams, simulate_records
from spikeport.cnn_edge.choi_williams import SIGMA, lag_taper, time_spread
from spikeport.cnn_edge.waveforms import code_phases


def direct_sum(signal, size):
    samples = len(signal)
    centres = (np.arange(size) + 0.5) * samples / size - 0.5
    image = np.zeros((size, size), complex)
    for lag in range(1 - size // 2, size // 2):
        times = np.arange(abs(lag), samples - abs(lag))
        spread = time_spread(samples, size, SIGMA)[abs(lag)]
        bell = np.exp(-0.5 * ((times - centres[:, None]) / spread) ** 2) / (
            spread * np.sqrt(2 * np.pi)
        )
        smoothed = bell @ (signal[times + lag] * signal[times - lag].conj())
        image += lag_taper(size)[abs(lag)] * np.outer(
            np.exp(-2j * np.pi * np.arange(size) * lag / size), smoothed
        )
    return image.real


@pytest.mark.parametrize(("samples", "size"), [(1024, 224), (256, 64)])
def test_the_transform_equals_the_direct_sum_in_numpy_and_torch(samples, size):
    records, _ = simulate_records(3, snr=0, seed=0, samples=samples)
    expected = direct_sum(records[2], size)
    for images in (
        choi_williams(records, size),
        choi_williams(torch.from_numpy(records), size).numpy(),
    ):
        assert np.abs(images[2] - expected).max() < 1e-4 * expected.max()


def test_a_sweep_is_a_line_at_its_frequency():
    times = np.arange(1024)
    image = choi_williams(np.exp(2j * np.pi * (0.1 * times + 0.1 * times**2 / 1024))[None])[0]
    expected = (0.1 + 0.2 * (np.arange(224) + 0.5) / 224) * 448
    assert np.abs(image.argmax(axis=0) - expected)[20:-20].max() < 2


def sidelobes(kind, order, periodic):
    chips = np.exp(1j * code_phases(kind, order))
    if periodic:
        return np.abs(np.fft.ifft(np.abs(np.fft.fft(chips)) ** 2))[1:].max()
    return np.abs(np.correlate(chips, chips, "full"))[: len(chips) - 1].max()


def test_codes_have_their_textbook_sidelobes():
    assert all(sidelobes("Barker", length, False) == pytest.approx(1) for length in (7, 11, 13))
    assert all(sidelobes(kind, 8, True) < 1e-9 for kind in ("Frank", "P1", "P3", "P4"))
    assert all(
        sidelobes(kind, 8, False) == pytest.approx(1 / np.sin(np.pi / 8))
        for kind in ("Frank", "P1", "P2")
    )


@pytest.mark.parametrize("preset", ["narrow", "aligned", "literature"])
@pytest.mark.parametrize("multipath", [False, True])
def test_records_have_their_snr_and_carrier(preset, multipath):
    records, labels = simulate_records(400, preset, 3, seed=0, multipath=multipath)
    for label in range(len(CLASSES)):
        own = records[labels == label]
        assert np.mean(np.abs(own) ** 2) == pytest.approx(1 + 10**0.3, rel=0.02)
        assert np.angle(np.vdot(own[:, :-1], own[:, 1:])) / (2 * np.pi) == pytest.approx(
            0.182, abs=0.006
        )
