"""The three ways to store a linear map between two flattened (row-major) populations."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from spikeport.graph.arrays import Frozen, frozen, set_fields, whole_numbers
from spikeport.support.errors import ModelError

if TYPE_CHECKING:
    from scipy.sparse import csc_array

MAX_NEURONS = 2**24
_MOST_LINKS = 2**26  # of one convolution: its output pixels times its taps
_MOST_STRIDE = 2**20


def _matrix(contents: Any, shape: tuple[int, int] | None = None) -> csc_array:
    from scipy.sparse import csc_array  # slow to import, and running a program never needs it

    return csc_array(contents, shape=shape)


@dataclass(frozen=True, eq=False)
class Dense(Frozen):
    """`values[target, source]`, as in `torch.nn.Linear`."""

    values: np.ndarray

    def __post_init__(self) -> None:
        set_fields(self, values=frozen(self.values))
        if self.values.ndim != 2:
            raise ModelError(f"Dense weights must be a matrix, not of shape {self.values.shape}.")

    @property
    def shape(self) -> tuple[int, int]:
        targets, sources = self.values.shape
        return targets, sources

    @property
    def synapses(self) -> int:
        """Connections, with those of weight zero."""
        return self.values.size

    def fan_out(self) -> np.ndarray:
        """Non-zero weights that leave each source."""
        return np.count_nonzero(self.values, axis=0)

    def to_matrix(self) -> csc_array:
        return _matrix(self.values)


@dataclass(frozen=True, eq=False)
class Sparse(Frozen):
    """Source `s` reaches `targets[k]` with `values[k]` for `starts[s] <= k < starts[s + 1]`."""

    values: np.ndarray
    targets: np.ndarray
    starts: np.ndarray
    target_count: int

    def __post_init__(self) -> None:
        values, targets, starts = frozen(self.values), self.targets, self.starts
        (target_count,) = whole_numbers([self.target_count], "The number of targets", 1)
        well_formed = (
            values.ndim == starts.ndim == 1
            and targets.shape == values.shape
            and targets.dtype.kind == starts.dtype.kind == "i"
            and starts.size > 1
            and (starts[0], starts[-1]) == (0, values.size)
            and np.all(starts[1:] >= starts[:-1])
            and 0 <= targets.min(initial=0) <= targets.max(initial=0) < target_count
        )
        if not well_formed:
            raise ModelError("The indices of a sparse weight matrix are out of range or order.")
        set_fields(
            self,
            values=values,
            targets=frozen(targets, np.int32),
            starts=frozen(starts, np.int64),
            target_count=target_count,
        )

    @classmethod
    def from_matrix(cls, matrix: Any) -> Sparse:
        """From a scipy or numpy matrix shaped (targets, sources)."""
        columns = _matrix(matrix)
        if not columns.has_canonical_format:
            columns = columns.copy()
            columns.sum_duplicates()
        return cls(columns.data, columns.indices, columns.indptr, columns.shape[0])

    @classmethod
    def diagonal(cls, values: np.ndarray) -> Sparse:
        """One-to-one connections."""
        return cls(values, np.arange(values.size), np.arange(values.size + 1), values.size)

    @property
    def shape(self) -> tuple[int, int]:
        return self.target_count, self.starts.size - 1

    @property
    def synapses(self) -> int:
        return self.values.size

    def fan_out(self) -> np.ndarray:
        zeros_before = np.searchsorted(np.flatnonzero(self.values == 0), self.starts)
        return np.diff(self.starts - zeros_before)

    def to_matrix(self) -> csc_array:
        return _matrix((self.values, self.targets, self.starts), self.shape).copy()


@dataclass(frozen=True, eq=False)
class Convolution(Frozen):
    """Cross-correlation as in `torch.nn.Conv2d`. A 1-D convolution has height one.

    `values` is (output channels, input channels / groups, height, width). `padding` is the zeros
    above and to the left; `output_size` settles the other two sides.
    """

    values: np.ndarray
    input_shape: tuple[int, ...]
    output_size: tuple[int, ...]
    stride: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0)
    dilation: tuple[int, ...] = (1, 1)
    groups: int = 1

    def __post_init__(self) -> None:
        set_fields(
            self,
            values=frozen(self.values),
            input_shape=whole_numbers(self.input_shape, "A convolution's input shape", 1, 3),
            output_size=whole_numbers(self.output_size, "A convolution's output size", 1, 2),
            stride=whole_numbers(self.stride, "A convolution's stride", 1, 2),
            padding=whole_numbers(self.padding, "A convolution's padding", 0, 2),
            dilation=whole_numbers(self.dilation, "A convolution's dilation", 1, 2),
            groups=whole_numbers([self.groups], "A convolution's groups", 1)[0],
        )
        kernel = self.values.shape
        if (
            len(kernel) != 4
            or 0 in kernel
            or kernel[0] % self.groups
            or kernel[1] * self.groups != self.input_shape[0]
        ):
            raise ModelError(
                f"A kernel of shape {kernel} in {self.groups} group(s) "
                f"does not fit an input of {self.input_shape[0]} channel(s)."
            )
        links = math.prod(self.output_size) * math.prod(kernel[2:])
        reach = max(*self.stride, *self.padding, *self.dilation)
        if max(self.shape) > MAX_NEURONS or links > _MOST_LINKS or reach > _MOST_STRIDE:
            raise ModelError(
                f"A convolution from {self.input_shape} to {self.output_shape} is past the limits: "
                f"{MAX_NEURONS:,} neurons, and {_MOST_LINKS:,} output pixels times taps."
            )

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.values.shape[0], *self.output_size)

    @property
    def shape(self) -> tuple[int, int]:
        return math.prod(self.output_shape), math.prod(self.input_shape)

    @property
    def synapses(self) -> int:
        channel_pairs = self.values.shape[0] * self.values.shape[1]
        return channel_pairs * self._links_along(0)[0].size * self._links_along(1)[0].size

    def _links_along(self, axis: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        target, tap = np.indices((self.output_size[axis], self.values.shape[2 + axis]))
        source = target * self.stride[axis] + tap * self.dilation[axis] - self.padding[axis]
        inside = (source >= 0) & (source < self.input_shape[1 + axis])
        return source[inside], target[inside], tap[inside]

    def links(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(source pixel, target pixel, kernel tap) of each connection inside the image."""
        widths = (self.input_shape[2], self.output_size[1], self.values.shape[3])
        source, target, tap = (
            np.add.outer(rows * width, columns).ravel()
            for rows, columns, width in zip(
                self._links_along(0), self._links_along(1), widths, strict=True
            )
        )
        return source, target, tap

    def pixels_read(self) -> np.ndarray:
        """The source pixel of each (tap, target pixel). In the padding it is one past the last."""
        source, target, tap = self.links()
        shape = self.values[0, 0].size, math.prod(self.output_size)
        read = np.full(shape, math.prod(self.input_shape[1:]))
        read[tap, target] = source
        return read

    def by_input_channel(self) -> np.ndarray:
        """The kernel as (input channel, tap, output channel within that input's group)."""
        outputs, inputs = self.values.shape[:2]
        grouped = self.values.reshape(self.groups, outputs // self.groups, inputs, -1)
        return grouped.transpose(0, 2, 3, 1).reshape(self.input_shape[0], -1, grouped.shape[1])

    def first_output_channels(self) -> np.ndarray:
        """For each input channel, the first output channel of its group."""
        outputs, inputs = self.values.shape[:2]
        return np.arange(self.input_shape[0]) // inputs * (outputs // self.groups)

    def fan_out(self) -> np.ndarray:
        source, _, tap = self.links()
        per_tap = np.count_nonzero(self.by_input_channel(), axis=2)
        pixels = math.prod(self.input_shape[1:])
        counts = [np.bincount(source, channel[tap], pixels) for channel in per_tap]
        return np.concatenate(counts).astype(np.int64)

    def to_matrix(self) -> csc_array:
        source, target, tap = self.links()
        per_link = self.by_input_channel()[:, tap]
        channel, link, within_group = np.nonzero(per_link)
        output_channel = self.first_output_channels()[channel] + within_group
        rows = output_channel * math.prod(self.output_size) + target[link]
        columns = channel * math.prod(self.input_shape[1:]) + source[link]
        return _matrix((per_link[channel, link, within_group], (rows, columns)), self.shape)


Weights = Dense | Sparse | Convolution
