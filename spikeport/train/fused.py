"""Fast paths for training in float32 on the CPU. Elsewhere, plain torch operations do the same."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from spikeport.neuro_sim.engine.events import append_set_bits
from spikeport.neuro_sim.engine.jit import inline, kernel
from spikeport.neuro_sim.engine.layout import WORD
from spikeport.neuro_sim.engine.vectors import bits, load, pointer


def applies(*tensors: Tensor) -> bool:
    plain = all(type(each) in (Tensor, torch.nn.Parameter) for each in tensors)
    return (
        plain
        and all(x.is_cpu and x.dtype == torch.float32 for x in tensors)
        and not torch.compiler.is_compiling()
    )


@kernel
def _scan_forward(
    drive: np.ndarray,
    state: np.ndarray,
    excess: np.ndarray,
    spikes: np.ndarray,
    rule: Any,
    steps: Any,
) -> None:
    keep, current_keep, threshold, subtracts = rule
    for sample in range(len(drive)):
        current, voltage = state[0, sample], state[1, sample]
        for step in range(steps[0], steps[1]):
            arriving, over, sent = drive[sample, step], excess[sample, step], spikes[sample, step]
            for neuron in range(len(arriving)):
                current[neuron] = current_keep * current[neuron] + arriving[neuron]
                reached = keep * voltage[neuron] + current[neuron]
                over[neuron] = reached - threshold
                sent[neuron] = reached > threshold
                voltage[neuron] = reached - sent[neuron] * (threshold if subtracts else reached)


@kernel
def _scan_backward(
    by_spike: np.ndarray,
    state: np.ndarray,
    excess: np.ndarray,
    slopes: np.ndarray,
    rule: Any,
    steps: Any,
) -> None:
    """`slopes` becomes the gradient of the drive. `state` carries those of current and voltage."""
    keep, current_keep, threshold, subtracts, through_reset = rule
    for sample in range(len(excess)):
        current, voltage = state[0, sample], state[1, sample]
        for step in range(steps[1] - 1, steps[0] - 1, -1):
            sent, over, slope = by_spike[sample, step], excess[sample, step], slopes[sample, step]
            for neuron in range(len(over)):
                taken = threshold if subtracts else over[neuron] + threshold
                kept = voltage[neuron] if subtracts or over[neuron] <= 0 else np.float32(0)
                reached = (sent[neuron] - through_reset * taken * voltage[neuron]) * slope[
                    neuron
                ] + kept
                slope[neuron] = current[neuron] = current_keep * current[neuron] + reached
                voltage[neuron] = keep * reached


class Scan(torch.autograd.Function):
    """A LIF layer over all steps. `feedback` is any recurrent weight matrix."""

    @staticmethod
    def forward(context: Any, drive: Tensor, feedback: Tensor | None, layer: Any) -> Tensor:
        drive = (
            drive.contiguous()
            if feedback is None
            else drive.clone(memory_format=torch.contiguous_format)
        )
        samples, steps, size = drive.shape
        excess, spikes = torch.empty_like(drive), torch.empty_like(drive)
        numbers = np.array([layer.keep, layer.current_keep, layer.threshold], np.float32)
        context.rule = (*numbers, layer.reset == "subtract")
        context.layer = layer
        arrays = (
            drive.numpy(force=True),
            np.zeros((2, samples, size), np.float32),
            excess.numpy(),
            spikes.numpy(),
        )
        for span in _spans(steps, feedback):
            if feedback is not None and span[0]:
                drive[:, span[0]].addmm_(spikes[:, span[0] - 1], feedback.T)
            _scan_forward(*arrays, context.rule, span)
        context.save_for_backward(excess, *([] if feedback is None else [feedback, spikes]))
        return spikes

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        excess, feedback, spikes = (*context.saved_tensors, None, None)[:3]
        samples, steps, size = excess.shape
        by_spike = (
            gradient.contiguous()
            if feedback is None
            else gradient.clone(memory_format=torch.contiguous_format)
        )
        result = torch.empty_like(excess).copy_(context.layer.surrogate(excess))
        arrays = (
            by_spike.numpy(),
            np.zeros((2, samples, size), np.float32),
            excess.numpy(),
            result.numpy(),
        )
        rule = (*context.rule, np.float32(not context.layer.detach_reset))
        for span in reversed(_spans(steps, feedback)):
            if feedback is not None and span[1] < steps:
                by_spike[:, span[0]].addmm_(result[:, span[1]], feedback)
            _scan_backward(*arrays, rule, span)
        if feedback is None:
            return result, None, None
        earlier = torch.nn.functional.pad(spikes[:, :-1], (0, 0, 1, 0))
        return result, _weight_gradient(Bags(earlier.flatten(0, 1)), result.flatten(0, 1)), None


def _spans(steps: int, feedback: Tensor | None) -> list[tuple[int, int]]:
    return [(0, steps)] if feedback is None else [(step, step + 1) for step in range(steps)]


@kernel
def _list_nonzero(rows: np.ndarray, starts: np.ndarray, columns: np.ndarray) -> bool:
    """False if there are more than `columns` has room for."""
    size, end = rows.shape[1], 0
    for row in range(len(rows)):
        if end + size + WORD > len(columns):
            return False
        for first in range(0, size - WORD + 1, WORD):
            word = bits(load(pointer(rows, row * size), first, WORD) != 0)
            end = append_set_bits(word, first, pointer(columns, 0), end)
        for column in range(size - size % WORD, size):
            columns[end] = column
            end += rows[row, column] != 0
        starts[row + 1] = end
    return True


@inline
def _add_scaled(into: Any, source: Any, gain: Any, size: int) -> None:
    for index in range(size):
        into[index] += gain * source[index]


@kernel
def _bag_product(
    rows: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    by_column: np.ndarray,
    by_row: np.ndarray,
    forward: bool,
) -> None:
    """by_row += rows @ by_column; or backward, by_column += rows.T @ by_row."""
    size = by_row.shape[1]
    for row in range(len(rows)):
        own = pointer(by_row, row * size)
        for event in range(starts[row], starts[row + 1]):
            other, gain = (
                pointer(by_column, columns[event] * size),
                np.float32(rows[row, columns[event]]),
            )
            if forward:
                _add_scaled(own, other, gain, size)
            else:
                _add_scaled(other, own, gain, size)


class Bags:
    """Each row's non-zero columns, if they are few enough to beat a matrix product."""

    _MOST_DENSITY = 0.15

    def __init__(self, rows: Tensor) -> None:
        self.rows = rows.contiguous()
        values = self.rows.numpy(force=True)
        room = int(values.size * self._MOST_DENSITY) + values.shape[1] + WORD
        self.arrays = values, np.zeros(len(values) + 1, np.int64), np.empty(room, np.int32)
        self.sparse = _list_nonzero(*self.arrays)


def _weight_gradient(bags: Bags, gradient: Tensor) -> Tensor:
    if not bags.sparse:
        return gradient.T @ bags.rows.float()
    by_column = torch.zeros(bags.rows.shape[1], gradient.shape[1])
    _bag_product(*bags.arrays, by_column.numpy(), gradient.contiguous().numpy(), False)
    return by_column.T


class SparseProduct(torch.autograd.Function):
    """rows @ weights.T, for rows that are mostly zero."""

    @staticmethod
    def forward(context: Any, rows: Tensor, weights: Tensor) -> Tensor:
        context.bags = bags = Bags(rows)
        context.save_for_backward(rows, weights)
        if not bags.sparse:
            return rows.float() @ weights.T
        result = torch.zeros(len(rows), len(weights))
        _bag_product(*bags.arrays, weights.T.contiguous().numpy(force=True), result.numpy(), True)
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor]:
        _, weights = context.saved_tensors
        by_rows = gradient @ weights if context.needs_input_grad[0] else None
        return by_rows, _weight_gradient(context.bags, gradient)
