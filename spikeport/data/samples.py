"""Check the user's input against a port, and hand it out as frames."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from spikeport.data.events import Events
from spikeport.graph import MAX_COUNT, Graph, Input, Program, encoding
from spikeport.support.errors import DataError

MAX_STEPS = 2**31 - 1
_RECORDED_AT_ONCE = 2**25
_CONVERTED_AT_ONCE = 2**18  # values; a converted copy of this size stays in the cache


def as_array(inputs: Any) -> np.ndarray:
    """A numpy view of an array, a torch tensor or nested lists of numbers."""
    if hasattr(inputs, "detach"):
        inputs = inputs.detach().cpu().to_dense()
        if inputs.is_floating_point() and inputs.element_size() < 4:
            inputs = inputs.float()  # numpy has no bfloat16
    try:
        array = np.asarray(inputs)
    except ValueError as error:
        raise DataError("The samples differ in length or shape. Pad them with zeros.") from error
    if array.dtype.kind not in "buif":
        raise DataError(f"Inputs must be an array of real numbers, not of {array.dtype}.")
    return array


def frames_for(graph: Graph, frames: np.ndarray) -> np.ndarray:
    """Frames as uint8 or float32; for a graded port, as the values that the graph gets."""
    port = graph.input
    if port.graded:
        is_integer = isinstance(graph, Program)
        with np.errstate(over="ignore", invalid="ignore"):
            values = encoding.encode(port, frames) if is_integer else frames
        size = max(float(values.max(initial=0)), -float(values.min(initial=0)))
        if not size <= (port.largest_integer if is_integer else np.finfo(np.float32).max):
            if not (is_integer and np.isfinite(frames).all()):
                raise DataError(f"{port.name}: the input holds NaN or infinity.")
            raise _out_of_range(port, frames, values)
        return np.ascontiguousarray(values, np.float32)
    if frames.dtype in (np.bool_, np.uint8):
        return np.ascontiguousarray(frames).view(np.uint8)
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(frames, np.float32)


def _out_of_range(port: Input, frames: np.ndarray, integers: np.ndarray) -> DataError:
    worst = np.unravel_index(np.abs(integers).argmax(), integers.shape)
    ends = (encoding.decode(port, np.full(port.size, end)) for end in (-MAX_COUNT, MAX_COUNT))
    least, most = (each[worst[-1]] for each in ends)
    return DataError(
        f"{port.name}: {frames[worst]:g} in channel {worst[-1]} is beyond the {least:g} to "
        f"{most:g} that this program's input holds.\n"
        "Clip the input, or compile again with calibration data in which such values are common."
    )


def check_counts(graph: Graph, frames: np.ndarray, first_row: int, steps: int) -> None:
    """Refuse frames that hold anything but spike counts, naming the first such value."""
    least = -MAX_COUNT if graph.input.signed else 0
    bad = ~(
        (frames >= np.int16(least)) & (frames <= np.int16(MAX_COUNT)) & (frames == np.floor(frames))
    )
    if not bad.any():
        return
    row, channel = np.argwhere(bad)[0]
    sample, step = divmod(first_row + int(row), steps)
    value = frames[row, channel]
    found = f"{graph.input.name}: sample {sample}, step {step}, channel {channel} holds "
    if not np.isfinite(value):
        raise DataError(found + ("NaN." if np.isnan(value) else "infinity."))
    raise DataError(
        f"{found}{value:.9g}, but this port carries spikes: whole counts from {least} to "
        f"{MAX_COUNT}.\nFor real-valued or signed input, "
        "compile with an example or calibration data that has such values."
    )


def _one_hot(port: Input, indices: np.ndarray) -> np.ndarray:
    sizes = np.array(port.categories)
    if not np.all((indices >= 0) & (indices < sizes) & (indices == np.floor(indices))):
        raise DataError(f"{port.name}: indices must be whole, from 0 to below {port.categories}.")
    frames = np.zeros((len(indices), port.size), np.uint8)
    np.put_along_axis(frames, indices.astype(np.int64) + np.cumsum(sizes) - sizes, 1, axis=1)
    return frames


def _is_recordings(inputs: Any) -> bool:
    first = inputs[0] if isinstance(inputs, list | tuple) and inputs else inputs
    return isinstance(first, np.ndarray) and first.dtype.names is not None


def is_events(inputs: Any) -> bool:
    return isinstance(inputs, Events) or _is_recordings(inputs)


class Samples:
    """Inputs shaped (samples, steps, *shape), read by rows so that nothing large is copied.

    A held frame is repeated for the model's steps. Inputs that are not `whole` are part of a run.
    """

    def __init__(self, graph: Graph, inputs: Any, whole: bool = True) -> None:
        self.graph = graph
        port = graph.input
        if _is_recordings(inputs):
            if graph.dt is None:
                raise DataError(
                    "The model has no time step to bin these events by.\n"
                    "Use spikeport.Events.from_recordings(recordings, shape, dt)."
                )
            inputs = Events.from_recordings(inputs, port.shape, graph.dt)
        self.events = inputs if isinstance(inputs, Events) and not port.graded else None
        self._array: Any = as_array(inputs) if self.events is None else inputs
        if whole and port.held and self._array.shape[1:] == port.shape and self.events is None:
            self._array = self._array[:, None]
        shape = self._array.shape
        blocks = len(port.categories)
        self._indices = 0 < blocks == math.prod(shape[2:]) < port.size and len(shape) >= 2
        # A flat port takes any shape of its size. An image port does not, as axes may be swapped.
        flat = len(port.shape) == 1 and math.prod(shape[2:]) == port.size
        fits = len(shape) > 2 and (flat or shape[2:] in (port.shape, (port.size,)))
        if not (fits or self._indices):
            expected = ", ".join(["samples", "steps", *map(str, port.shape)])
            single = shape[1:] == port.shape
            raise DataError(
                f"{port.name}: inputs must be shaped ({expected}), not {shape}."
                + ("\nFor a single sample, add a leading axis: inputs[None]." if single else "")
            )
        self.count, self.steps = shape[:2]
        if self.count == 0 or not 0 < self.steps <= MAX_STEPS:
            raise DataError(f"Inputs need a sample, and 1 to {MAX_STEPS:,} steps, not {shape}.")
        if whole and port.steps and self.steps != port.steps:
            self._hold(port.steps)

    def _hold(self, steps: int) -> None:
        port = self.graph.input
        if not port.held:
            raise DataError(
                f"{port.name}: the model is defined for {steps} steps, and the inputs have "
                f"{self.steps}.\nFor another length, import the module with an example of it."
            )
        if self.steps != 1:
            raise DataError(
                f"{port.name}: the model holds one frame for {steps} steps, and the inputs have "
                f"{self.steps} frames a sample.\nGive one: inputs[:, :1]."
            )
        frames, self.events, self.steps = np.asarray(self._array), None, steps
        self._array = np.broadcast_to(frames, (self.count, steps, *frames.shape[2:]))

    @property
    def rows_at_once(self) -> int:
        """How many rows to ask `frames` for: any number, unless it has to copy them."""
        if self.events is not None:
            return _CONVERTED_AT_ONCE
        array, port = self._array, self.graph.input
        as_given = array.flags.c_contiguous and array.dtype in (np.bool_, np.uint8, np.float32)
        copies = port.graded or self._indices or not as_given
        return max(1, _CONVERTED_AT_ONCE // port.size) if copies else self.count * self.steps

    def part(self, begin: int, end: int, every: int = 1) -> Any:
        """Samples `begin` to `end`, as inputs."""
        return self._array[begin:end:every]

    def as_given(self) -> np.ndarray:
        """All samples as an array, in which a held frame is there once."""
        array = np.asarray(self._array)
        return array[:, :1] if self.graph.input.held and not array.strides[1] else array

    def chosen(self, numbers: np.ndarray) -> Any:
        self.check()
        return self._array[numbers]

    def parts(self, count: int | None = None, at_least: int = 1) -> Iterator[Any]:
        """The first `count` samples, in runs for which every layer's activity fits in memory."""
        count = count or self.count
        values_a_sample = self.steps * sum(node.size for node in self.graph.nodes.values())
        at_once = max(1, min(_RECORDED_AT_ONCE // values_a_sample, count // at_least))
        return (self.part(first, min(first + at_once, count)) for first in range(0, count, at_once))

    def frames(self, begin: int, end: int) -> np.ndarray:
        """Rows `begin` to `end`, shaped (rows, inputs). Row r is step r % steps of its sample."""
        array = np.asarray(self._array)
        if array.flags.c_contiguous:
            rows = array.reshape(self.count * self.steps, -1)[begin:end]
        else:
            rows = self._rows(np.arange(begin, end))
        return self._converted(rows, range(begin, end))

    def _converted(self, rows: np.ndarray, numbers: Sequence[int]) -> np.ndarray:
        if self._indices:
            return _one_hot(self.graph.input, rows)
        frames = frames_for(self.graph, rows)
        if rows.dtype == np.float64 and not self.graph.input.graded and np.any(frames != rows):
            for row, number in zip(rows, numbers, strict=True):
                self.check_counts(row[None], number)  # float32 would round a small fraction away
        return frames

    def is_still(self) -> bool:
        """Whether each sample is one frame, held or copied for all of its steps."""
        if self.events is not None or self.steps == 1:
            return False
        array = self._array
        if not array.strides[1]:
            return True
        # Input that moves is told from its first sample.
        return self.graph.input.graded and all(np.all(each[1:] == each[0]) for each in array)

    def first_frames(self, begin: int, end: int) -> np.ndarray:
        """As float32, the first frame of each sample that begins within rows `begin` to `end`."""
        rows = range(-(-begin // self.steps) * self.steps, end, self.steps)
        return self._converted(self._rows(np.array(rows, int)), rows).astype(np.float32, copy=False)

    def _rows(self, numbers: np.ndarray) -> np.ndarray:
        chosen = np.asarray(self._array)[np.divmod(numbers, self.steps)]
        return np.asarray(chosen.reshape(len(numbers), math.prod(chosen.shape[1:])))

    def check_counts(self, frames: np.ndarray, first_row: int) -> None:
        check_counts(self.graph, frames, first_row, self.steps)

    def check(self) -> None:
        """Refuse a bad spike count by its sample's number here, which a part would not know."""
        port, rows = self.graph.input, self.count * self.steps
        if port.graded or self.events is not None or self._array.dtype in (np.bool_, np.uint8):
            return
        at_once = max(1, _CONVERTED_AT_ONCE // port.size)
        for first in range(0, rows, at_once):
            self.check_counts(self.frames(first, min(first + at_once, rows)), first)

    def checked(self) -> np.ndarray:
        """All frames at once, shaped (samples, steps, inputs)."""
        frames = self.frames(0, self.count * self.steps)
        if not self.graph.input.graded:
            self.check_counts(frames, 0)
        return frames.reshape(self.count, self.steps, -1)


def checked_frames(graph: Graph, inputs: Any, most_steps: int | None = None) -> np.ndarray:
    """The inputs as the graph's port sends them, shaped (samples, steps, inputs).

    With `most_steps`, only evenly spread samples that have no more steps than that together.
    """
    samples = Samples(graph, inputs)
    if most_steps:
        samples.check()
        every = math.ceil(samples.count / max(most_steps // samples.steps, 1))
        samples = Samples(graph, samples.part(0, samples.count, every))
    return samples.checked()[:, : graph.input.steps or most_steps]
