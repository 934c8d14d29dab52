"""Find pulses in a long recording, and name each."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.fft

from spikeport.cnn_edge.classifier import SHORTEST_RECORD, Classifier
from spikeport.cnn_edge.front import mixed_down, occupied_band, stands_out
from spikeport.cnn_edge.recordings import IqRecording
from spikeport.support.metrics import UNKNOWN

LONGEST_PULSE = 2**17  # of a longer one, only this much is looked at
_BLOCK = 64
_CELL = 4  # blocks and bins that are summed
# In noise, a cell's mean passes these about once in 10^11 and once in 10^5 cells.
_SURE, _LIKELY = 3.7, 2.45
_SURE_DEVIATIONS = 9
_SURE_LABEL = 0.9
_SHORTEST_PULSE = 256
_CHUNK = 2**14  # blocks
_FLOOR_PIECES, _FLOOR_BLOCKS = 64, 256
_QUIET = 0.2  # the share of time in which any frequency is taken to be free of pulses
_DYNAMIC_RANGE = 1e-5
_EDGE_REACH = 5 * _BLOCK
_EMPTY = 0.15  # of a pulse's power
_PULSES_AT_ONCE = 64


@dataclass(frozen=True)
class Pulse:
    """`start` and `samples` count samples, and `carrier` is in cycles a sample."""

    label: str
    confidence: float
    start: int
    samples: int
    carrier: float


def recognize(
    classifier: Classifier, recording: IqRecording, use_annotations: bool = True
) -> list[Pulse]:
    """The recording's annotations say where the pulses are, if it has any."""
    annotated = recording.annotated if use_annotations else []
    spans = [span for each in annotated for span in _without_margins(recording, *each)]
    found = spans or find_pulses(recording) or _as_one_pulse(classifier, recording)
    parts = (found[at : at + _PULSES_AT_ONCE] for at in range(0, len(found), _PULSES_AT_ONCE))
    pulses = [pulse for part in parts for pulse in _named(classifier, recording, part)]
    if spans or sum(each.samples for each in pulses) < (1 - _QUIET) * recording.length:
        return pulses
    # With no quiet to compare with, this may be a spur or shaped noise. The model must be sure.
    return [each for each in pulses if each.label != UNKNOWN and each.confidence > _SURE_LABEL]


def _as_one_pulse(classifier: Classifier, recording: IqRecording) -> list[tuple[int, int]]:
    """For a file that is all pulse."""
    if (
        not _SHORTEST_PULSE <= recording.length <= LONGEST_PULSE
        or UNKNOWN not in classifier.classes
    ):
        return []
    heard = stands_out(recording.read(0, recording.length)[None], _BLOCK, _SURE_DEVIATIONS)[0]
    return [(0, recording.length)] if heard else []


def _without_margins(recording: IqRecording, start: int, end: int) -> list[tuple[int, int]]:
    """An annotation may be drawn loosely.

    It is trusted unless its pulses stand clear of the rest.
    """
    inside = IqRecording(end - start, lambda first, count: recording.fetch(start + first, count))
    if not (found := find_pulses(inside)):
        return [(start, end)]
    edges = [0, *(edge for span in found for edge in span), inside.length]
    stretches = [
        inside.read(a, min(b, a + LONGEST_PULSE)) if a < b else np.zeros(0)
        for a, b in itertools.pairwise(edges)
    ]
    powers = [np.abs(each.astype(complex)) ** 2 for each in stretches]
    sizes = np.array([[each.sum(), each.size] for each in powers])
    (rest, rest_count), (pulses, pulse_count) = sizes[::2].sum(axis=0), sizes[1::2].sum(axis=0)
    if rest_count < _BLOCK:
        return [(start, end)]
    noise = _noise_power(stretches[1])
    excess = pulses / pulse_count - noise
    clear = excess > noise / 2 and rest / rest_count - noise < _EMPTY * excess
    return [(start + first, start + last) for first, last in found] if clear else [(start, end)]


def _noise_power(samples: np.ndarray) -> float:
    """From the spectrum's median, which a signal in under half of the band hardly moves."""
    spectrum = np.abs(scipy.fft.fft(samples.astype(complex))) ** 2
    return float(np.median(spectrum)) / (len(samples) * math.log(2))


def pulse_samples(recording: IqRecording, start: int, end: int) -> np.ndarray:
    """Silence stands in for a pulse that is too short to tell anything."""
    if end - start < SHORTEST_RECORD:
        return np.zeros(SHORTEST_RECORD, np.complex64)
    return recording.read(start, min(end, start + LONGEST_PULSE))


