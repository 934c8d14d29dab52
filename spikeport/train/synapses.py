import torch
from torch import Tensor, nn

from spikeport.train import fused
from spikeport.train.bags import SparseProduct


class SpikeLinear(nn.Linear):
    """A Linear that, in training on the CPU, works only on the inputs that are not zero.

    It also takes spikes as uint8 or bool.
    """

    def forward(self, input: Tensor) -> Tensor:
        spikes = input.view(torch.uint8) if input.dtype == torch.bool else input
        as_bytes = spikes.is_cpu and spikes.dtype == torch.uint8
        fast = fused.applies(self.weight) and (as_bytes or fused.applies(spikes))
        if not (fast and torch.is_grad_enabled() and spikes.shape[-1] == self.in_features):
            return super().forward(spikes.to(self.weight.dtype))
        rows = spikes.reshape(-1, self.in_features)
        drive: Tensor = SparseProduct.apply(rows, self.weight).reshape(*spikes.shape[:-1], -1)
        return drive if self.bias is None else drive + self.bias
