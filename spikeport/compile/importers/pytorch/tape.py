"""Follow every element of every tensor back to the operation that made it.

Each tensor that depends on the input has a shadow: an int64 tensor of the same shape, whose
elements say (operation, step, sample, feature). Indexing, reshaping and stacking are simply
repeated on the shadow, so it does not matter how a forward pass arranges time and batch.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from spikeport.compile.importers.circuit import LayerError, Signal, blaming
from spikeport.support.errors import ModelError

_SAMPLE_AT, _STEP_AT, _CALL_AT = 24, 26, 42
_LAST_SAMPLE = 3  # later samples share this number: it only has to show which axis is the batch
MAX_STEPS = 1 << (_CALL_AT - _STEP_AT)
MAX_FEATURES = 1 << _SAMPLE_AT


def as_numpy(value: object) -> np.ndarray:
    if isinstance(value, Tensor):
        return value.detach().double().numpy().copy()
    return np.asarray(value, np.float64)


def stamp(steps: Tensor, samples: Tensor) -> Tensor:
    """The part of a shadow that says when, and for which sample."""
    return steps << _STEP_AT | samples.clamp(max=_LAST_SAMPLE) << _SAMPLE_AT


def step_of(shadow: Tensor) -> Tensor:
    return shadow >> _STEP_AT & (MAX_STEPS - 1)


def sample_of(shadow: Tensor) -> Tensor:
    return shadow >> _SAMPLE_AT & _LAST_SAMPLE


@dataclass(frozen=True)
class Stage:
    """A call that no synapse can make, and a readout can. Elsewhere, `problem` refuses it.

    `kind` is an activation, a reduction over time, "weights", "argmax", or "maximum" or "minimum"
    of two steps. `by_step` is the factor of each step.
    """

    kind: str
    problem: str
    by_step: np.ndarray | None = None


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

    @property
    def parents(self) -> list[Call]:
        return [call for operand in self.operands for call in operand.calls]

    @cached_property
    def signal(self) -> Signal:
        signal = self.built_from(Operand.signal)
        if self.stage:
            raise LayerError(f"{self.where}: {self.stage.problem}")
        return signal

    def built_from(self, signal_of: Callable[[Operand], Signal]) -> Signal:
        with blaming(self.where):
            return self.build(*map(signal_of, self.operands))


def refusal(problem: str) -> Callable[..., Signal]:
    """A `build` for what cannot be imported. It matters only if something depends on it."""

    def refuse(*signals: Signal) -> Signal:
        raise ModelError(problem)

    return refuse


@dataclass(frozen=True)
class Rows:
    """The axes of a tensor that run over samples and time, and the row that stands for all."""

    axes: tuple[int, ...]
    stamps: Tensor  # size one along the other axes
    index: tuple[int | slice, ...]  # sample 0 at its latest step

    @cached_property
    def step(self) -> int:
        return int(step_of(self.stamps).max())

    @cached_property
    def time_axes(self) -> tuple[int, ...]:
        return self._along_which(step_of(self.stamps))

    @cached_property
    def sample_axes(self) -> tuple[int, ...]:
        return self._along_which(sample_of(self.stamps))

    def _along_which(self, numbers: Tensor) -> tuple[int, ...]:
        # Rows that were filled with a constant have no stamp, so look only along the chosen row.
        lines = {
            axis: numbers[(*self.index[:axis], slice(None), *self.index[axis + 1 :])]
            for axis in self.axes
        }
        return tuple(axis for axis, line in lines.items() if line.min() != line.max())

    @classmethod
    def along(cls, axes: tuple[int, ...], stamps: Tensor) -> Rows:
        rank = step_of(stamps) * (_LAST_SAMPLE + 1) - sample_of(stamps)
        best = np.unravel_index(int(rank.argmax()), stamps.shape)
        index = (int(at) if axis in axes else slice(None) for axis, at in enumerate(best))
        return cls(axes, stamps, tuple(index))


@dataclass(frozen=True)
class Operand:
    """One row of a tensor: its elements' shadows, and the values of those that have none."""

    tape: Tape
    shadow: Tensor
    values: np.ndarray
    step: int

    @cached_property
    def origins(self) -> list[tuple[Call, int, np.ndarray]]:
        """For each call that made some of the row: how many steps ago, and which elements."""
        flat = self.shadow.flatten().numpy()
        sources = flat >> _STEP_AT
        found = []
        for source in np.unique(sources[flat != 0]).tolist():
            number, step = divmod(source, MAX_STEPS)
            call = self.tape.calls[number - 1]
            age = 0 if call.timeless else self.step - step
            found.append((call, age, np.flatnonzero(sources == source)))
        return found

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
        if len(self.origins) != 1:
            return None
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
        total = Signal(shape, (), np.where(self.shadow.numpy() == 0, self.values, 0).ravel())
        for call, age, places in self.origins:
            signal = signal_of(call, age)
            if sample_of(self.shadow.flatten()[places]).any():
                raise ModelError("it mixes the samples of a batch.")
            total += signal.routed(self.features[places], places, shape)
        return total


