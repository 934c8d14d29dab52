"""A recording of pulses with any length and carrier, and how many of them are named rightly."""

import numpy as np

from spikeport.cnn_edge import CLASSES, Pulse
from spikeport.cnn_edge.waveforms import PRESETS, envelope, noise, received

Truth = list[tuple[str, int, int]]


def scene(seed: int, pulses: int, snr: float = 0.0) -> tuple[np.ndarray, Truth]:
    """Its samples, and each pulse's label, start and length. Pulses have 512 to 8,192 samples."""
    rng = np.random.default_rng(seed)
    parts, truth, start = [], [], 0
    for number in range(pulses):
        label, length = CLASSES[number % len(CLASSES)], round(512 * 16 ** rng.random())
        shape = envelope(rng, label, PRESETS["aligned"], 0, np.arange(length) / length)
        parts.append(noise(rng, (int(rng.integers(500, 6000)),)))
        truth.append((label, start := start + len(parts[-1]), length))
        parts.append(received(rng, shape[None], rng.uniform(-0.5, 0.5, 1), [snr])[0])
        start += length
    return np.concatenate([*parts, noise(rng, (2000,))]).astype(np.complex64), truth


def named_rightly(found: list[Pulse], truth: Truth) -> float:
    """The share of pulses that a found one with the right label covers, both ways, to over half."""

    def matches(pulse: Pulse, label: str, start: int, length: int) -> bool:
        shared = min(pulse.start + pulse.samples, start + length) - max(pulse.start, start)
        return pulse.label == label and 2 * shared > max(length, pulse.samples)

    return float(np.mean([any(matches(pulse, *each) for pulse in found) for each in truth]))
