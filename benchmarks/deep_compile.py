"""What deep spiking CNNs cost to compile, and what a trained one loses.

python -m benchmarks.deep_compile FOLDER, where FOLDER holds Fashion-MNIST's four .gz files.
"""

import gzip
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks import deep_models

_STEPS = 4
_EPOCHS, _BATCH = 3, 64


def held(images: Tensor) -> Tensor:
    return images[:, None].expand(-1, _STEPS, -1, -1, -1)


def fashion_mnist(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    def read(kind: str, header: int) -> Tensor:
        contents = gzip.decompress((folder / f"{part}-{kind}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(contents, np.uint8, offset=header))

    return read("images-idx3", 16).reshape(-1, 1, 28, 28) / 255, read("labels-idx1", 8).long()


def trained_resnet(images: Tensor, labels: Tensor) -> nn.Module:
    torch.manual_seed(0)
    model = deep_models.resnet8()
    batches = [b for _ in range(_EPOCHS) for b in torch.randperm(len(images)).split(_BATCH)]
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=len(batches))
    for batch in batches:
        optimizer.zero_grad()
        scores = model(held(images[batch])).mean(dim=1)
        nn.functional.cross_entropy(scores, labels[batch]).backward()
        optimizer.step()
        schedule.step()
    return model.eval()
