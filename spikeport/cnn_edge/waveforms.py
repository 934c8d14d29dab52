"""The IIF-Net paper's eight waveforms. It gives no parameters, so presets do.

Frequencies are in cycles a sample, and the SNR is over the whole sampled band.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from spikeport.support.errors import SpikeportError, check_choice

CLASSES = ("Barker", "Frank", "P1", "P2", "P3", "P4", "chaotic", "OFDM")
RECORD = 1024
PAPER_SNRS = tuple(range(-10, 7, 2))
MAX_SAMPLES = 2**29
_BARKER = {7: "+++--+-", 11: "+++---+--+-", 13: "+++++--++-+-+"}
_ECHOES, _LONGEST_ECHO = 3, 8


@dataclass(frozen=True)
class Preset:
    """With `by_cycles`, a chip lasts some carrier cycles. Otherwise one code fills the record."""

    carrier: tuple[float, float] = (1 / 6, 1 / 5)
    orders: tuple[int, ...] = (6, 7, 8)
    barker_lengths: tuple[int, ...] = (7, 11, 13)
    subcarriers: tuple[int, ...] = (4, 8, 16)
    ofdm_band: tuple[float, float] = (0.04, 0.12)
    by_cycles: bool = False


PRESETS = {
    "narrow": Preset((0.18, 0.18), (8,), (13,), (8,), (0.1, 0.1)),
    "aligned": Preset(),
    "literature": Preset(by_cycles=True),
}


def code_phases(kind: str, order: int) -> np.ndarray:
    """A Barker code of that length, or a polyphase code of order squared chips."""
    if kind == "Barker":
        return np.pi * (np.array(list(_BARKER[order])) == "-")
    chip = np.arange(order**2)
    group, step = np.divmod(chip, order)
    half_turns = {
        "Frank": 2 * group * step / order,
        "P1": -(order - 1 - 2 * group) * chip / order,
        "P2": -(2 * group + 1 - order) * (2 * step + 1 - order) / (2 * order),
        "P3": chip**2 / order**2,
        "P4": chip**2 / order**2 - chip,
    }
    return np.asarray(np.pi * half_turns[kind])


def orders_of(kind: str, preset: Preset) -> list[int]:
    if kind == "Barker":
        return list(preset.barker_lengths)
    return [each for each in preset.orders if kind != "P2" or each % 2 == 0]


def phasor(turns: Any) -> np.ndarray:
    """exp(2 pi j turns), in single precision, which is several times faster."""
    angle = (2 * np.pi * (turns - np.floor(turns))).astype(np.float32)
    return np.asarray(np.cos(angle) + 1j * np.sin(angle))


def envelope(
    rng: np.random.Generator, kind: str, preset: Preset, carrier: float, times: np.ndarray
) -> np.ndarray:
    """A waveform at baseband. `times` run from 0 to 1 over the pulse."""
    if kind == "OFDM":
        count = preset.subcarriers[rng.integers(len(preset.subcarriers))]
        symbols = times * RECORD * rng.uniform(*preset.ofdm_band) / count
        data = phasor(rng.integers(4, size=(count, int(symbols.max()) + 1)) / 4 + 1 / 8)
        tones = phasor(np.outer(np.arange(count) - (count - 1) / 2, symbols))
        return np.asarray(
            (data[:, symbols.astype(int)] * tones).sum(axis=0) / np.float32(count**0.5)
        )
    orders = orders_of(kind, preset)
    order = orders[rng.integers(len(orders))]
    if kind == "chaotic":
        orbit = [rng.uniform(0.01, 0.99)]
        while len(orbit) < order**2:
            orbit.append(4 * orbit[-1] * (1 - orbit[-1]))
        phases = np.pi * (np.array(orbit) > 0.5)
    else:
        phases = code_phases(kind, order)
    chips: float = len(phases)
    if preset.by_cycles:
        chips = (
            RECORD * carrier / (rng.integers(20, 25) if kind == "Barker" else rng.integers(3, 6))
        )
    return phasor(phases / (2 * np.pi))[(times * chips).astype(int) % len(phases)]


def noise(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Complex, white and of power one."""
    parts = rng.standard_normal((*shape, 2), np.float32) * np.float32(0.5**0.5)
    return parts.view(np.complex64)[..., 0]


