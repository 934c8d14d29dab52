"""What torch's arithmetic means for the tape."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from spikeport.compile.importers.circuit import Signal
from spikeport.compile.importers.pytorch import stages
from spikeport.compile.importers.pytorch.linear_maps import LINEAR_MAPS, max_pool_windows
from spikeport.compile.importers.pytorch.products import PRODUCTS, product
from spikeport.compile.importers.pytorch.rows import Rows
from spikeport.compile.importers.pytorch.tape import Call, Tape, as_numpy
from spikeport.compile.importers.pytorch.time_convolution import (
    convolution_over_time,
    runs_over_time,
)
from spikeport.graph import Convolution
from spikeport.graph.scoring import ACTIVATIONS
from spikeport.support.errors import ModelError


class Operations:
    """Plans how to record a call. That comes before the call, which may overwrite its operands.

    `largest_of` gives the signal of a named max pooling. `lookups` collects, for each input
    channel that is an index into an embedding, the size of the table.
    """

    def __init__(
        self, tape: Tape, largest_of: Callable[[str, Signal, Convolution, tuple[int, ...]], Signal]
    ) -> None:
        self.tape, self.largest_of = tape, largest_of
        self.lookups: dict[int, int] = {}

    def plan(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Call | None:
        if not args:
            return None
        if name in ("sum", "mean"):
            return stages.total(self.tape, name, *args, **kwargs)
        if name in ("max", "min", "amax", "amin", "argmax"):
            return stages.extreme(self.tape, name, *args, **kwargs)
        if name in ACTIVATIONS:
            return stages.activation(self.tape, name, *args, **kwargs)
        if name in stages.CONTRACTIONS and (
            call := stages.contraction(self.tape, name, function, args, kwargs)
        ):
            return call
        if name in PRODUCTS:
            return product(self.tape, name, args, kwargs)
        return self._layer(name, args[0], args[1:], kwargs)

    def _layer(self, name: str, values: Tensor, options: Any, kwargs: Any) -> Call | None:
        kind, dimensions = (
            (name[:-2], int(name[-2])) if name[-2:] in ("1d", "2d", "3d") else (name, 0)
        )
        if kind == "embedding":
            return self._embedding(values, as_numpy(options[0]))
        if kind not in (*LINEAR_MAPS, "max_pool", "batch_norm"):
            return None
        if any(map(self.tape.depends_on_input, self.tape.follows(options, kwargs))):
            raise ModelError(f"its `{name}` has weights that depend on the input.")
        rows = self.tape.rows_of([values], values.shape)
        if kind == "batch_norm":
            return self._batch_norm(values, rows, *options, **kwargs)
        if name in ("conv1d", "conv2d", "conv3d") and runs_over_time(rows):
            return convolution_over_time(self.tape, rows, values, *options, **kwargs)
        trailing, rows = dimensions + 1, rows.on_time(self.tape.steps)
        if rows.axes and rows.axes[-1] >= values.ndim - trailing:
            raise ModelError(f"its `{name}` works across steps or samples.")

        def build(signal: Signal) -> Signal:
            if dimensions:
                signal = signal.reshaped(signal.shape[-trailing:])
            if kind == "max_pool":
                return self.largest_of(
                    call.where, signal, *max_pool_windows(signal, *options, **kwargs)
                )
            return LINEAR_MAPS[kind](signal, *options, **kwargs)

        operands = [self.tape.operand(values, rows)]
        call = Call(build, operands, rows, is_layer=True, selects=kind == "max_pool")
        return call

    def _batch_norm(
        self,
        values: Tensor,
        rows: Rows,
        running_mean: Any,
        running_var: Any,
        weight: Any = None,
        bias: Any = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Call:
        if training or 1 in rows.axes:
            raise ModelError("it normalizes by the batch or by step. Use running statistics.")
        gain = (1 if weight is None else as_numpy(weight)) / np.sqrt(as_numpy(running_var) + eps)
        offset = (0 if bias is None else as_numpy(bias)) - as_numpy(running_mean) * gain
        channels = (-1, *(1 for axis in range(2, values.ndim) if axis not in rows.axes))
        gain, offset = gain.reshape(channels), offset.reshape(channels)
        operand = self.tape.operand(values, rows)
        return Call(lambda signal: signal.scaled(gain).shifted(offset), [operand], rows)

    def _embedding(self, indices: Tensor, table: np.ndarray) -> Call:
        rows = self.tape.rows(self.tape.shadow(indices))
        operand = self.tape.operand(indices, rows)
        port = self.tape.calls[0]
        channels = operand.features.tolist()
        sizes = {self.lookups.setdefault(channel, len(table)) for channel in channels}
        if operand.calls != [port] or sizes != {len(table)}:
            raise ModelError("an embedding must take its indices straight from the input.")

        def build() -> Signal:
            starts = np.cumsum([0, *(self.lookups[each] for each in sorted(self.lookups))])
            one_hot = Signal.of(port.where, (int(starts[-1]),), operand.age)
            chosen = np.add.outer(starts[channels], np.arange(len(table))).ravel()
            shape = (*operand.shadow.shape, len(table))
            return one_hot.routed(chosen, np.arange(chosen.size), shape).through_matrix(table.T)

        # It has no operand, since the port's indices are not a Signal.
        return Call(
            build, [], Rows.along(rows.axes, rows.stamps[..., None]), timeless=port.timeless
        )
