"""Choose a graded port's scales and offsets.

An input's scale follows its weights, not its values: all inputs then share the weights' grid
evenly, and rounding any of them costs the same. The data decides how wide the integers are.
"""

import math
from dataclasses import replace

import numpy as np

from spikeport.compile.input_range import extremes, reaches, usual
from spikeport.compile.quantize.bounds import HEADROOM, Sender, bound_drive
from spikeport.compile.quantize.neuron_rules import rules_for
from spikeport.compile.quantize.port_weights import (
    channel_count,
    drive,
    readers,
    rounding_error,
    spread_frames,
    strengths,
)
from spikeport.graph import MAX_COUNT, Input, Network, Target, linear

_USUAL_PEAK = 511  # where that is precise enough, the message's other 6 bits are headroom
_BLIND_PEAK = 1023  # without calibration data, which would show whether fewer bits do
_WIDEST_PEAK = MAX_COUNT // HEADROOM
_NARROW_PEAK = 255  # below this, the weights give up bits too
_ROUNDING_ERROR = 1 / 200  # less than that of 8-bit weights
_OUTLIER = (
    32  # times the usual reach; making room for more would cost all other input its precision
)
_OFFSET_PAYS = 3  # where it makes the integers this many times smaller
_ENOUGH_SAMPLES = 8  # to trust the spread that they show
_LARGEST_WEIGHT = 127


def without_outliers(network: Network, data: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """`data` with values far beyond all others clipped to the range of those; and a note of it."""
    port = network.input
    lows, highs = extremes(data, port.size)
    reach = (reaches(lows, highs) * strengths(network)).max(axis=1)
    ordinary = reach <= _OUTLIER * usual(reach)
    if ordinary.all():
        return data, []
    frames = data.reshape(len(data), -1, port.size)
    clipped = np.clip(frames, lows[ordinary].min(axis=0), highs[ordinary].max(axis=0))
    worst = np.unravel_index(np.argmax(np.abs(frames - clipped) * strengths(network)), frames.shape)
    note = (
        f"{port.name}: calibration sample {worst[0]} holds {frames[worst]:g} in channel "
        f"{worst[2]}, {reach.max() / usual(reach):,.0f} times as far out as usual. "
        "Such outliers were clipped for calibration, so the program has no room for them."
    )
    return clipped.astype(np.result_type(data, np.float32)).reshape(data.shape), [note]


def scaled_port(network: Network, target: Target, data: np.ndarray | None) -> Input:
    """For `data`, or else for the range that the port expects."""
    port, strength = network.input, strengths(network)
    frames = None if data is None else data.reshape(-1, port.size)
    if frames is None:
        low, high = port.expected_range
        middle = (low + high) / 2
    else:
        low, high = frames.min(axis=0).astype(float), frames.max(axis=0).astype(float)
        middle = np.median(frames[:: math.ceil(len(frames) / 2**12)], axis=0).astype(float)
    trusted = data is not None and len(data) >= _ENOUGH_SAMPLES
    offset, least_reach = _offsets(network, target, low, high, middle, trusted)
    sizes = np.maximum(high - offset, offset - low)
    reach = max(float(np.max(sizes * strength)), least_reach) or 1.0
    # An input that nothing reads must not limit the others, nor be refused.
    by_channel = sizes.reshape(channel_count(network), -1)
    largest = np.repeat(by_channel.max(axis=1), by_channel.shape[1])
    unread = 2.0 ** np.floor(np.log2(reach / np.maximum(largest, reach)))
    ratios = np.where(strength > 0, strength, unread)

    def port_at(scale: float) -> Input:
        scales = scale * ratios
        whole = np.rint(offset * scales) / scales  # so that whole numbers stay exact
        ends = (whole + side * reach / ratios for side in (-1, 1))
        fields = zip(("scale", "offset", "low", "high"), (scales, whole, *ends), strict=True)
        return replace(port, **{name: values.reshape(port.shape) for name, values in fields})

    most = _most_scale(network, target, ratios, reach, frames, offset)
    if most * reach < _NARROW_PEAK:
        most = math.sqrt(most * _NARROW_PEAK / reach)
    peak = _BLIND_PEAK if frames is None else _USUAL_PEAK
    scale = 2.0 ** math.floor(math.log2(min(peak / reach, most)))
    while (
        frames is not None
        and 2 * scale <= min(_WIDEST_PEAK / reach, most)
        and rounding_error(network, port_at(scale), frames) > _ROUNDING_ERROR
    ):
        scale *= 2
    return port_at(scale)


def _offsets(
    network: Network,
    target: Target,
    low: np.ndarray,
    high: np.ndarray,
    middle: np.ndarray,
    trusted: bool,
) -> tuple[np.ndarray, float]:
    """Each input's offset, and the least reach that the port should then have.

    Only an input that is never zero gets one, so no multiplications are added. Biases make up for
    it from the first step on, which rules out delays.
    """
    none, reading = (np.zeros_like(low), 0.0), readers(network)
    rules = {p.target: rules_for(network, p.target, target) for p in reading}
    if any(each.delay or not rules[each.target].takes_drive for each in reading):
        return none
    strength = strengths(network)
    offset = np.where((low > 0) | (high < 0), middle, 0.0)
    offset = _by_channel(network, offset, low, high)
    before, after = (np.maximum(high - x, x - low) * strength for x in (0, offset))
    if np.linalg.norm(before) <= _OFFSET_PAYS * np.linalg.norm(after):
        return none
    if trusted:
        return offset, 0.0
    # A few samples may be alike by chance. The model's biases must show that it expects the offset.
    moved = {name: drive(network, name, offset) for name in rules}
    left = np.concatenate([moved[name] + rules[name].constant_drive for name in rules])
    if np.linalg.norm(np.concatenate(list(moved.values()))) <= _OFFSET_PAYS * np.linalg.norm(left):
        return none
    largest = max(np.abs(each.weights.values).max(initial=0) for each in reading)
    return offset, float(np.abs(left).max() / largest)


def _by_channel(
    network: Network, offset: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Behind a convolution, the pixels of a channel share their offset."""
    channels = channel_count(network)
    low, high = low.reshape(channels, -1).min(axis=1), high.reshape(channels, -1).max(axis=1)
    shared = offset.reshape(channels, -1).mean(axis=1) * ((low > 0) | (high < 0))
    return np.repeat(shared, offset.size // channels)


def _most_scale(
    network: Network,
    target: Target,
    ratios: np.ndarray,
    reach: float,
    frames: np.ndarray | None,
    offset: np.ndarray,
) -> float:
    """Beyond this, the weights would have to give up bits for the sums to fit."""
    most = math.inf
    if frames is not None:
        furthest = frames[np.unique([frames.argmin(axis=0), frames.argmax(axis=0)])]
        frames = np.concatenate([spread_frames(network, x) for x in (frames, furthest)])
    for each in readers(network):
        rules = rules_for(network, each.target, target)
        even = replace(each, weights=linear.times_sources(each.weights, 1 / ratios))
        peak = float(bound_drive([even], {each.source: Sender(1, reach, True, True)}).size.max())
        if frames is not None:
            peak = min(
                peak, HEADROOM * float(np.abs(linear.apply(each.weights, frames - offset)).max())
            )
        step = np.abs(even.weights.values).max(initial=0) / _LARGEST_WEIGHT
        if peak:
            most = min(most, rules.sum_limit / 2.0**rules.lowest_exponent * step / peak)
    return most
