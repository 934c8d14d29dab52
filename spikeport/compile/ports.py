"""Decide from data whether an input port carries spikes or real values."""

from dataclasses import replace

import numpy as np

from spikeport.compile.input_range import expecting
from spikeport.graph import MAX_COUNT, Input
from spikeport.support.errors import DataError

KIND_IS_GIVEN = "input_kind_is_given"  # in a Network's metadata: the user said graded=False
TRAINED_IN_INTEGERS = "trained_in_integers"  # in a Program's: `quantize` has nothing to do
_LEAST_BRIGHTNESS = 8  # event counts are mostly small; the median of lit pixels is not


def port_for(port: Input, data: np.ndarray, graded: bool | None = None) -> tuple[Input, list[str]]:
    """The port of the kind that `data` shows, unless `graded` says. A guess comes with a note."""
    least, most = float(data.min()), float(data.max())
    if not np.isfinite([least, most]).all():
        raise DataError(f"{port.name}: the data holds NaN or infinity.")
    if port.categories:
        return port, []
    if graded or (graded is None and port.graded):
        return expecting(port, data), []
    fractions = data.dtype.kind == "f" and any(np.any(each % 1) for each in data)
    countable = not fractions and max(most, -least) <= MAX_COUNT
    spikes = replace(port, graded=False, scale=1.0, signed=port.signed or least < 0)
    if graded is False:
        if not countable:
            raise DataError(
                f"{port.name}: with graded=False it carries whole spike counts of up to "
                f"{MAX_COUNT}, and the data holds other values. Import it without that option."
            )
        return spikes, []

    if not countable or (least < 0 and max(most, -least) > 1):
        return expecting(port, data), []
    if least < 0 and not port.signed:
        return spikes, [
            f"{port.name}: -1, 0 and 1 are taken for signed spikes, and priced as ACs. "
            "For real values, use graded=True (--graded)."
        ]
    if most <= 1:
        return spikes, []
    if port.held or _looks_like_pixels(data):
        return expecting(port, data), [
            f"{port.name}: whole numbers up to {most:g} are taken for real values, such as pixels, "
            "and priced as MACs. For spike counts, use graded=False (--spikes)."
        ]
    return spikes, [
        f"{port.name}: whole numbers above 1 are taken for spike counts, and priced as ACs. "
        "For real values, such as pixels, use graded=True (--graded)."
    ]


def _looks_like_pixels(data: np.ndarray) -> bool:
    """They are large, or stay the same from step to step."""
    lit = sum(np.count_nonzero(each) for each in data)
    bright = sum(np.count_nonzero(each >= _LEAST_BRIGHTNESS) for each in data)
    still = data.shape[1] > 1 and all(np.all(each == each[0]) for each in data)
    return bool(still or 2 * bright >= lit)
