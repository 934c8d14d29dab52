"""Follow every element of every tensor back to the operation that made it.

Each tensor that depends on the input has a shadow: an int64 tensor of the same shape, whose
elements say (operation, step, sample, feature). Indexing, reshaping and stacking are simply
repeated on the shadow, so it does not matter how a forward pass arranges time and batch.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from spikeport.compile.importers.circuit import LayerError, Signal, blaming
from spikeport.compile.importers.pytorch.names import tensors_in
from spikeport.compile.importers.pytorch.rows import (
    CALL_AT,
    MAX_FEATURES,
    MAX_STEPS,
    STEP_AT,
    Rows,
    sample_of,
    step_of,
)
from spikeport.compile.importers.pytorch.sites import Site
from spikeport.support.errors import ModelError

_NO_SHADOW = torch.zeros((), dtype=torch.int64)


def as_numpy(value: object) -> np.ndarray:
    if isinstance(value, Tensor):
        return value.detach().double().numpy().copy()
    return np.asarray(value, np.float64)


@dataclass(frozen=True)
class Stage:
    """A call that no synapse can make, and a readout can. Elsewhere, `problem` refuses it.

    `kind` is an activation, a reduction over time, "weights", "argmax", or "maximum" or "minimum"
    of two steps. `by_step` is the factor of each step.
    """

    kind: str
    problem: str
    by_step: np.ndarray | None = None
    from_zero: bool = False  # a maximum that begins at zero


@dataclass(frozen=True)
class Formula:
    """An elementwise function of torch, with Operands for its tensors and numbers.

    With a `problem`, no neuron may use it. `by_step` has, for the place of an operand that is a
    constant, its value at each step where those differ.
    """

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    problem: str = ""
    by_step: dict[int, list[np.ndarray]] = field(default_factory=dict)

    @cached_property
    def operands(self) -> list[Operand]:
        return [x for x in (*self.args, *self.kwargs.values()) if isinstance(x, Operand)]


@dataclass(eq=False)
class Call:
    """One call of one operation. Its Signal is built only if a layer or the output needs it.

    `build` takes a Signal for each operand. For a `stage`, it gives what the stage acts on.
    """

    build: Callable[..., Signal]
    operands: list[Operand] = field(default_factory=list)
    rows: Rows | None = None  # without them, all elements of the result get one shadow
    stage: Stage | None = None
    factors: list[float] | None = None  # if the result is a weighted sum of the operands
    where: str = ""
    span: int = 0  # how many steps back it reaches without passing through neurons
    timeless: bool = False  # it comes from a frame that the module holds for all steps
    staged: bool = False  # a stage lies between it and the neurons
    reduced: bool = False  # and so does a reduction over an axis of time
    is_layer: bool = False  # a Linear, a convolution or a pooling
    is_state: bool = False
    number: int = 0
    size: int = 0
    row: Tensor = _NO_SHADOW  # of its result's shadow
    site: Site | None = None
    visit: int = 0  # of its site
    lane: tuple[Hashable, int] | None = None  # the same for this call at every step
    formula: Formula | None = None
    send: Callable[[Call], Signal] | None = None  # for `build`, if neurons may have to compute it
    is_stepped: bool = False  # its step is that of the loop in which it stands
    is_out_of_step: bool = False  # it stands in a loop that does not run once a step
    is_neuron: bool = False  # it is part of one, and no part of a readout
    is_spoiled: bool = False  # what is not understood lies behind it
    has_fired: bool = False  # only elementwise calls lie between it and a comparison
    selects: bool = False  # each of its values is one of its operand's
    layer_number: int = 0  # the same for all that one call of a known neuron gives
    most_spikes: int = 0  # in one message, if it is what a known neuron sends

    @cached_property
    def parents(self) -> list[Call]:
        return [call for operand in self.operands for call in operand.calls]

    @cached_property
    def signal(self) -> Signal:
        if self.send and not self.reduced:
            return self.send(self)
        signal = self.built_from(Operand.signal)
        if self.stage:
            raise LayerError(f"{self.where}: {self.citing(self.stage.problem)}")
        return signal

    def built_from(self, signal_of: Callable[[Operand], Signal]) -> Signal:
        with blaming(self.where):
            signals = list(map(signal_of, self.operands))
            try:
                return self.build(*signals)
            except LayerError:
                raise
            except ModelError as error:
                raise ModelError(self.citing(str(error))) from None

    def citing(self, problem: str) -> str:
        return self.site.citing(problem) if self.site else problem


def refusal(problem: str) -> Callable[..., Signal]:
    """A `build` for what cannot be imported. It matters only if something depends on it."""

    def refuse(*signals: Signal) -> Signal:
        raise ModelError(problem)

    return refuse


@dataclass(frozen=True)
class Operand:
    """One row of a tensor: its elements' shadows, and the values of those that have none."""

    tape: Tape
    shadow: Tensor
    values: np.ndarray
    step: int
    is_number: bool = False
    whole_of: Call | None = None  # the call whose result it is, where that is known at once

    @cached_property
    def origins(self) -> list[tuple[Call, int, np.ndarray]]:
        """For each call that made some of the row: how many steps ago, and which elements."""
        if call := self.whole_of:
            assert call.rows is not None
            return [(call, 0 if call.timeless else self.step - call.rows.step, _places(call.size))]
        if not any(self.shadow.stride()) and not self.shadow.numpy().flat[:1].any():
            return []
        flat = self.shadow.flatten().numpy()
        sources = flat >> STEP_AT
        found = []
        for source in np.unique(sources[flat != 0]).tolist():
            number, step = divmod(source, MAX_STEPS)
            call = self.tape.calls[number - 1]
            age = 0 if call.timeless else self.step - step
            found.append((call, age, np.flatnonzero(sources == source)))
        return found

    @property
    def constants(self) -> np.ndarray:
        """With zeros for what depends on the input."""
        return np.where(self.shadow.numpy() == 0, self.values, 0).ravel()

    @cached_property
    def compact(self) -> np.ndarray:
        """Its values, as one number if they are all the same."""
        first = self.values.flat[0]
        is_even = not any(self.values.strides) or np.all(self.values == first)
        return np.asarray(first) if is_even else self.values.ravel()

    @property
    def calls(self) -> list[Call]:
        return [call for call, _, _ in self.origins]

    @property
    def age(self) -> int:
        return min((age for _, age, _ in self.origins), default=0)

    @property
    def span(self) -> int:
        return max((call.span + age for call, age, _ in self.origins), default=0)

    @property
    def sole_call(self) -> Call | None:
        """The call whose result this is, perhaps reshaped."""
        if self.whole_of or len(self.origins) != 1:
            return self.whole_of
        ((call, _, places),) = self.origins
        in_order = np.array_equal(self.features[places], np.arange(self.values.size))
        return call if in_order and call.size == self.values.size else None

    @property
    def when_made(self) -> Operand:
        """The same row, seen from the step of its newest element."""
        return replace(self, step=self.step - self.age)

    @property
    def features(self) -> np.ndarray:
        """Each element's place in the result of the call that made it."""
        return self.shadow.flatten().numpy() & (MAX_FEATURES - 1)

    def signal(self) -> Signal:
        """The row as a function of what layers send, seen from `step`."""
        return self.gathered(lambda call, age: call.signal.delayed(age))

    def gathered(self, signal_of: Callable[[Call, int], Signal]) -> Signal:
        """The row, given the Signal of each call that made some of it so many steps ago."""
        shape = tuple(self.shadow.shape)
        total = Signal(shape, (), self.constants)
        for call, age, places in self.origins:
            signal = signal_of(call, age)
            if sample_of(self.shadow.flatten()[places]).any():
                raise ModelError("it mixes the samples of a batch.")
            total += signal.routed(self.features[places], places, shape)
        return total


