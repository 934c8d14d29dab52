"""Which of the tensors that a module returns is its answer, and where the scores lie in it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from spikeport.compile.importers.circuit import Signal, blaming
from spikeport.compile.importers.pytorch.readout import ReadoutFinder
from spikeport.compile.importers.pytorch.rows import step_of
from spikeport.compile.importers.pytorch.run import Path
from spikeport.compile.importers.pytorch.tape import Call, Operand, Tape, as_numpy
from spikeport.graph import Readout
from spikeport.support.errors import ModelError


@dataclass(frozen=True)
class Place:
    """A returned tensor. Its `row_axes` run over samples and perhaps steps.

    If it `is_class`, it holds the number of the highest score.
    """

    path: Path
    row_axes: tuple[int, ...]
    time_first: bool
    is_class: bool

    def scores(self, returned: dict[Path, Tensor], samples: int, count: int) -> np.ndarray | None:
        """Its sum over time, shaped (samples, count); None if this run gave nothing of the kind."""
        count = 1 if self.is_class else count
        tensor = returned.get(self.path)
        if tensor is None or tensor.numel() % (samples * count):
            return None
        rows = np.moveaxis(as_numpy(tensor), self.row_axes, range(len(self.row_axes)))
        if self.is_class:
            return rows.reshape(samples, 1).astype(np.int64)
        if self.time_first:
            return np.asarray(rows.reshape(-1, samples, count).sum(axis=0))
        return np.asarray(rows.reshape(samples, -1, count).sum(axis=1))


@dataclass(frozen=True)
class Answer:
    """What the output layer sends, and its readout. A layer named by the user has no `place`."""

    signal: Signal
    readout: Readout = field(default_factory=Readout)
    place: Place | None = None
    notes: tuple[str, ...] = ()


def choose_answer(
    tape: Tape,
    returned: dict[Path, Tensor],
    key: str | int | None,
    layers: list[str],
    rank_traced: Callable[[list[Call]], None],
) -> Answer:
    """The tensor under `key`, or else the one that comes from the last layer."""
    rows = {path: tape.whole(each) for path, each in returned.items() if each.ndim and each.numel()}
    candidates = {path: row for path, row in rows.items() if row.calls}
    if key is not None:
        keys = dict.fromkeys(repr(path[0]) for path in candidates if path)
        candidates = {path: row for path, row in candidates.items() if path[:1] == (key,)}
        if not candidates:
            parts = f"\nThe module's result has the parts {', '.join(keys)}." if keys else ""
            raise ModelError(f"No layer is called {key!r}. There are: {', '.join(layers)}.{parts}")
    if not candidates:
        raise ModelError(
            "Nothing that the module returns can be traced back to its input.\n"
            "Return the last layer's spikes, or name that layer with output=."
        )
    if len(candidates) > 1:
        ends = (_lineage(row)[-1] for row in candidates.values())
        rank_traced([each for each in ends if each.is_neuron])
    has_steps = {
        path: bool(tape.rows(tape.shadow(returned[path])).time_axes) for path in candidates
    }
    path = max(candidates, key=lambda each: _precedence(candidates[each], has_steps[each]))
    notes = []
    if sum(not _lineage(row)[-1].is_state for row in candidates.values()) > 1 and key is None:
        notes.append(
            f"The module returns several tensors, and result{_label(path)} is taken for its "
            "answer. output= chooses another, by its place or key."
        )
    with blaming("The module's result"):
        return _answer_at(tape, path, returned[path], notes)


def _answer_at(tape: Tape, path: Path, tensor: Tensor, notes: list[str]) -> Answer:
    shadow = tape.shadow(tensor)
    rows = tape.rows(shadow)
    row = tape.operand(tensor, rows)
    call = row.sole_call
    is_class = bool(call and call.stage and call.stage.kind == "argmax" and not rows.time_axes)
    if call and is_class:
        row = call.operands[0]
        notes.append("The module returns a class: that is `predictions`. `scores` lie before it.")
    by_step = None
    if rows.time_axes:
        by_step = np.isin(np.arange(tape.steps), step_of(shadow[shadow != 0]).unique().numpy())
    signal, readout = ReadoutFinder(tape.steps).find(row, by_step)
    return Answer(
        signal, readout, Place(path, rows.axes, rows.is_time_first, is_class), tuple(notes)
    )


def _label(path: Path) -> str:
    return "".join(f"[{key!r}]" for key in path)


def _lineage(row: Operand) -> list[Call]:
    """The calls from a row back to the latest layer behind it."""
    calls = row.calls[-1:]
    while not calls[-1].is_neuron and (parents := calls[-1].parents):
        calls.append(max(parents, key=lambda each: each.number))
    return calls


def _precedence(row: Operand, has_steps: bool) -> tuple[int, ...]:
    """The latest layer wins; then a result that has passed a head, then one that is read out."""
    *between, layer = _lineage(row)
    has_head = any(call.is_layer for call in between)
    read_out = bool(between) and not has_steps and row.calls[-1].rows is not None
    position = layer.layer_number or layer.number
    # A known neuron's voltage comes after its spikes, and is read only where it does not reset.
    order = 0 if layer.is_neuron else layer.number
    return has_head or not layer.is_state, position, has_head, read_out, has_steps, order
