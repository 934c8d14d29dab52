"""Find how a module joins its blocks, by giving noise in place of each block's output.

Whatever the code between the blocks looks like, what it does then shows in the values.
"""

import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from spikeport.graph import Readout
from spikeport.support.errors import ModelError

PORT = "(input)"
LAYOUT_ADVICE = (
    "\nThe example must be (samples, steps, ...). From SLAYER's layout: example.movedim(-1, 1)."
)
_BLOCKS = "lava.lib.dl.slayer.block."
_VALUES_FITTED = 4096
_REDUCTIONS = ("sum", "mean", "last", "max")

Terms = dict[str, float]  # a sum of sources, each times a factor


def block_kind(module: nn.Module) -> str | None:
    """Such as "Dense". A Flatten is no more than any other reshaping, and so no block here."""
    own = (each for each in type(module).__mro__ if each.__module__.startswith(_BLOCKS))
    kind = next((each.__name__ for each in own), None)
    return None if kind == "Flatten" else kind


class Call(NamedTuple):
    block: Any
    received: Tensor
    sent: Tensor


@dataclass
class Run:
    """A copy of `module`, run from rest on `inputs`, shaped (samples, steps, *shape)."""

    calls: dict[str, Call] = field(default_factory=dict)
    returned: Any = None

    @classmethod
    def of(cls, module: nn.Module, inputs: Tensor, time_last: bool, noisy: bool = False) -> "Run":
        run, twin = cls(), _at_rest(module)
        for name, block in twin.named_modules():
            if kind := block_kind(block):
                block.forward = run._watching(name or kind.lower(), block, noisy)
        run.returned = twin((inputs.movedim(1, -1) if time_last else inputs).clone())
        return run

    def _watching(self, name: str, block: nn.Module, noisy: bool) -> Callable[[Tensor], Any]:
        forward = block.forward

        def watch(received: Tensor) -> Any:
            if name in self.calls:
                raise ModelError(
                    f"{name} is called twice. Each block must get all of a sample's steps at once."
                )
            result = forward(received)
            sent, *counts = result if isinstance(result, tuple) else (result,)
            sent = noise(sent.shape) if noisy else sent
            self.calls[name] = Call(block, received.clone(), sent.clone())
            return (sent, *counts) if counts else sent

        return watch


def _at_rest(module: nn.Module) -> nn.Module:
    # Weight norm and persistent states leave tensors with a history, which deepcopy refuses.
    held = (x for each in module.modules() for x in (*vars(each).values(), *each.buffers(False)))
    detached = {id(x): x.detach().clone() for x in held if torch.is_tensor(x) and not x.is_leaf}
    twin = copy.deepcopy(module, detached).cpu().eval()
    for each in twin.modules():
        if block_kind(each):
            vars(each).pop("delay_buffer", None)
            for part in each.modules():
                states = [name for name, _ in part.named_buffers(recurse=False) if "_state" in name]
                for name in states:
                    setattr(part, name, torch.zeros(1))  # SLAYER starts anew for another batch size
    return twin


def noise(shape: Sequence[int]) -> Tensor:
    """Of both signs and far past one, so that a clamp or a ReLU shows."""
    return torch.randn(tuple(shape)) * 10


def by_step(values: Tensor) -> np.ndarray:
    """From SLAYER's layout to (samples, steps, neurons)."""
    return values.reshape(len(values), -1, values.shape[-1]).swapaxes(1, 2).numpy()


def as_sum(values: np.ndarray, sources: Mapping[str, np.ndarray]) -> Terms | None:
    """`values` as a sum of multiples of the sources, if it is one."""
    alike = {name: each for name, each in sources.items() if each.shape == values.shape}
    if not alike:
        return None
    some = np.random.default_rng(0).integers(values.size, size=_VALUES_FITTED)
    columns = np.stack([each.flat[some] for each in alike.values()], axis=1, dtype=float)
    factors = np.linalg.lstsq(columns, values.flat[some], rcond=None)[0].round(6)
    fitted = sum(x * each for x, each in zip(factors.tolist(), alike.values(), strict=True) if x)
    if not (factors.any() and _is_close(fitted, values)):
        return None
    return {name: float(x) for name, x in zip(alike, factors, strict=True) if x}


def _is_close(ours: Any, theirs: np.ndarray) -> bool:
    return bool(np.abs(ours - theirs).max() <= 1e-4 * np.abs(theirs).max())


def sources_of(run: Run, inputs: Tensor) -> dict[str, Terms]:
    """What each block of a noisy run received."""
    sent, found = {PORT: by_step(inputs.movedim(1, -1))}, dict[str, Terms]()
    for name, call in run.calls.items():
        if (terms := as_sum(by_step(call.received), sent)) is None:
            raise ModelError(
                f"{name}: what it gets is not the input, a block's output, or a sum of those.\n"
                "Between SLAYER's blocks, only reshaping and adding compile. Move any other step "
                f"into a block, or into the data's preparation.{'' if found else LAYOUT_ADVICE}"
            )
        found[name], sent[name] = terms, by_step(call.sent)
    return found


def answer_of(run: Run, output: str | int | None) -> tuple[str, Readout]:
    """The block whose output a noisy run returned, and how that was read."""
    if output in run.calls:
        return str(output), Readout()
    returned = run.returned
    try:
        returned = returned if output is None else returned[output]
    except (LookupError, TypeError):
        raise ModelError(
            f"{output!r} is neither in the module's result nor a block: {', '.join(run.calls)}."
        ) from None
    for values, name in itertools.product(_tensors(returned), reversed(run.calls)):
        if readout := _readout(values, run.calls[name].sent):
            return name, readout
    raise ModelError(
        "The module returns neither a block's output, nor its sum, mean, last step or maximum.\n"
        f"Name the last block instead, as in output={next(reversed(run.calls))!r}."
    )


def _tensors(returned: Any) -> Iterator[Tensor]:
    if isinstance(returned, Mapping | tuple | list):
        for each in returned.values() if isinstance(returned, Mapping) else returned:
            yield from _tensors(each)
    elif torch.is_tensor(returned) and returned.ndim:
        yield returned


def _readout(returned: Tensor, sent: Tensor) -> Readout | None:
    steps, values = by_step(sent), returned.double().numpy().reshape(len(returned), -1)
    for layout in (steps.swapaxes(1, 2), steps):
        if terms := as_sum(values, {"": layout.reshape(len(steps), -1)}):
            return Readout(gain=None if terms[""] == 1 else terms[""])
    plain = [Readout.of(name) for name in _REDUCTIONS]
    activated = (replace(x, then=then) for x in plain for then in ("softmax", "log_softmax"))
    for readout in (*plain, *activated):
        scores = readout.scores(steps)
        if scores.shape == values.shape and _is_close(scores, values):
            return readout
    return None