@lru_cache(64)
def _places(size: int) -> np.ndarray:
    return np.arange(size)


def _is_plain(base: Tensor, view: Tensor) -> bool:
    return base.is_contiguous() and base.dtype == view.dtype


class Tape:
    """`holds_frames`: the module gets one frame and repeats it, so copies of a value are time."""

    def __init__(self, steps: int, holds_frames: bool) -> None:
        self.steps = steps
        self.holds_frames = holds_frames
        self.calls: list[Call] = []
        self.shadows = WeakIdKeyDictionary()
        self._lanes: dict[Hashable, list[Call]] = defaultdict(list)
        self._whole = WeakIdKeyDictionary()  # shadows as a call made them: that call, and a version

    def shadow(self, tensor: Tensor) -> Tensor:
        """Zeros stand for values that do not depend on the input."""
        if tensor in self.shadows:
            known: Tensor = self.shadows[tensor]
            return known
        return torch.zeros(tensor.shape, dtype=torch.int64)

    def follows(self, *values: object) -> list[Tensor]:
        """The tensors among `values`, however nested, that depend on the input."""
        return [each for each in tensors_in(values) if each in self.shadows]

    def depends_on_input(self, tensor: Tensor) -> bool:
        """A part of a tensor that is followed may hold nothing but constants."""
        return tensor in self.shadows and bool(self._maker(tensor) or self.shadows[tensor].any())

    def writable(self, tensor: Tensor) -> Tensor:
        """Its shadow, such that a write to a view reaches the tensor that it is a view of."""
        base = tensor._base
        if tensor not in self.shadows and base is not None and _is_plain(base, tensor):
            offset = tensor.storage_offset() - base.storage_offset()
            whole = self.shadows.setdefault(base, self.shadow(base))
            if whole.is_contiguous():
                self.shadows[tensor] = whole.as_strided(tensor.shape, tensor.stride(), offset)
        shadow: Tensor = self.shadows.setdefault(tensor, self.shadow(tensor))
        return shadow

    def copy(self, given: Tensor, result: Tensor, is_view: bool = False) -> None:
        maker, shadow = self._maker(given), self.shadows[given]
        self.shadows[result] = shadow = shadow if is_view else shadow.clone()
        if maker:
            self._whole[shadow] = maker, shadow._version

    def _maker(self, tensor: Tensor) -> Call | None:
        """The call whose result it still is. That spares a search of its shadow."""
        shadow = self.shadows.get(tensor)
        call, version = (None, 0) if shadow is None else self._whole.get(shadow, (None, 0))
        return call if call and version == shadow._version else None

    def visits_like(self, call: Call) -> list[Call]:
        """An elementwise call at each step."""
        return self._lanes[call.lane] if call.lane else [call]

    def rows_of(self, tensors: list[Tensor], shape: torch.Size) -> Rows:
        """For tensors that are broadcast to a shape."""
        makers = [self._maker(each) if each.shape == shape else None for each in tensors]
        known = [each.rows for each in makers if each and each.rows]
        if len(known) == len(tensors) and all(
            len(each.axes) == 1
            and each.axes == each.sample_axes == known[0].axes
            and not each.time_axes
            for each in known
        ):
            return max(known, key=lambda each: each.step)
        return self.rows(*(self.shadow(each).expand(shape) for each in tensors))

    def rows(self, *shadows: Tensor) -> Rows:
        """Find the sample and time axes of shadows that have one shape."""
        axes = tuple(
            axis
            for axis in range(shadows[0].ndim)
            if any(self._runs_over_rows(shadow, axis) for shadow in shadows)
        )
        stamps = torch.stack(shadows) & ((1 << CALL_AT) - MAX_FEATURES)
        others = [0, *(1 + axis for axis in range(shadows[0].ndim) if axis not in axes)]
        return Rows.along(axes, stamps.amax(others, keepdim=True)[0])

    def _runs_over_rows(self, shadow: Tensor, axis: int) -> bool:
        # One line shows most axes of features for what they are, and spares a pass over it all.
        line = shadow.movedim(axis, -1)[(slice(-1, None),) * (shadow.ndim - 1)]
        if line.all() and ((line ^ line[..., :1]) & (MAX_FEATURES - 1)).any():
            return False
        size = shadow.shape[axis] - 1
        before, after = shadow.narrow(axis, 0, size), shadow.narrow(axis, 1, size)
        changes = (before ^ after)[(before != 0) & (after != 0)]
        if changes.numel() == 0 or (changes & (MAX_FEATURES - 1)).any():
            return False
        if sample_of(changes).any() or step_of(changes).any():
            return True
        return self.holds_frames and not changes.any()

    def operand(
        self, tensor: Tensor | float, rows: Rows, shape: torch.Size | None = None
    ) -> Operand:
        shape = shape or torch.as_tensor(tensor).shape
        kept = [size for axis, size in enumerate(shape) if axis not in rows.axes]
        if not isinstance(tensor, Tensor) or tensor not in self.shadows:
            given = as_numpy(tensor)
            values = np.broadcast_to(given, shape)[(*rows.index, ...)]
            values = values.copy() if given.size > values.size else values
            is_number = not isinstance(tensor, Tensor)
            return Operand(self, _NO_SHADOW.expand(kept), values, rows.step, is_number)
        maker = self._maker(tensor) if tensor.shape == shape else None
        if maker and maker.rows and maker.rows.index == rows.index:
            nothing = np.broadcast_to(np.zeros(()), kept)
            return Operand(self, maker.row, nothing, rows.step, whole_of=maker)
        shadow = self.shadow(tensor).expand(shape)[rows.index].clone()
        values = tensor.detach().expand(shape)[rows.index].double().numpy().copy()
        return Operand(self, shadow, values, rows.step)

    def call_of(self, shadow: int) -> Call:
        return self.calls[(shadow >> CALL_AT) - 1]

    def makers(self, tensor: Tensor) -> list[Call]:
        numbers = (self.shadow(tensor) >> CALL_AT).unique().tolist()
        return [self.calls[number - 1] for number in numbers if number]

    def whole(self, tensor: Tensor) -> Operand:
        """The row of a tensor whose axes have no set meaning."""
        return self.operand(tensor, self.rows(self.shadow(tensor)))

    def add(self, call: Call, result: Tensor) -> None:
        """Make `call` the origin of `result`."""
        self.calls.append(call)
        call.number = len(self.calls)
        if call.lane and call.formula:
            self._lanes[call.lane].append(call)
        if parents := call.parents:
            call.timeless = not call.is_stepped and all(each.timeless for each in parents)
            call.is_spoiled |= any(each.is_spoiled for each in parents)
            call.reduced |= any(each.reduced for each in parents)
            if call.reduced or not (call.is_neuron or call.has_fired):
                call.staged = bool(call.stage) or any(each.staged for each in parents)
            call.span = 0 if call.is_neuron else max(each.span for each in call.operands)
        shadow = torch.full(result.shape, call.number << CALL_AT)
        if rows := call.rows:
            sizes = [1 if axis in rows.axes else size for axis, size in enumerate(result.shape)]
            call.size = math.prod(sizes)
            if call.size > MAX_FEATURES:
                raise ModelError(f"{call.where}: a layer may have {MAX_FEATURES:,} values at most.")
            shadow |= rows.stamps | torch.arange(call.size).reshape(sizes)
            call.row = shadow[rows.index].clone()
        if result in self.shadows or result._base is not None:
            shadow = self.writable(result).copy_(shadow)  # in place, so its views change too
        self.shadows[result] = shadow
        if rows:
            self._whole[shadow] = call, shadow._version
