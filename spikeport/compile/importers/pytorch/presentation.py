"""Whether an example is laid out as (samples, steps, ...), in the way that the module needs."""

import math

import numpy as np

from spikeport.compile.importers.pytorch.run import Convention
from spikeport.support.errors import DataError

_MOST_ROWS = 64
_MOST_CHANNELS = 1024
_LEAST_CONTRAST = 0.03
_STANDARD_ERRORS = 6
SWAP_ADVICE = (
    "If it is (steps, samples, ...), swap those axes, since spikeport takes samples first "
    "everywhere: example.transpose(0, 1), and all other data alike (or --time-first)."
)


def check_presentation(
    example: np.ndarray, convention: Convention, steps: int, samples_first: bool
) -> list[str]:
    """Refuse an example that would be misread. Gives notes on how it is read."""
    if convention == "held_frame":
        if any(np.any(sample != sample[0]) for sample in example):
            raise DataError(
                f"The module holds one frame for {steps} steps, but each sample of the example has "
                f"{example.shape[1]} frames that differ.\n"
                "Give it one frame a sample, shaped (samples, 1, *shape)."
            )
        return [f"The module holds one frame for {steps} steps, and so does the network."]
    if samples_first or convention == "batch_first":
        return []
    takes_time_first = convention == "time_first"
    count, length = example.shape[:2]
    if _runs_like_time(example.swapaxes(0, 1)) or (takes_time_first and length == 1 < count):
        raise DataError(
            f"The example of shape {example.shape} looks like {count} steps of {length} samples.\n"
            f"{SWAP_ADVICE}\n"
            "If it is (samples, steps, ...), say samples_first=True (--batch-first)."
        )
    if takes_time_first and example.any() and not _runs_like_time(example):
        return [
            f"The module takes time first, but spikeport takes samples first: the example was read "
            f"as {count} samples of {length} steps. If that is wrong, swap those axes."
        ]
    return []


def _runs_like_time(data: np.ndarray) -> bool:
    """Whether frames resemble their neighbours along axis 1, and have no order along axis 0."""
    if min(data.shape[:2]) < 2:
        return False
    corner = data[:_MOST_ROWS, :_MOST_ROWS].astype(np.float64)
    corner = corner.reshape(*corner.shape[:2], -1)
    corner = corner[..., :: math.ceil(corner.shape[2] / _MOST_CHANNELS)]
    across = np.diff(corner, axis=0) ** 2
    if not across.any():
        return False
    far = (corner - np.roll(corner, len(corner) // 2, axis=0)) ** 2
    along = np.diff(corner, axis=1) ** 2
    return _clearly_less(along, across) and not _clearly_less(across, far, contrast=0.25)


def _clearly_less(one: np.ndarray, other: np.ndarray, contrast: float = _LEAST_CONTRAST) -> bool:
    error = math.sqrt(one.var() / one.size + other.var() / other.size)
    return bool(other.mean() - one.mean() > max(contrast * other.mean(), _STANDARD_ERRORS * error))