def _named(
    classifier: Classifier, recording: IqRecording, spans: list[tuple[int, int]]
) -> list[Pulse]:
    pulses = [pulse_samples(recording, *span) for span in spans]
    answers = classifier.answers(np.array(list(map(classifier.front.band_of_pulse, pulses))))
    return [
        Pulse(
            answer.label,
            answer.confidence,
            start,
            end - start,
            round(float(occupied_band(pulse)[0] + 0.5) % 1 - 0.5, 5),
        )
        for (start, end), pulse, answer in zip(spans, pulses, answers, strict=True)
    ]


def find_pulses(recording: IqRecording) -> list[tuple[int, int]]:
    """Starts and ends of stretches in which some band stands out from its noise."""
    blocks = recording.length // _BLOCK
    if blocks < 2 * _CELL:
        return []
    gain, floor = _noise_floor(recording, blocks)
    levels = np.empty(blocks - _CELL + 1, np.float32)
    for first in range(0, len(levels), _CHUNK):
        power = _spectra(recording, first, first + _CHUNK + _CELL - 1, gain) / floor
        cells = _running_sum(
            _running_sum(np.concatenate([power, power[:, : _CELL - 1]], axis=1).T).T
        )
        levels[first : first + _CHUNK] = cells.max(axis=1) / _CELL**2
    edges = np.flatnonzero(np.diff(levels > _LIKELY, prepend=False, append=False)).reshape(-1, 2)
    sure = np.append(0, np.cumsum(levels > _SURE))
    spans = (
        edges[sure[edges[:, 1]] > sure[edges[:, 0]]] * _BLOCK + [0, (_CELL - 1) * _BLOCK]
    ).tolist()
    merged: list[list[int]] = []
    for start, end in spans:
        if merged and start < merged[-1][1] - _BLOCK:
            merged[-1][1] = end
        else:
            merged.append([start, end])
    refined = (_with_exact_edges(recording, *span) for span in merged)
    return [(start, end) for start, end in refined if end - start >= _SHORTEST_PULSE]


def _running_sum(rows: np.ndarray) -> Any:
    return sum(rows[shift : len(rows) - _CELL + 1 + shift] for shift in range(_CELL))


def _spectra(recording: IqRecording, first: int, end: int, gain: float) -> np.ndarray:
    samples = recording.read(first * _BLOCK, min(end, recording.length // _BLOCK) * _BLOCK)
    spectra = scipy.fft.fft(samples.reshape(-1, _BLOCK) * np.float32(gain))
    return np.asarray(spectra.real**2 + spectra.imag**2)


def _noise_floor(recording: IqRecording, blocks: int) -> tuple[float, np.ndarray]:
    """A gain that brings samples near one, and each bin's mean noise power at that gain."""
    firsts = range(0, blocks, max(blocks // _FLOOR_PIECES, _FLOOR_BLOCKS))
    peak = max(
        np.abs(recording.read(x * _BLOCK, (x + _FLOOR_BLOCKS) * _BLOCK)).max() for x in firsts
    )
    gain = 1 / max(float(peak), 1e-30) if peak else 1.0
    power = np.concatenate([_spectra(recording, x, x + _FLOOR_BLOCKS, gain) for x in firsts])
    by_bin = np.quantile(power, _QUIET, axis=0) / -math.log(1 - _QUIET)
    usual = max(float(np.quantile(power, _QUIET)) / -math.log(1 - _QUIET), _DYNAMIC_RANGE * _BLOCK)
    # A spur or a filter's passband has a floor of its own. A short file cannot show that.
    return gain, np.maximum(by_bin * (len(power) >= 4 * _FLOOR_BLOCKS), usual).astype(np.float32)


def _with_exact_edges(recording: IqRecording, start: int, end: int) -> tuple[int, int]:
    """Where, within its own band, the pulse's amplitude passes half way."""
    from scipy.ndimage import uniform_filter1d

    body = pulse_samples(recording, start, end)
    carrier, width = occupied_band(body)
    smoothing = int(np.clip(0.3 / width, 1, 31)) | 1

    def amplitudes(samples: np.ndarray) -> np.ndarray:
        return np.asarray(np.abs(uniform_filter1d(mixed_down(samples, carrier), smoothing)))

    inside = np.quantile(amplitudes(body), 0.6)
    noise = math.sqrt(_noise_power(body) / smoothing)
    level, reach = (inside + min(0.89 * noise, inside)) / 2, min(_EDGE_REACH, (end - start) // 2)
    first = max(start - _BLOCK, 0)
    head, tail = recording.read(first, start + reach), recording.read(end - reach, end + _BLOCK)
    rise = np.append(0, np.cumsum(amplitudes(head) - level)).argmin()
    fall = np.append(0, np.cumsum(amplitudes(tail) - level)).argmax()
    return first + int(rise), end - reach + int(fall)
