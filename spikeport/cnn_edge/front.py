"""From IQ samples to a model's input."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.fft

from spikeport.cnn_edge.choi_williams import array_modules, choi_williams
from spikeport.cnn_edge.waveforms import RECORD, phasor
from spikeport.support.errors import ModelError

_FULL_BAND = 0.75  # of the model's band: a pulse that is wider is cut shorter
_USUAL_BAND = 0.4
# A record is moved if its carrier seems off by this share of the band. A faint one is given more.
_OFF_CARRIER, _OFF_CARRIER_IF_FAINT = 0.06, 0.16
_NOISE_PEAK = 3.6  # standard deviations, which noise alone seldom passes anywhere in a record
_FAINT = 5  # its strongest third of a band, over the noise


@dataclass(frozen=True)
class Front:
    """Keeps `bins` frequencies around `carrier`, of a record of `record` samples.

    The result is IQ shaped (2, bins); or with `image`, a Choi-Williams picture of that size.
    `recentres` says that the model may be shown a record that was moved onto its carrier.
    """

    record: int = RECORD
    carrier: float = 188 / RECORD
    bins: int = 192
    image: int = 0
    recentres: bool = True

    def __post_init__(self) -> None:
        sizes_fit = 32 <= self.bins <= self.record <= 2**16 and self.bins % 16 == 0
        if not (sizes_fit and abs(self.carrier) <= 0.5 and self.image in (0, *range(32, 1025, 2))):
            raise ModelError(
                "A model needs records of 32 to 65,536 samples, a band that is a multiple of 16 "
                "bins within them, and any image of an even size from 32 to 1,024."
            )

    @property
    def shape(self) -> tuple[int, ...]:
        return (3, self.image, self.image) if self.image else (2, self.bins)

    def band(self, records: np.ndarray, centre: int | None = None) -> np.ndarray:
        """The spectrum's bins around `centre`, lowest first, scaled to a mean power of one."""
        samples = records.shape[1]
        centre = round(self.carrier * self.record) if centre is None else centre
        offsets = np.arange(self.bins) - self.bins // 2
        band = scipy.fft.fft(peak_scaled(records))[:, (centre + offsets) % samples]
        band[:, np.abs(offsets) > samples // 2] = 0
        return np.asarray(band / np.sqrt(np.mean(np.abs(band) ** 2, axis=1, keepdims=True) + 1e-20))

    def band_of_records(self, records: np.ndarray) -> np.ndarray:
        """Records of another length, or off the model's band, are treated as pulses."""
        if records.shape[1] != self.record:
            return np.array([self.band_of_pulse(each) for each in records])
        bands = self.band(records)
        if not self.recentres:
            return bands
        spectra = _smoothed(_power_spectra(records), self.bins // 3)
        faint = spectra.max(axis=1) < _FAINT * np.median(spectra, axis=1)
        limits = np.where(faint, _OFF_CARRIER_IF_FAINT, _OFF_CARRIER) * self.bins / self.record

        def off(carriers: Any) -> Any:
            return np.abs((carriers - self.carrier + 0.5) % 1 - 0.5)

        # The peak is a quick first guess, which a wide signal can mislead.
        for row in np.flatnonzero(off(spectra.argmax(axis=1) / self.record) > limits):
            if off(occupied_band(records[row])[0]) > limits[row]:
                bands[row] = self.band_of_pulse(records[row])
        return np.asarray(bands * self._heard(records))

    def _heard(self, records: np.ndarray) -> np.ndarray:
        """The network cannot tell this, since it sees no noise outside its band."""
        if not self.recentres:
            return np.ones((len(records), 1), bool)
        return stands_out(records, self.bins // 2, _NOISE_PEAK)[:, None]

    def band_of_pulse(self, pulse: np.ndarray) -> np.ndarray:
        """Any length and carrier. Its length becomes the record's, unless it would be too wide."""
        carrier, width = occupied_band(pulse)
        if (
            self.recentres
            and width * len(pulse) > _FULL_BAND * self.bins
            and len(pulse) > self.record
        ):
            pulse = pulse[: max(int(_USUAL_BAND * self.bins / width), self.record)]
        return np.asarray(
            self.band(pulse[None], round(carrier * len(pulse)))[0] * self._heard(pulse[None])[0]
        )

    def features(self, bands: Any) -> Any:
        """The model's input, from what `band` gives: as numpy, or as torch on its device."""
        xp, fft = array_modules(bands)
        if not self.image:
            iq = fft.ifft(fft.ifftshift(bands, 1), norm="ortho")
            return xp.stack([iq.real, iq.imag], 1)
        # Twice oversampled, since the distribution repeats at half the sample rate.
        images = choi_williams(fft.ifft(bands, 2 * self.bins, norm="ortho"), self.image)
        images = images / ((images**2).mean((1, 2))[:, None, None] ** 0.5 + 1e-20)
        return xp.stack([images] * 3, 1)


def peak_scaled(records: np.ndarray) -> np.ndarray:
    """Whatever the receiver's gain, powers must fit single precision."""
    peaks = np.abs(records).max(axis=-1, keepdims=True)
    return np.asarray(records / np.where(peaks > 0, peaks, 1), np.complex64)


def _power_spectra(records: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(scipy.fft.fft(peak_scaled(records))) ** 2)


def _smoothed(spectra: np.ndarray, width: int) -> np.ndarray:
    from scipy.ndimage import uniform_filter1d

    return np.asarray(uniform_filter1d(spectra, width, mode="wrap"))


def stands_out(records: np.ndarray, width: int, deviations: float) -> np.ndarray:
    """Whether some band of `width` bins lies that many of the noise's deviations above the rest."""
    samples = records.shape[1]
    width = min(width, samples // 4)
    spectra = _smoothed(_power_spectra(records), width)
    deviations += math.log(max(samples / RECORD, 1)) / 4  # more bins give noise more chances
    return np.asarray(
        spectra.max(axis=1) > np.median(spectra, axis=1) * (1 + deviations / width**0.5)
    )


def occupied_band(pulse: np.ndarray) -> tuple[float, float]:
    """The middle and the width of the band that holds three quarters of the power above
    the noise.
    """
    samples = len(pulse)
    power = _power_spectra(pulse)
    smooth = _smoothed(power, max(samples // 32, 16))
    floor = max(float(np.median(power)) / math.log(2), 1e-30)
    shift = samples // 2 - int(smooth.argmax())
    power, smooth = np.roll(power, shift), np.roll(smooth, shift)
    clear = smooth - floor > max(0.6 * floor, 0.03 * (smooth.max() - floor))
    near = np.abs(np.arange(samples) - samples // 2) < max(samples // 5, 100)
    share = np.maximum.accumulate(np.cumsum((power - floor) * (clear & near)))
    if not share[-1] > 0:
        return (-shift / samples + 0.5) % 1, 1.0
    low, high = np.searchsorted(share, np.array([0.125, 0.875]) * share[-1])
    return ((low + high) / 2 - shift) / samples % 1, max(high - low, 1) / samples


def mixed_down(signal: np.ndarray, carrier: float) -> np.ndarray:
    return np.asarray(signal * phasor(-carrier * np.arange(len(signal))))