class Tape:
    """`holds_frames`: the module gets one frame and repeats it, so copies of a value are time."""

    def __init__(self, steps: int, holds_frames: bool) -> None:
        self.steps = steps
        self.holds_frames = holds_frames
        self.calls: list[Call] = []
        self.shadows = WeakIdKeyDictionary()

    def shadow(self, tensor: Tensor) -> Tensor:
        """Zeros stand for values that do not depend on the input."""
        if tensor in self.shadows:
            known: Tensor = self.shadows[tensor]
            return known
        return torch.zeros(tensor.shape, dtype=torch.int64)

    def follows(self, *values: object) -> list[Tensor]:
        """The tensors among `values`, however nested, that depend on the input."""
        tensors = (each for each in tree_leaves(values) if isinstance(each, Tensor))
        return [each for each in tensors if each in self.shadows]

    def rows(self, *shadows: Tensor) -> Rows:
        """Find the sample and time axes of shadows that have one shape."""
        axes = tuple(
            axis
            for axis in range(shadows[0].ndim)
            if any(self._runs_over_rows(shadow, axis) for shadow in shadows)
        )
        stamps = torch.stack(shadows) & ((1 << _CALL_AT) - MAX_FEATURES)
        others = [0, *(1 + axis for axis in range(shadows[0].ndim) if axis not in axes)]
        return Rows.along(axes, stamps.amax(others, keepdim=True)[0])

    def _runs_over_rows(self, shadow: Tensor, axis: int) -> bool:
        size = shadow.shape[axis] - 1
        before, after = shadow.narrow(axis, 0, size), shadow.narrow(axis, 1, size)
        changes = (before ^ after)[(before != 0) & (after != 0)]
        if changes.numel() == 0 or (changes & (MAX_FEATURES - 1)).any():
            return False
        if sample_of(changes).any() or step_of(changes).any():
            return True
        return self.holds_frames and not changes.any()

    def operand(self, tensor: Tensor, rows: Rows, shape: torch.Size | None = None) -> Operand:
        shape = shape or tensor.shape
        shadow = self.shadow(tensor).expand(shape)[rows.index].clone()
        values = tensor.detach().expand(shape)[rows.index].double().numpy().copy()
        return Operand(self, shadow, values, rows.step)

    def call_of(self, shadow: int) -> Call:
        return self.calls[(shadow >> _CALL_AT) - 1]

    def makers(self, tensor: Tensor) -> list[Call]:
        numbers = (self.shadow(tensor) >> _CALL_AT).unique().tolist()
        return [self.calls[number - 1] for number in numbers if number]

    def whole(self, tensor: Tensor) -> Operand:
        """The row of a tensor whose axes have no set meaning."""
        return self.operand(tensor, self.rows(self.shadow(tensor)))

    def add(self, call: Call, result: Tensor) -> None:
        """Make `call` the origin of `result`."""
        self.calls.append(call)
        call.number = len(self.calls)
        if parents := call.parents:
            call.timeless = all(each.timeless for each in parents)
            call.staged = bool(call.stage) or any(each.staged for each in parents)
            call.reduced |= any(each.reduced for each in parents)
            call.span = max(each.span for each in call.operands)
        shadow = torch.full(result.shape, call.number << _CALL_AT)
        if rows := call.rows:
            call.size = result[rows.index].numel()
            if call.size > MAX_FEATURES:
                raise ModelError(f"{call.where}: a layer may have {MAX_FEATURES:,} values at most.")
            sizes = [1 if axis in rows.axes else size for axis, size in enumerate(result.shape)]
            shadow |= rows.stamps | torch.arange(call.size).reshape(sizes)
        if result in self.shadows:
            self.shadows[result].copy_(shadow)  # changed in place, so its views change too
        else:
            self.shadows[result] = shadow
