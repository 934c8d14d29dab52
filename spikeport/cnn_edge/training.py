"""Train a waveform classifier."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spikeport.cnn_edge.examples import FULL_IMAGE, Labelled, Simulated
from spikeport.cnn_edge.front import Front
from spikeport.cnn_edge.image_models import IMAGE_MODELS, image_model
from spikeport.cnn_edge.iq_model import IqNet
from spikeport.support.errors import SpikeportError, check_choice
from spikeport.train.loop import Run, fingerprint, optimize, pick_device, seeded

ARCHITECTURES = ("iq", *IMAGE_MODELS)
USUAL_STEPS = 10_000
_PAPER_BATCH = 10


@dataclass(frozen=True)
class Design:
    """`size` is that of the image, and `branch` the channels of a GFBE's views.

    The recipe "paper" is its SGD in batches of 10, and "adamw" has a cosine schedule. `flips` are
    the paper's flips and turns of the image; they make P2 look like P1, and so cost accuracy.
    """

    architecture: str = "iq"
    width: float = 1.0
    size: int = FULL_IMAGE
    branch: int = 8
    recipe: str = "adamw"
    batch: int = 64
    flips: bool = False

    def __post_init__(self) -> None:
        check_choice("architecture", self.architecture, ARCHITECTURES)
        check_choice("recipe", self.recipe, ("adamw", "paper"))
        if not (0 < self.width <= 8 and 0 < self.branch <= 1024 and 1 < self.batch <= 2**16):
            raise SpikeportError(
                "The width must be above 0 and up to 8, a branch 1 to 1,024, and a batch 2 or more."
            )
        if self.flips and self.architecture == "iq":
            raise SpikeportError("Flips are for the image models.")


@dataclass(frozen=True)
class Trained:
    module: nn.Module
    front: Front
    classes: list[str]
    description: dict[str, Any]


def train_classifier(
    data: Simulated | Labelled = Simulated(),  # noqa: B008 (these three are frozen)
    design: Design = Design(),
    run: Run = Run(device="auto"),  # noqa: B008
) -> Trained:
    """On a GPU, image models train in bfloat16, and their images are made there too."""
    image = 0 if design.architecture == "iq" else design.size
    front = data.front(image)
    device, classes = pick_device(run.device), data.classes

    def build() -> nn.Module:
        if image:
            return image_model(
                design.architecture, len(classes), design.width, image, design.branch
            )
        network = IqNet(len(classes), front.bins, design.width)
        if isinstance(data, Simulated):
            network.start_from_codes()
        return network

    model = seeded(build, run.seed).to(device, memory_format=torch.channels_last)
    as_paper = design.recipe == "paper"

    def loss_of(rng: np.random.Generator) -> Tensor:
        records, labels = data.draw(rng, _PAPER_BATCH if as_paper else design.batch)
        inputs = front.features(torch.from_numpy(front.band(records)).to(device))
        if design.flips:
            inputs = torch.stack([_flipped(each, rng) for each in inputs])
        with torch.autocast(
            device.type, torch.bfloat16, enabled=bool(image) and device.type == "cuda"
        ):
            logits = model(
                inputs.contiguous(memory_format=torch.channels_last) if image else inputs
            )
        return nn.functional.cross_entropy(logits.float(), torch.from_numpy(labels).to(device))

    optimizer: torch.optim.Optimizer
    if as_paper:
        optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, weight_decay=5e-4)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0.01, foreach=True)
    steps = run.steps or USUAL_STEPS
    source = (data.records, data.labels) if isinstance(data, Labelled) else (data,)
    optimize(
        model, optimizer, loss_of, run, steps, fingerprint(design, *source), decay=not as_paper
    )
    preset = data.preset if isinstance(data, Simulated) else None
    return Trained(
        model.cpu(),
        front,
        classes,
        vars(design) | {"preset": preset, "steps": steps, "seed": run.seed},
    )


def _flipped(image: Tensor, rng: np.random.Generator) -> Tensor:
    return image.flip([axis for axis in (1, 2) if rng.random() < 0.5]).rot90(
        int(rng.integers(2)), (1, 2)
    )
