"""Count an ordinary torch model with torch's own counter."""

from collections import Counter
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from spikeport.compile.importers.pytorch.names import tensors_in
from spikeport.compile.importers.pytorch.run import copy_of
from spikeport.data.samples import as_array
from spikeport.energy.account import EnergyAccount, LayerEnergy, priced
from spikeport.energy.costs import Costs
from spikeport.support.errors import ModelError


def dense_account(
    original: nn.Module, example: Any, costs: Costs, name: str | None
) -> EnergyAccount:
    """Every product counts, whatever its values. A layer's `updates` are its outputs."""
    module = copy_of(original).cpu().float().eval()
    indices = any(isinstance(each, nn.Embedding) for each in module.modules())
    inputs = torch.tensor(as_array(example[:2])).to(torch.int64 if indices else torch.float32)
    try:
        macs, outputs = _count(module, inputs)
    except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
        raise ModelError(
            f"The module does not run on an example of shape {tuple(inputs.shape)}: {error}"
        ) from error

    def row(label: str, members: list[nn.Module], stored: Any) -> LayerEnergy:
        products, values = (
            sum(x[each] for each in members) // len(inputs) for x in (macs, outputs)
        )
        size = sum(each.nbytes for each in stored)
        prices = priced(costs, 0, products, values, 0)
        return LayerEnergy(label, values, size, products, None, 0, 0, products, values, **prices)

    title = name or type(module).__name__
    counted = {each: label or title for label, each in module.named_modules() if macs[each]}
    layers = tuple(row(label, [each], each.parameters(False)) for each, label in counted.items())
    total = row("total", list(counted), module.parameters())
    return EnergyAccount(title, costs, len(inputs), 1, layers, total)


def _count(module: nn.Module, inputs: torch.Tensor) -> tuple[Counter[Any], Counter[Any]]:
    """For each module, the MACs that are not its children's, and the values that it gives."""
    macs: Counter[Any] = Counter()
    outputs: Counter[Any] = Counter()
    counter, running = FlopCounterMode(display=False), [module]

    def settle() -> None:
        macs[running[-1]] += counter.get_total_flops() // 2 - macs.total()

    def enter(each: nn.Module, given: Any) -> None:
        settle()
        running.append(each)

    def leave(each: nn.Module, given: Any, result: Any) -> None:
        settle()
        outputs[running.pop()] += sum(first.numel() for first in tensors_in(result)[:1])

    for each in module.modules():
        each.register_forward_pre_hook(enter)
        each.register_forward_hook(leave)
    # The counter does not see into fused LSTM and attention kernels. Gradients turn off the latter.
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        sdpa_kernel(SDPBackend.MATH),
        torch.enable_grad(),
        counter,
    ):
        module.requires_grad_()(inputs)
    return macs, outputs
