"""Lay weights out for dense products, and estimate from what activity on those are faster."""

import numpy as np

from spikeport.graph import Convolution, Dense
from spikeport.neuro_sim.engine import layout
from spikeport.neuro_sim.engine.layout import LANES
from spikeport.neuro_sim.engine.pools import Pools, round_up
from spikeport.neuro_sim.engine.wiring import Wiring
from spikeport.support.dot_products import HAS_BYTE_PRODUCTS, TILE

_MOST_WEIGHTS = 2**26  # products take a second copy of them
_MOST_IMAGE_WORDS = 2**26

# Rough speeds, in synapses or words a cycle. Only their ratios matter.
_PRODUCT_WORDS = 2 * min(TILE // 2, LANES)
_BYTE_ROWS, _WIDENED_ROWS, _SCATTERED = 45, 12, 10
_SPREADING_CYCLES = 2


def product_fields(
    weights: Dense | Convolution, wiring: Wiring, pools: Pools, kind: int, offset: int
) -> dict[str, int]:
    """None, where products cannot be used. A dense matrix is a convolution over one pixel."""
    # In float, scattering adds in another order. No result may depend on the activity.
    is_fixed = kind == layout.SCATTERED and not pools.integer
    grouped = isinstance(weights, Convolution) and weights.groups > 1
    if grouped or weights.values.size > _MOST_WEIGHTS or (is_fixed and not wiring.steady):
        return {}
    in_bytes = HAS_BYTE_PRODUCTS and not (wiring.signed or offset)
    dtype = np.float32 if not pools.integer else np.int8 if in_bytes else np.int16
    group = 4 // np.dtype(dtype).itemsize
    image: _Image | None
    if isinstance(weights, Dense):
        kernel = wiring.own_matrix(weights)[:, None]
        image = _Image.flat(kernel.shape[2], group)
    else:
        kernel = weights.values.reshape(*weights.values.shape[:2], -1).swapaxes(1, 2)
        if (image := _Image.padded(weights, wiring, group)) is None:
            return {}

    outputs, taps, channels = kernel.shape
    padded = np.zeros((round_up(outputs, TILE), taps, round_up(channels, group)), dtype)
    padded[:outputs, :, :channels] = kernel
    words = padded.reshape(len(padded) // TILE, TILE, -1).view(pools.product_weights.dtype)
    rows = np.arange(wiring.block_rows)[:, None]
    lands = wiring.own.start + np.arange(image.origins.size) * outputs
    positions = np.stack([rows * image.words + image.origins, rows * wiring.pitch + lands], axis=2)

    reach = kernel.size * image.origins.size / wiring.sources.size  # synapses a source
    speeds = (_BYTE_ROWS if pools.integer else _WIDENED_ROWS, _WIDENED_ROWS)
    spike, value = (_SCATTERED, _SCATTERED) if kind == layout.SCATTERED else speeds
    return {
        "group": group,
        "product_weights": pools.product_weights.add(words.swapaxes(1, 2)),
        "places": pools.tables.add(image.places),
        "positions": pools.tables.add(positions),
        "runs": pools.tables.add(image.runs),
        "run_count": image.runs.size,
        "run_words": words.shape[2] // image.runs.size,
        "image_words": image.words,
        "pixels": image.origins.size,
        "channels": outputs,
        "position_cycles": 0 if is_fixed else words.size // _PRODUCT_WORDS + len(padded) // LANES,
        "spike_cycles": 1 if is_fixed else int(reach / spike) - _SPREADING_CYCLES,
        "value_cycles": 1 if is_fixed else int(reach / value) - _SPREADING_CYCLES,
    }


class _Image:
    """One step's messages as an array of `words`, each with a group of neighbouring channels.

    `places` is each source's element in it. An output pixel's window begins at its word in
    `origins`, and is equally long `runs` of words from there.
    """

    def __init__(
        self, words: int, places: np.ndarray, origins: np.ndarray, runs: np.ndarray
    ) -> None:
        self.words, self.places, self.origins, self.runs = words, places, origins, runs

    @classmethod
    def flat(cls, size: int, group: int) -> "_Image":
        return cls(-(-size // group), np.arange(size), np.zeros(1, int), np.zeros(1, int))

    @classmethod
    def padded(cls, weights: Convolution, wiring: Wiring, group: int) -> "_Image | None":
        (channels, *size), taps = weights.input_shape, np.array(weights.values.shape[2:])
        read = (np.array(weights.output_size) - 1) * weights.stride + (taps - 1) * weights.dilation
        height, width = np.maximum(read + 1, np.add(size, weights.padding)).tolist()
        depth = -(-channels // group)
        if height * width * depth * wiring.block_rows > _MOST_IMAGE_WORDS:
            return None

        def word_of(row: np.ndarray, column: np.ndarray) -> np.ndarray:
            return np.asarray((row * width + column) * depth)

        channel, row, column = np.unravel_index(wiring.sources, weights.input_shape)
        places = word_of(row + weights.padding[0], column + weights.padding[1]) * group + channel
        row, column = np.divmod(wiring.own_pixels(), weights.output_size[1])
        origins = word_of(row * weights.stride[0], column * weights.stride[1])
        row, column = np.indices((taps[0], 1 if weights.dilation[1] == 1 else taps[1]))
        runs = word_of(row * weights.dilation[0], column * weights.dilation[1]).ravel()
        return cls(height * width * depth, places, origins, runs)
