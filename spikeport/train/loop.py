"""The training loop of both applications: seeded, resumable, and shared out under torchrun."""

import hashlib
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn

from spikeport.support.errors import BackendError, FileError, ModelError
from spikeport.support.files import PathLike, parsing, reading, replacing
from spikeport.support.schema import entry

_SECONDS_BETWEEN_CHECKPOINTS = 20
_WARM_UP = 0.03
_TRAINING_STREAM = 0x7261  # keeps training data apart from any that is drawn from a plain seed


@dataclass(frozen=True)
class Run:
    """How to train. With `checkpoint`, the state is kept there, and a later run goes on from it.

    `on_step` gets the number of steps done and the last loss.
    """

    steps: int | None = None
    seed: int = 0
    device: str = "cpu"
    checkpoint: PathLike | None = None
    on_step: Callable[[int, float], None] = lambda step, loss: None


def rank() -> int:
    """This process's number under torchrun. Only number 0 writes files."""
    return int(os.environ.get("RANK", 0)) if _processes() > 1 else 0


def _processes() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise BackendError(
            f"The device {name!r} is not available: {str(error).splitlines()[0]}"
        ) from error
    return device


def seeded(build: Callable[[], Any], seed: int) -> Any:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return build()


def fingerprint(*settings: Any) -> str:
    """What a checkpoint must share with a run to be its own."""
    digest = hashlib.sha256()
    for each in settings:
        digest.update(
            np.ascontiguousarray(each).data if isinstance(each, np.ndarray) else repr(each).encode()
        )
    return digest.hexdigest()


def optimize(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    loss_of: Callable[[np.random.Generator], Tensor],
    run: Run,
    steps: int,
    identity: str,
    decay: bool = True,
) -> None:
    """`loss_of` draws a batch. `decay` warms the learning rate up, then lowers it along a cosine.

    A batch depends only on the seed, the step and the process, so resuming changes nothing.
    """
    identity = fingerprint(identity, run.seed, steps, _processes())
    rates = [group["lr"] for group in optimizer.param_groups]
    first = _resume(model, optimizer, run.checkpoint, identity)
    if _processes() > 1 and not distributed.is_initialized():
        distributed.init_process_group("nccl" if next(model.parameters()).is_cuda else "gloo")
    saved = time.monotonic()
    model.train()
    for step in range(first, steps):
        share = min((step + 1) / (_WARM_UP * steps), (1 + math.cos(math.pi * step / steps)) / 2)
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * share if decay else rate
        with torch.enable_grad():
            loss = loss_of(np.random.default_rng([run.seed, _TRAINING_STREAM, step, rank()]))
            optimizer.zero_grad()
            loss.backward()
        if not loss.isfinite():
            raise ModelError(f"Training diverged at step {step}: the loss is {loss.item()}.")
        if _processes() > 1:
            _average_gradients(model)
        optimizer.step()
        due = time.monotonic() - saved > _SECONDS_BETWEEN_CHECKPOINTS or step + 1 == steps
        if run.checkpoint and due and rank() == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            with replacing(run.checkpoint) as draft, draft.open("wb") as file:
                torch.save(state | {"identity": identity, "steps": step + 1}, file)
            saved = time.monotonic()
        run.on_step(step + 1, loss.item())
    model.eval()
    if distributed.is_initialized():
        distributed.barrier()


def _average_gradients(model: nn.Module) -> None:
    gradients = [each.grad for each in model.parameters() if each.grad is not None]
    flat = torch.cat([each.reshape(-1) for each in gradients]) / _processes()
    distributed.all_reduce(flat)
    for gradient, part in zip(gradients, flat.split([x.numel() for x in gradients]), strict=True):
        gradient.copy_(part.view(gradient.shape))


def _resume(model: nn.Module, optimizer: Any, checkpoint: PathLike | None, identity: str) -> int:
    if checkpoint is None or not Path(checkpoint).exists():
        return 0
    with reading(checkpoint, "a checkpoint") as path:
        with parsing():
            state = torch.load(path, map_location="cpu", weights_only=True)
        if entry(state, "identity", str) != identity:
            raise FileError(
                "it is from a run with other settings or data. Delete it, or choose another output."
            )
        weights, moments = entry(state, "model", dict), entry(state, "optimizer", dict)
        with parsing():
            model.load_state_dict(weights)
            optimizer.load_state_dict(moments)
        return int(entry(state, "steps", int))
