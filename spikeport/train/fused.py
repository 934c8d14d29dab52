"""A LIF layer's steps as one kernel each way, for float32 on the CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from spikeport.support.jit import kernel
from spikeport.train.bags import Bags, weight_gradient

_HOOK_KINDS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"


def applies(*tensors: Tensor) -> bool:
    plain = all(type(each) in (Tensor, torch.nn.Parameter) for each in tensors)
    return (
        plain
        and all(x.is_cpu and x.dtype == torch.float32 for x in tensors)
        and not torch.compiler.is_compiling()
        and not torch.is_autocast_enabled("cpu")
    )


def is_bare_matrix(layer: torch.nn.Module) -> bool:
    """Whether calling the layer does nothing but multiply by its weight.

    Pruning works through a hook, and a parametrization changes the layer's class.
    """
    if type(layer) is not torch.nn.Linear or layer.bias is not None or "forward" in vars(layer):
        return False
    hooked = any(
        getattr(layer, kind) or getattr(torch.nn.modules.module, f"_global{kind}")
        for kind in _HOOK_KINDS
    )
    return not hooked and applies(layer.weight)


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
        context.save_for_backward(excess, feedback, None if feedback is None else spikes)
        return spikes

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        excess, feedback, spikes = context.saved_tensors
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
        return (
            result,
            weight_gradient(Bags(earlier.flatten(0, 1), size), result.flatten(0, 1)),
            None,
        )


def _spans(steps: int, feedback: Tensor | None) -> list[tuple[int, int]]:
    return [(0, steps)] if feedback is None else [(step, step + 1) for step in range(steps)]
