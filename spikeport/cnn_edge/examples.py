"""Batches of training records: simulated, or the user's own."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.fft

from spikeport.cnn_edge import waveforms
from spikeport.cnn_edge.front import Front, peak_scaled
from spikeport.cnn_edge.waveforms import CLASSES, PRESETS, RECORD
from spikeport.support.errors import DataError, check_choice
from spikeport.support.metrics import UNKNOWN

FIELD = "field"
FULL_IMAGE = 224
_EDGE_ERROR = 0.008  # of a pulse's length, as a standard deviation
_HELD_POWER = 0.97


@dataclass(frozen=True)
class Simulated:
    """A preset; or "field": `aligned` and `literature`, with a pulse finder's errors, echoes, high
    SNRs, and noise and other signals to be called unknown.
    """

    preset: str = FIELD

    def __post_init__(self) -> None:
        check_choice("preset", self.preset, (FIELD, *PRESETS))

    def front(self, image: int) -> Front:
        """A small image shows only the signal's band, and the paper's shows half the spectrum."""
        if image >= FULL_IMAGE:
            return Front(carrier=0.25, bins=512, image=image, recentres=False)
        carrier = float(np.mean(PRESETS.get(self.preset, PRESETS["aligned"]).carrier))
        return Front(carrier=carrier, bins=128 if image else 192, image=image)

    @property
    def classes(self) -> list[str]:
        return [*CLASSES, UNKNOWN][: len(CLASSES) + (self.preset == FIELD)]

    def draw(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        # Errors happen at low SNR, so most examples go there.
        snr = np.where(
            rng.random(count) < 0.6, rng.uniform(-11, -6, count), rng.uniform(-6, 7, count)
        )
        labels, times = rng.integers(len(self.classes), size=count), np.arange(RECORD) / RECORD
        if self.preset != FIELD:
            preset = PRESETS[self.preset]
            carriers = rng.uniform(*preset.carrier, count)
            shapes = [
                waveforms.envelope(rng, CLASSES[x], preset, f, times)
                for x, f in zip(labels, carriers, strict=True)
            ]
            return waveforms.received(rng, np.array(shapes), carriers, snr), labels

        manner = rng.choice(["aligned", "found", "literature"], count, p=[0.6, 0.25, 0.15])
        other = labels == len(CLASSES)
        strong = other | (manner == "found")
        snr = np.where(
            strong,
            np.where(
                rng.random(count) < 0.25, rng.uniform(8, 40, count), rng.uniform(-5, 8, count)
            ),
            snr,
        )
        snr[other & (rng.random(count) < 0.3)] = -200
        carriers = rng.uniform(*PRESETS["aligned"].carrier, count)
        shapes = []
        for label, kind, carrier in zip(labels, manner, carriers, strict=True):
            begin, end = rng.normal([0, 1], _EDGE_ERROR * rng.random() * 2 * (kind == "found"))
            own = begin + times * (end - begin)
            inside, own = (own >= 0) & (own < 1), np.clip(own, 0, 1 - 1e-9)
            if label == len(CLASSES):
                shapes.append(waveforms.other_envelope(rng, own) * inside)
            else:
                preset = PRESETS["literature" if kind == "literature" else "aligned"]
                slower = rng.uniform(0.1, 1) if kind == "found" and rng.random() < 0.3 else 1
                preset = replace(
                    preset,
                    ofdm_band=(
                        preset.ofdm_band[0] * slower**0.5,
                        preset.ofdm_band[1] * slower**0.5,
                    ),
                )
                shapes.append(
                    waveforms.envelope(rng, CLASSES[label], preset, carrier, own) * inside
                )
        echoes = (manner == "found") & (rng.random(count) < 0.3)
        return waveforms.received(rng, np.array(shapes), carriers, snr, echoes), labels


class Labelled:
    """The user's records, each time with a new phase and some more noise.

    Noise alone is unknown.
    """

    def __init__(self, records: np.ndarray, labels: list[str]) -> None:
        if len(labels) != len(records):
            raise DataError(f"There are {len(labels):,} labels for {len(records):,} records.")
        self.records, self.labels = records, labels
        self.classes = [*sorted(set(labels) - {UNKNOWN}), UNKNOWN]
        if len(self.classes) < 3:
            raise DataError("Training needs records of two classes or more.")
        self._members = [np.flatnonzero(np.array(labels) == name) for name in self.classes]

    def front(self, image: int) -> Front:
        """The narrowest band that holds nearly all of the power above the noise."""
        samples = self.records.shape[1]
        spectra = (
            np.abs(scipy.fft.fft(self.records[:: len(self.records) // 2000 + 1].astype(complex)))
            ** 2
        )
        power = np.mean(spectra / (spectra.sum(axis=1, keepdims=True) + 1e-300), axis=0)
        power -= np.quantile(power, 0.2)
        centre = round(
            np.angle(power @ np.exp(2j * np.pi * np.arange(samples) / samples))
            / (2 * np.pi)
            * samples
        )
        distance = np.abs((np.arange(samples) - centre + samples // 2) % samples - samples // 2)
        widest = samples // 16 * 16
        wide_enough = (
            x
            for x in range(128, widest, 64)
            if power[distance < x / 2].sum() >= _HELD_POWER * power.sum()
        )
        return Front(samples, centre / samples, next(wide_enough, widest), image, recentres=False)

    def draw(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        labels = rng.integers(len(self.classes), size=count)
        chosen = [self._members[x] if self._members[x].size else np.zeros(1, int) for x in labels]
        records = np.array(
            [self.records[each[rng.integers(each.size)]] for each in chosen], np.complex64
        )
        snr = rng.uniform(3, 30, count)
        without_examples = not self._members[-1].size
        snr[
            (labels == len(self.classes) - 1) & (without_examples | (rng.random(count) < 0.5))
        ] = -200
        return waveforms.received(rng, peak_scaled(records), np.zeros(count), snr), labels
