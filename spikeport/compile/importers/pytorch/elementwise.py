"""Record an elementwise call: as a linear map if it is one, and as a neuron's formula as well."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from spikeport.compile.importers.circuit import Signal
from spikeport.compile.importers.pytorch import stages
from spikeport.compile.importers.pytorch.equations.formulas import STEPS, no_operation
from spikeport.compile.importers.pytorch.loops import Role
from spikeport.compile.importers.pytorch.names import TorchCall
from spikeport.compile.importers.pytorch.rows import Rows
from spikeport.compile.importers.pytorch.run import WrongConvention
from spikeport.compile.importers.pytorch.tape import (
    Call,
    Formula,
    Operand,
    Stage,
    Tape,
    as_numpy,
    refusal,
)
from spikeport.graph.scoring import ACTIVATIONS
from spikeport.support.errors import ModelError

_NOT_FROM_THE_INPUT = (
    "it uses values that differ by sample and do not come from the input: noise, or state that an "
    "earlier call left.\n"
    "Start each state from a fixed value, and draw no random numbers in eval mode."
)
_LOOKS_AHEAD = "it takes later steps before earlier ones, and a chip takes them as they come."
_COMPLEX = "it computes with complex numbers.\nKeep the real and imaginary parts as two states."


class Turn(NamedTuple):
    """Where a call stands in a loop over time."""

    use: int
    step: int
    role: Role | None


class Elementwise:
    """`send` gives the Signal of a call that takes a neuron to compute."""

    def __init__(self, tape: Tape, samples: int, send: Callable[[Call], Signal]) -> None:
        self.tape, self.samples, self.send = tape, samples, send

    def plan(self, given: TorchCall, turn: Turn | None) -> Call | None:
        """None, if its result is a constant."""
        name, tensors = given.name, given.tensors
        if any(map(torch.is_complex, tensors)) or any(isinstance(x, complex) for x in given.args):
            raise ModelError(_COMPLEX)
        live = [each for each in tensors if self.tape.depends_on_input(each)]
        shape = _broadcast(tensors)
        rows = self.tape.rows_of(live, shape) if live else None
        has_state = bool(turn and turn.role == "state")
        if rows and rows.time_axes and has_state:
            raise WrongConvention("its neurons got all steps at once, in a loop of their own")
        is_stepped = bool(turn and (turn.role or name in STEPS) and not (rows and rows.time_axes))
        looks_ahead = False
        if turn and is_stepped and (live or has_state or name in STEPS):
            self._check_samples(rows, live, turn)
            looks_ahead = has_state and rows is not None and rows.step > turn.step
            rows = self._at_step(rows, shape, turn)
        if rows is None:
            return None

        def operand(value: Any) -> Any:
            is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
            if not (is_number or isinstance(value, Tensor)):
                return value
            return self.tape.operand(value, rows, shape)

        kwargs = {key: operand(value) for key, value in given.kwargs.items()}
        formula = Formula(
            name, tuple(map(operand, given.args)), kwargs, _LOOKS_AHEAD if looks_ahead else ""
        )
        formula = self._with_uneven_constants(formula, given, live, rows, shape)
        call = self._linear(given, formula, rows, shape)
        is_linear = call is not None
        call = call or self._other(formula, rows, has_state)
        call.formula, call.is_stepped = formula, is_stepped
        call.is_neuron = has_state or not (is_linear or call.stage)
        if (
            not is_linear
            or is_stepped
            or formula.by_step
            or any(each.send for each in call.parents)
        ):
            call.send = self.send
        if not call.stage:
            call.has_fired = name in STEPS or any(each.has_fired for each in call.parents)
        return call

    def _with_uneven_constants(
        self, formula: Formula, given: TorchCall, live: list[Tensor], rows: Rows, shape: torch.Size
    ) -> Formula:
        """One row stands for all, so note where what does not come from the input varies."""
        values = (*given.args, *given.kwargs.values())
        recorded = (*formula.args, *formula.kwargs.values())
        operands = [
            x for x, each in zip(values, recorded, strict=True) if isinstance(each, Operand)
        ]
        for place, tensor in enumerate(operands):
            if not torch.is_tensor(tensor) or tensor.numel() == 1 or any(tensor is x for x in live):
                continue
            spread = tensor.expand(shape)
            for axis in rows.axes:
                if not (spread.stride(axis) and (spread != spread.narrow(axis, 0, 1)).any()):
                    continue
                if axis in rows.sample_axes or shape[axis] != self.tape.steps:
                    return replace(formula, problem=_NOT_FROM_THE_INPUT)
                table = list(as_numpy(stages.rows_along(spread, rows, axis)))
                formula = replace(formula, by_step=formula.by_step | {place: table})
        return formula

    def _check_samples(self, rows: Rows | None, live: list[Tensor], turn: Turn) -> None:
        is_last = turn.role and turn.step == self.tape.steps - 1
        if is_last and rows and not rows.sample_axes and self.samples > 1:
            makers = (call for each in live for call in self.tape.makers(each))
            if not any(call.is_spoiled for call in makers):
                raise WrongConvention("its neurons got steps or samples in the wrong place")

    def _at_step(self, rows: Rows | None, shape: torch.Size, turn: Turn) -> Rows | None:
        """A state that the input has not reached yet is followed all the same."""
        axes = rows.sample_axes if rows else ()
        if not axes and len(shape) > 1 and self.samples in shape:
            axes = (shape.index(self.samples),)
        if len(axes) != 1 or (rows and shape[axes[0]] != self.samples):
            return rows
        step = max(turn.step, rows.step if rows else 0)
        return Rows.at(step, axes[0], self.samples, len(shape))

    def _linear(
        self, given: TorchCall, formula: Formula, rows: Rows, shape: torch.Size
    ) -> Call | None:
        name, operands = formula.name, formula.operands
        if name == "neg":
            return Call(lambda signal: signal.scaled(-1), operands, rows, factors=[-1])
        if len(formula.args) != 2 or given.kwargs.keys() - {"alpha", "rounding_mode"}:
            return None
        left, right = formula.args
        if name in ("add", "sub"):
            sign = given.kwargs.get("alpha", 1) * (1 if name == "add" else -1)
            return Call(
                lambda one, two: one + two.scaled(sign), [left, right], rows, factors=[1, sign]
            )
        if name not in ("mul", "div") or (right.calls and (left.calls or name == "div")):
            return None
        varying, fixed = (right, left) if right.calls else (left, right)
        if rows.time_axes and torch.is_tensor(gains := given.args[fixed is right]):
            gains = 1 / gains.double() if name == "div" else gains
            if weighted := stages.weighting(self.tape, varying, gains.expand(shape), rows):
                return weighted
        gain = fixed.compact
        with np.errstate(divide="ignore"):
            gain = 1 / gain if name == "div" else gain
        factors = None if gain.ndim else [float(gain)]
        return Call(lambda signal: signal.scaled(gain), [varying], rows, factors=factors)

    def _other(self, formula: Formula, rows: Rows, has_state: bool) -> Call:
        name, problem = formula.name, no_operation(formula.name)
        is_sent = name == "relu" and any(each.has_fired for each in formula.operands[0].calls)
        if name in (*ACTIVATIONS, "maximum", "minimum") and not (has_state or is_sent):
            return Call(lambda first, *_: first, formula.operands, rows, Stage(name, problem))
        problem = f"`{name}` is not something that a readout can do."
        return Call(refusal(problem), formula.operands, rows)


def as_scaling(batch_norm: TorchCall) -> TorchCall | None:
    """A batch norm with running statistics, as the elementwise call that it is."""
    names = "input", "running_mean", "running_var", "weight", "bias", "training", "momentum", "eps"
    given = dict(zip(names, batch_norm.args, strict=False)) | batch_norm.kwargs
    if given.get("training") or batch_norm.function is not torch.nn.functional.batch_norm:
        return None
    gain = torch.rsqrt(given["running_var"] + given["eps"])
    gain = gain if given["weight"] is None else gain * given["weight"]
    offset = (0 if given["bias"] is None else given["bias"]) - given["running_mean"] * gain
    channels = -1, *(1,) * (given["input"].ndim - 2)
    args = offset.reshape(channels), given["input"], gain.reshape(channels)
    return TorchCall("addcmul", args, {}, batch_norm.run, ())


def _broadcast(tensors: list[Tensor]) -> torch.Size:
    shapes = {each.shape for each in tensors}
    return shapes.pop() if len(shapes) == 1 else torch.Size(np.broadcast_shapes(*shapes))
