"""The Choi-Williams distribution, for numpy arrays and for torch tensors on any device."""

import functools
from typing import Any

import numpy as np
import scipy.fft

from spikeport.support.errors import DataError

SIGMA = 2.0
_VALUES_AT_ONCE = 2**17  # on a CPU, so that they stay in the cache
_FOLDS = 4  # the smoothing leaves nothing beyond two column rates on either side


def array_modules(array: Any) -> tuple[Any, Any]:
    """numpy or torch, whichever the array belongs to, and the FFT that goes with it."""
    if isinstance(array, np.ndarray):
        return np, scipy.fft
    import torch

    return torch, torch.fft


def time_spread(samples: int, size: int, sigma: float) -> np.ndarray:
    """For each lag, the standard deviation in samples of its smoothing over time.

    It is the kernel's, lag * sqrt(2 / sigma), widened so that the columns leave no gaps.
    """
    return np.sqrt(2 * np.arange(size // 2) ** 2 / sigma + max(0.6 * samples / size, 1.5) ** 2)


def lag_taper(size: int) -> np.ndarray:
    return np.hamming(size + 1)[size // 2 : -1]


@functools.lru_cache(maxsize=8)
def _tables(samples: int, size: int, sigma: float) -> tuple[np.ndarray, ...]:
    padded, columns = 3 * samples // 2, 3 * size // 2
    doppler = np.arange(-_FOLDS * columns // 2, _FOLDS * columns // 2)
    kernel = np.exp(
        -0.5 * (2 * np.pi * doppler / padded * time_spread(samples, size, sigma)[:, None]) ** 2
    )
    centred = np.exp(2j * np.pi * doppler / padded * (samples / size - 1) / 2)
    kernel = kernel * centred * (np.abs(doppler) < padded / 2) * columns / padded
    lags = np.arange(size // 2)
    angles = 2 * np.pi * np.outer(np.arange(size), lags) / size
    weights = lag_taper(size) * np.where(lags, 2, 1)
    fourier = np.concatenate([np.cos(angles) * weights, np.sin(angles) * weights], axis=1)
    return doppler % padded, kernel.astype(np.complex64), fourier.astype(np.float32)


def choi_williams(signals: Any, size: int = 224, sigma: float = SIGMA) -> Any:
    """From complex (records, samples) to real (records, frequency, time), both of `size`.

    Row k is k / (2 size) cycles a sample, so frequencies 0.5 apart share a row.
    """
    count, samples = signals.shape
    if samples % 2 or size % 2 or min(samples, size) < 2:
        raise DataError(f"The samples and the size must be even, not {samples} and {size}.")
    lags, padded = size // 2, 3 * samples // 2
    at_once = max(_VALUES_AT_ONCE // (lags * padded), 1)
    if isinstance(signals, np.ndarray) and count > at_once:
        parts = np.split(signals, range(at_once, count, at_once))
        return np.concatenate([choi_williams(each, size, sigma) for each in parts])
    tables: Any = _tables(samples, size, sigma)
    xp, fft = array_modules(signals)
    if xp is np:
        extended = np.zeros((count, padded + 2 * lags), np.complex64)
    else:
        extended = signals.new_zeros((count, padded + 2 * lags), dtype=xp.complex64)
        tables = [xp.from_numpy(each).to(signals.device) for each in tables]
    doppler, kernel, fourier = tables
    extended[:, lags : lags + samples] = signals
    products = (
        _shifts(extended, padded)[:, lags : 2 * lags]
        * _shifts(extended.conj(), padded, backwards=True)[:, lags : 2 * lags]
    )
    # Folding the smoothed spectrum samples its inverse at the columns alone.
    folded = (fft.fft(products)[..., doppler] * kernel).reshape(count, lags, _FOLDS, -1).sum(2)
    smoothed = fft.ifft(folded)[..., :size]
    return fourier @ xp.concatenate([smoothed.real, smoothed.imag], 1)


def _shifts(rows: Any, length: int, backwards: bool = False) -> Any:
    """Each row's stretches of `length`, from the first on or from the last back."""
    if isinstance(rows, np.ndarray):
        return np.lib.stride_tricks.sliding_window_view(rows, length, axis=1)[
            :, :: -1 if backwards else 1
        ]
    windows = rows.resolve_conj().unfold(1, length, 1)
    return windows.flip(1) if backwards else windows