def received(
    rng: np.random.Generator, envelopes: np.ndarray, carriers: Any, snr: Any, multipath: Any = False
) -> np.ndarray:
    """On their carriers with a random phase, at their SNR in dB over noise of power one."""
    count, samples = envelopes.shape
    signals = envelopes * phasor(np.outer(carriers, np.arange(samples)) + rng.random((count, 1)))
    for row in np.flatnonzero(np.broadcast_to(multipath, count)):
        taps = np.append(1, np.zeros(_LONGEST_ECHO, complex))
        taps[1 + rng.choice(_LONGEST_ECHO, _ECHOES, replace=False)] = 0.3 * noise(rng, (_ECHOES,))
        signals[row] = np.convolve(signals[row], taps)[:samples]
    powers = np.mean(signals.real**2 + signals.imag**2, axis=1)
    gains = np.sqrt(10 ** (np.asarray(snr) / 10) / np.maximum(powers, 1e-12)).astype(np.float32)
    return np.asarray(signals * gains[:, None] + noise(rng, (count, samples)))


def simulate_records(
    count: int,
    preset: str = "aligned",
    snr: float | tuple[float, float] = (-10, 6),
    *,
    seed: int | np.random.Generator | None = None,
    samples: int = RECORD,
    carrier_offset: float = 0.0,
    multipath: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Records shaped (count, samples), and their numbers in CLASSES, which take turns.

    Each carrier is off by up to `carrier_offset`. `multipath` adds three echoes within 8 samples.
    """
    check_choice("preset", preset, PRESETS)
    if not (count > 0 and samples >= 128 and count * samples <= MAX_SAMPLES):
        raise SpikeportError(
            f"Simulate 1 record or more, of 128 samples or more, and {MAX_SAMPLES:,} "
            "samples at most."
        )
    if not (np.all(np.abs(snr) <= 200) and 0 <= carrier_offset <= 0.5):
        raise SpikeportError("The SNR must be within 200 dB, and the carrier offset 0 to 0.5.")
    rng, settings = np.random.default_rng(seed), PRESETS[preset]
    labels, times = np.arange(count) % len(CLASSES), np.arange(samples) / samples
    records = np.empty((count, samples), np.complex64)
    for part in np.array_split(np.arange(count), max(count * samples // 2**18, 1)):
        carriers = rng.uniform(*settings.carrier, part.size)
        envelopes = np.array(
            [
                envelope(rng, CLASSES[x], settings, f, times)
                for x, f in zip(labels[part], carriers, strict=True)
            ]
        ).reshape(-1, samples)
        carriers += rng.uniform(-carrier_offset, carrier_offset, part.size)
        records[part] = received(
            rng, envelopes, carriers, rng.uniform(np.min(snr), np.max(snr), part.size), multipath
        )
    return records, labels


def other_envelope(rng: np.random.Generator, times: np.ndarray) -> np.ndarray:
    """A signal that is none of the eight: a tone, a sweep, a wobble, hops or filtered noise."""
    span, kind = rng.uniform(15, 160) * rng.choice([-1, 1]), rng.integers(6)
    # An upward sweep that fills a P4 code's band is that code's own model, so it is left out.
    span = -span if kind == 1 and 25 < span < 80 else span
    if kind == 5:
        band = np.abs(np.fft.fftfreq(times.size, 1 / times.size)) < rng.uniform(100, times.size / 2)
        return np.fft.ifft(noise(rng, times.shape) * band).astype(np.complex64)
    hops = rng.permutation(rng.integers(3, 12))
    frequency = [
        0 * times,
        times - 0.5,
        np.abs(2 * times - 1) - 0.5,
        np.sin(2 * np.pi * (times * rng.uniform(0.7, 6) + rng.random())) / 2,
        (hops[np.minimum(times * hops.size, hops.size - 1).astype(int)] + 0.5) / hops.size - 0.5,
    ][kind]
    return phasor(np.cumsum(frequency) * span / times.size)
