"""What deep spiking CNNs cost to compile, and what a trained one loses.

python -m benchmarks.deep_compile FOLDER, where FOLDER holds Fashion-MNIST's four .gz files.
"""

import gzip
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import spikeport as sp
from benchmarks import deep_models
from benchmarks.timing import machine, markdown_table, write_section

_STEPS, _SAMPLES = 4, 16
_EPOCHS, _BATCH = 3, 64
_CALIBRATION_IMAGES = 256
MODELS: dict[str, tuple[Callable[[], nn.Module], int]] = {
    "ResNet-18": (deep_models.resnet18, 32),
    "VGG-11, max pooling": (partial(deep_models.vgg11, nn.MaxPool2d), 32),
    "VGG-11, average pooling": (partial(deep_models.vgg11, nn.AvgPool2d), 32),
    "SEW-ResNet-18": (deep_models.sew_resnet18, 224),
}


def costs(name: str) -> list[str]:
    """For a process of its own, so that the peak memory is this model's."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    build, size = MODELS[name]
    inputs = held(torch.rand(_SAMPLES, 3, size, size))
    model = deep_models.with_statistics_of(build(), inputs[:2])
    times = [time.process_time()]
    network = sp.from_torch(model, inputs)
    times.append(time.process_time())
    # An untrained deep network is chaotic, and the check of its answers would refuse it.
    program = sp.quantize(network, inputs, check=False)
    times.append(time.process_time())
    sp.simulate(program, inputs, threads=1)
    times.append(time.process_time())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    with tempfile.TemporaryDirectory() as folder:
        stored, exported = Path(folder, "model.spk"), Path(folder, "lava")
        program.save(stored)
        sp.export(program, exported, "lava")
        sizes = stored.stat().st_size, sum(each.stat().st_size for each in exported.iterdir())
    return [
        f"{name}, {size} x {size}",
        *(f"{each:.1f} s" for each in np.diff(times)),
        f"{peak / 1e9:.1f} GB",
        " / ".join(f"{each / 1e6:.1f} MB" for each in sizes),
    ]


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


def accuracies(model: nn.Module, folder: Path) -> list[str]:
    """Calibrated on training images, and judged on all test images."""
    calibration = held(fashion_mnist(folder, "train")[0][:_CALIBRATION_IMAGES])
    images, labels = fashion_mnist(folder, "t10k")
    with torch.no_grad():
        scores = torch.cat([model(held(each)).sum(dim=1) for each in images.split(250)])
    shares = [float((scores.argmax(dim=1) == labels).float().mean())]
    network = sp.from_torch(model, calibration)
    for each in (network, *(sp.quantize(network, calibration, bits) for bits in (8, 4))):
        shares.append(sp.simulate(each, held(images)).accuracy(labels))
    return [f"{each:.2%}" for each in shares]


def write(cost_rows: list[list[str]], accuracy_row: list[str]) -> None:
    calls = ["Model", "`from_torch`", "`quantize`", "`simulate`"]
    tables = (
        markdown_table([*calls, "Peak memory", ".spk / Lava export"], cost_rows),
        markdown_table(
            ["Fashion-MNIST", "Torch", "Imported", "8 bits", "4 bits"],
            [["ResNet-8", *accuracy_row]],
        ),
    )
    write_section("quantization.md", "deep", "\n\n".join([*tables, f"{machine()}."]))


def main(folder: Path) -> None:
    torch.set_num_threads(1)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = list(pool.map(costs, MODELS))
    write(rows, accuracies(trained_resnet(*fashion_mnist(folder, "train")), folder))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
