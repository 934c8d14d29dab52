"""Train a pulse recognizer from an emitter library or from labelled recordings."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spikeport.compile.importers.module import from_torch
from spikeport.compile.quantize.quantize import quantize
from spikeport.pulses import networks
from spikeport.pulses.encoding import Encoder
from spikeport.pulses.examples import Examples
from spikeport.pulses.library import PAPER_LIBRARY, Library
from spikeport.pulses.recognizer import PRESENT_RATE, Recognizer
from spikeport.pulses.recording import PulseRecording
from spikeport.pulses.simulator import PulseTrains, Receiver, simulate_interleaved, simulate_trains
from spikeport.pulses.unknown_emitters import KINDS, simulate_unknown
from spikeport.support.errors import DataError, check_choice
from spikeport.support.metrics import UNKNOWN
from spikeport.train.loop import Run, fingerprint, optimize, pick_device, seeded

WINDOW = 40
_CALIBRATION_TRAINS = 1000


@dataclass(frozen=True)
class Recipe:
    """Each train's noise rates are drawn from zero up to `missing` and `spurious`.

    `unknown_share` is the share of a batch that teaches the answer "unknown".
    """

    hidden: tuple[int, ...]
    steps: int
    missing: float
    spurious: float
    batch: int = 128
    rate: float = 0.01
    as_paper: bool = False
    direct: bool = False
    tolerant: bool = False
    unknown_share: float = 0.0
    interleaved: bool = False


_PAPER = Recipe((128, 128), 1500, 0.5, 0.5, batch=64, rate=1e-3, as_paper=True)
RECIPES = {
    "default": Recipe((128, 64), 8000, 0.65, 1.0, tolerant=True, unknown_share=0.3),
    "paper": _PAPER,
    "direct": replace(_PAPER, steps=4000, direct=True),
    "tiny": Recipe((13,), 8000, 0.85, 2.0),
    "interleaved": Recipe((256, 64), 6000, 0.35, 0.35, unknown_share=0.05, interleaved=True),
}


class PulseTask:
    """One recipe on one source of trains."""

    def __init__(
        self, source: Library | PulseRecording = PAPER_LIBRARY, recipe: str = "default"
    ) -> None:
        check_choice("recipe", recipe, RECIPES)
        self.recipe = RECIPES[recipe]
        self.examples = Examples(source) if isinstance(source, PulseRecording) else None
        self.library = self.examples.outline if self.examples else cast(Library, source)
        if self.examples and not self.recipe.tolerant:
            raise DataError(
                f"Recordings take the default recipe; {recipe} needs an emitter library."
            )
        as_published = source == PAPER_LIBRARY and not self.recipe.unknown_share
        encoder = Encoder() if as_published else Encoder.for_library(self.library)
        self.encoder = replace(encoder, direct=self.recipe.direct)
        self.classes = (
            [*self.library.names, UNKNOWN] if self.recipe.tolerant else self.library.names
        )
        self.identity = fingerprint(self.recipe, *vars(source).values())

    def draw(self, rng: np.random.Generator, trains: int) -> PulseTrains:
        recipe, library = self.recipe, self.library
        pulses = networks.PAPER_PULSES if recipe.as_paper else WINDOW
        # Some batches are short, so that a short train gets a sound answer too.
        if recipe.tolerant and rng.random() < 0.15:
            pulses = int(rng.integers(WINDOW // 4, WINDOW))
        noise = (0.0, recipe.missing), (0.0, recipe.spurious)
        unknown = round(trains * recipe.unknown_share)
        size = trains - unknown, pulses
        if self.examples:
            known = self.examples.draw(rng, *size)
        elif recipe.interleaved:
            known = simulate_interleaved(*size, *noise, emitters=(1, 3), seed=rng, library=library)
        else:
            error: Any = "tolerance" if recipe.tolerant else 0.0
            known = simulate_trains(*size, *noise, seed=rng, library=library, pri_error=error)
        if not unknown:
            return known
        # An outline's near misses could be the recorded emitters themselves.
        kinds = (
            {kind: KINDS[kind] for kind in ("other pattern", "noise")} if self.examples else KINDS
        )
        others = simulate_unknown(
            rng, library, Receiver.of(library, *noise), unknown, pulses, kinds
        )
        none = np.zeros((unknown, len(self.classes)), bool)
        return known + (replace(others, labels=none) if recipe.interleaved else others)

    def inputs(self, trains: PulseTrains) -> Tensor:
        encode = self.encoder.indices if self.encoder.direct else self.encoder
        return torch.from_numpy(encode(trains.arrivals, trains.widths))

    def network(self) -> nn.Module:
        if self.recipe.direct:
            return networks.direct_snn(self.encoder, len(self.classes))
        sizes = (*self.recipe.hidden, len(self.classes))
        return networks.spiking_layers(self.encoder.channels, sizes, self.recipe.as_paper)

    def loss(self, output: Tensor, labels: Tensor) -> Tensor:
        if output.ndim == 2:  # an ordinary network's logits
            return functional.cross_entropy(output, labels)
        if self.recipe.as_paper:
            return networks.rate_loss(output, labels)
        counts = output.sum(dim=1)
        if self.recipe.interleaved:
            above = counts - PRESENT_RATE * output.shape[1] - 0.5
            return functional.binary_cross_entropy_with_logits(above / 2, labels.float())
        return functional.cross_entropy(counts / 2, labels)

    def train(self, run: Run, build: Callable[[], nn.Module] | None = None) -> nn.Module:
        """The recipe's network, or the one that `build` makes, on fresh trains in every batch."""
        device, recipe = pick_device(run.device), self.recipe
        model: nn.Module = seeded(build or self.network, run.seed).to(device)

        def loss_of(rng: np.random.Generator) -> Tensor:
            trains = self.draw(rng, recipe.batch)
            return self.loss(
                model(self.inputs(trains).to(device)), torch.from_numpy(trains.labels).to(device)
            )

        optimizer = torch.optim.Adam(model.parameters(), recipe.rate, fused=True)
        optimize(
            model,
            optimizer,
            loss_of,
            run,
            run.steps or recipe.steps,
            self.identity,
            not recipe.as_paper,
        )
        return model.cpu()

    def compile(self, model: nn.Module, weight_bits: int = 8) -> Recognizer:
        rng = np.random.default_rng([0, 1])
        calibration = self.inputs(self.draw(rng, _CALIBRATION_TRAINS))
        program = quantize(from_torch(model, calibration), calibration, weight_bits)
        library = None if self.examples else self.library
        return Recognizer.of(
            program, self.encoder, self.classes, WINDOW, self.recipe.interleaved, library
        )


def train_recognizer(
    source: Library | PulseRecording = PAPER_LIBRARY,
    recipe: str = "default",
    run: Run = Run(),  # noqa: B008 (it is frozen)
    weight_bits: int = 8,
) -> Recognizer:
    """Train and compile. `recognizer.program.save(path)` keeps the encoder and class names too."""
    task = PulseTask(source, recipe)
    return task.compile(task.train(run), weight_bits)
