"""Follow every element of every tensor back to the operation that made it.

Each tensor that depends on the input has a shadow: an int64 tensor of the same shape, whose
elements say (operation, step, sample, feature). Indexing, reshaping and stacking are simply
repeated on the shadow, so it does not matter how a forward pass arranges time and batch.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from spikeport.compile.importers.circuit import Signal, blaming
from spikeport.support.errors import ModelError

_SAMPLE_AT, _STEP_AT, _NODE_AT = 24, 26, 42
_LAST_SAMPLE = 3  # later samples share this number: it only has to show which axis is the batch
MAX_STEPS = 1 << (_NODE_AT - _STEP_AT)
MAX_FEATURES = 1 << _SAMPLE_AT


def stamp(steps: Tensor, samples: Tensor) -> Tensor:
    """The part of a shadow that says when, and for which sample."""
    return steps << _STEP_AT | samples.clamp(max=_LAST_SAMPLE) << _SAMPLE_AT


def step_of(shadow: Tensor) -> Tensor:
    return shadow >> _STEP_AT & (MAX_STEPS - 1)


def sample_of(shadow: Tensor) -> Tensor:
    return shadow >> _SAMPLE_AT & _LAST_SAMPLE


@dataclass(eq=False)
class Node:
    """One call of one operation. Its Signal is built only if a layer or the output needs it."""

    where: str
    build: Callable[[], Signal]
    operands: list[Operand] = field(default_factory=list)
    span: int = 0  # how many steps back it reaches without passing through neurons
    timeless: bool = False  # it comes from a frame that the module holds for all steps
    # Not zero: the value is the mean over time of the Signal, and this many times a step's share.
    over_time: int = 0
    finishing: str | None = None  # a last touch, such as softmax, that the import may leave off
    is_state: bool = False
    number: int = 0

    @property
    def parents(self) -> list[Node]:
        return [node for operand in self.operands for node in operand.nodes]

    @cached_property
    def signal(self) -> Signal:
        with blaming(self.where):
            return self.build()


@dataclass(frozen=True)
class Rows:
    """The axes of a tensor that run over samples and time, and the row that stands for all."""

    axes: tuple[int, ...]
    stamps: Tensor  # size one along the other axes
    index: tuple[int | slice, ...]  # sample 0 at its latest step

    @property
    def step(self) -> int:
        return int(step_of(self.stamps).max())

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
    def _origins(self) -> list[tuple[Node, int, np.ndarray]]:
        """For each call that made some of the row: how many steps ago, and which elements."""
        flat = self.shadow.flatten().numpy()
        calls = flat >> _STEP_AT
        found = []
        for call in np.unique(calls[flat != 0]).tolist():
            number, step = divmod(call, MAX_STEPS)
            node = self.tape.nodes[number - 1]
            found.append(
                (node, 0 if node.timeless else self.step - step, np.flatnonzero(calls == call))
            )
        return found

    @property
    def nodes(self) -> list[Node]:
        return [node for node, _, _ in self._origins]

    @property
    def age(self) -> int:
        return min((age for _, age, _ in self._origins), default=0)

    @property
    def span(self) -> int:
        return max((node.span + age for node, age, _ in self._origins), default=0)

    @property
    def over_time(self) -> int:
        return max((node.over_time for node in self.nodes), default=0)

    @property
    def features(self) -> np.ndarray:
        """Each element's place in the result of the call that made it."""
        return self.shadow.flatten().numpy() & (MAX_FEATURES - 1)

    def signal(self) -> Signal:
        """The row as a function of what layers send, seen from `step`."""
        shape = tuple(self.shadow.shape)
        total = Signal(shape, (), np.where(self.shadow.numpy() == 0, self.values, 0).ravel())
        for node, age, places in self._origins:
            if node.signal and sample_of(self.shadow.flatten()[places]).any():
                raise ModelError("it mixes the samples of a batch.")
            total += node.signal.routed(self.features[places], places, shape).delayed(age)
        return total


class Tape:
    """`holds_frames`: the module gets one frame and repeats it, so copies of a value are time."""

    def __init__(self, steps: int, holds_frames: bool) -> None:
        self.steps = steps
        self.holds_frames = holds_frames
        self.nodes: list[Node] = []
        self.shadows = WeakIdKeyDictionary()

    def shadow(self, tensor: Tensor) -> Tensor:
        """Zeros stand for values that do not depend on the input."""
        if tensor in self.shadows:
            known: Tensor = self.shadows[tensor]
            return known
        return torch.zeros(tensor.shape, dtype=torch.int64)

    def rows(self, *shadows: Tensor) -> Rows:
        """Find the sample and time axes of shadows that have one shape."""
        axes = tuple(
            axis
            for axis in range(shadows[0].ndim)
            if any(self._runs_over_rows(shadow, axis) for shadow in shadows)
        )
        stamps = torch.stack(shadows) & ((1 << _NODE_AT) - MAX_FEATURES)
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

    def whole(self, tensor: Tensor) -> Operand:
        """The row of a tensor whose axes have no set meaning."""
        return self.operand(tensor, self.rows(self.shadow(tensor)))

    def add(self, node: Node, result: Tensor, rows: Rows | None) -> None:
        """Make `node` the origin of `result`. Without `rows`, all elements get one shadow."""
        self.nodes.append(node)
        node.number = len(self.nodes)
        if node.parents:
            node.timeless = all(each.timeless for each in node.parents)
            node.over_time = max(node.over_time, *(each.over_time for each in node.operands))
            node.span = max(each.span for each in node.operands)
        shadow = torch.full(result.shape, node.number << _NODE_AT)
        if rows is not None:
            row = result[rows.index]
            if row.numel() > MAX_FEATURES:
                raise ModelError(f"{node.where}: a layer may have {MAX_FEATURES:,} values at most.")
            sizes = [1 if axis in rows.axes else size for axis, size in enumerate(result.shape)]
            shadow |= rows.stamps | torch.arange(row.numel()).reshape(sizes)
        if result in self.shadows:
            self.shadows[result].copy_(shadow)  # changed in place, so its views change too
        else:
            self.shadows[result] = shadow
