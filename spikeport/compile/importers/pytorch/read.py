"""From a torch module to a Network that has been checked against it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from spikeport.compile.importers.circuit import LayerError
from spikeport.compile.importers.pytorch import cells, lengths, probes
from spikeport.compile.importers.pytorch.activity import Activity, Stateless, observe
from spikeport.compile.importers.pytorch.answer import Answer
from spikeport.compile.importers.pytorch.check import check_answer, check_import
from spikeport.compile.importers.pytorch.escapes import refuse_frozen_values
from spikeport.compile.importers.pytorch.leftovers import without_leftovers
from spikeport.compile.importers.pytorch.presentation import SWAP_ADVICE, check_presentation
from spikeport.compile.importers.pytorch.rows import MAX_STEPS
from spikeport.compile.importers.pytorch.run import (
    CONVENTIONS,
    Convention,
    Subject,
    WrongConvention,
    as_input,
    copy_of,
    takes_indices,
)
from spikeport.compile.importers.pytorch.stages import STATE_OUTSIDE
from spikeport.compile.importers.pytorch.taps import Tap
from spikeport.compile.importers.pytorch.trace import BeyondItsClass, Tracer
from spikeport.compile.ports import KIND_IS_GIVEN, port_for
from spikeport.data.samples import checked_frames
from spikeport.graph import Input, Network
from spikeport.support.errors import DataError, ModelError

_FEWEST_STEPS = 3  # of a probe
_LARGEST_BATCH = 256


@dataclass(frozen=True)
class Options:
    """As `from_torch` takes them."""

    graded: bool | None = None
    output: str | int | None = None
    samples_first: bool = False


def read_module(module: nn.Module, example: np.ndarray, options: Options) -> Network:
    if not isinstance(module, nn.Module):
        raise ModelError(f"Expected a torch.nn.Module, not a {type(module).__name__}.")
    if example.ndim < 2 or not example.size or probes.longer(example.shape[1]) >= MAX_STEPS:
        raise DataError(
            f"The example must be shaped (samples, steps, ...), with under {MAX_STEPS:,} steps, "
            f"not {example.shape}."
        )
    for name, values in module.state_dict().items():
        if torch.is_tensor(values) and values.isnan().any():
            raise ModelError(f"{name} holds NaN. Training may have diverged.")
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        module = without_leftovers(module, example[:_LARGEST_BATCH])
    while True:
        try:
            return _read(module, example, options)
        except BeyondItsClass as error:
            module = _to_be_traced(module, error)


def _to_be_traced(original: nn.Module, error: BeyondItsClass) -> nn.Module:
    module = copy_of(original)
    for name, each in module.named_modules():
        if (name or type(each).__name__) in error.modules:
            if not cells.can_be_traced(each):
                raise error
            vars(each)[cells.TO_BE_TRACED] = True
    return module


def _read(module: nn.Module, example: np.ndarray, options: Options) -> Network:
    subject = Subject.of(module)
    # Two samples show which axis is the batch. Some modules have their batch size built in.
    built_in = [each.built_in_batch[0] for each in subject.cells.values() if each.built_in_batch]
    sizes = [size for size in built_in[:1] if size > 0] or [2, min(len(example), _LARGEST_BATCH)]
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        try:
            return _first_that_runs(module, example, options, sizes, list(CONVENTIONS))
        except BeyondItsClass:
            raise
        except ModelError:
            # The frames of a module that holds them may have come without an axis of time.
            with suppress(ModelError, DataError):
                return _first_that_runs(module, example[:, None], options, sizes, ["held_frame"])
            raise


def _first_that_runs(
    module: nn.Module,
    example: np.ndarray,
    options: Options,
    sizes: list[int],
    conventions: list[Convention],
) -> Network:
    failures = {}
    stateless: list[tuple[np.ndarray, Convention]] = []
    fires = False
    for size in dict.fromkeys(sizes):
        batch = example[np.arange(size) % len(example)]
        if example.shape[1] == 1:  # one step would not show which axis is time
            batch = np.concatenate([batch] * 4, axis=1)
        for convention in conventions:
            try:
                return _Import(module, example, batch, convention, options).network()
            except WrongConvention as failure:
                if isinstance(failure, Stateless):
                    stateless.append((batch, convention))
                    fires |= failure.fires
                failures[CONVENTIONS[convention]] = str(failure)
            except RecursionError:
                raise LayerError(f"The module {STATE_OUTSIDE}") from None
    if stateless and not fires:
        raise _no_neurons(module)
    refusals = []
    for batch, convention in stateless:
        # Neurons without state run on any arrangement, and only a readout shows the right one.
        try:
            return _Import(module, example, batch, convention, options, stateless=True).network()
        except WrongConvention:
            continue
        except ModelError as error:
            refusals.append(error)
    if refusals:
        raise min(refusals, key=lambda error: "across samples" in str(error))
    tried = "".join(f"\n  as {description}: {why}" for description, why in failures.items())
    raise ModelError(
        f"The module does not run on an example of shape {example.shape}.{tried}\n"
        f"The example must have as many steps as the module runs. {SWAP_ADVICE}"
    )


def _no_neurons(module: nn.Module) -> ModelError:
    return ModelError(
        f"{type(module).__name__} has no neurons: nothing in it fires, or keeps a state from step "
        "to step."
    )


class _Import:
    """An import on the assumption that the module is called by `convention`."""

    def __init__(
        self,
        module: nn.Module,
        example: np.ndarray,
        batch: np.ndarray,
        convention: Convention,
        options: Options,
        stateless: bool = False,
    ) -> None:
        self.module, self.example, self.convention = module, example, convention
        self.options, self.held = options, convention == "held_frame"
        self.inputs = as_input(module, batch[:, :1] if self.held else batch)
        self.stateless = stateless
        self.taps: dict[str, Tap] | None = {}
        self.activity = self._observe(self.inputs)
        self.steps = self.activity.steps
        self.fired: set[str] = set()

        port = Input("input" + "_" * hasattr(module, "input"), example.shape[2:] or (1,))
        port = replace(port, held=True, steps=self.steps) if self.held else port
        self.notes: list[str] = []
        if not takes_indices(module):
            port, self.notes = port_for(port, example, options.graded)
        self.port = port

    def _observe(self, inputs: Tensor) -> Activity:
        return observe(self.module, inputs, self.convention, self.taps, self.stateless)

    def network(self) -> Network:
        tracer = Tracer(
            self.module, self.port, self.convention, self.activity, self.inputs, self.options.output
        )
        notes = check_presentation(
            self.example, self.convention, self.steps, self.options.samples_first
        )
        try:
            answer = tracer.answer()
            network = tracer.network(answer)
        except ModelError as error:
            raise tracer.recorder.obstacle or error from None
        if not (tracer.needed or any(each.is_neuron for each in tracer.traced.found.values())):
            raise _no_neurons(self.module)
        self.taps = tracer.taps if tracer.traced.found or not self.activity.uses else None
        if self.taps:
            self.activity = self._observe(self.inputs)
        network = replace(network, readout=lengths.for_these_steps(network.readout, self.steps))
        if self.held:
            network = replace(network, input=replace(network.input, held=True, steps=self.steps))
        if tracer.recorder.escapes:
            noise = probes.probe(self.inputs, network.input, self.inputs.shape[1])
            for inputs in (self.inputs, noise):
                refuse_frozen_values(
                    tracer.recorder.escapes, partial(self._outcome, inputs, answer)
                )
        self._check(network, answer, self.inputs, self.activity)
        for strength in (1, probes.LOUDER):
            self._check_on_probe(network, answer, self.inputs.shape[1], strength)

        if not self.held:
            is_fixed = tracer.recorder.overshoots or tracer.traced.roller.counts_steps
            general = None if is_fixed else self._at_any_length(network, answer)
            if general is None and self.example.shape[1] == 1:
                raise DataError(
                    "The module depends on its number of steps, and the example has only one.\n"
                    "Give an example with as many steps as the data has."
                )
            if general is None:
                notes.append(
                    f"The module depends on its number of steps, so the network takes "
                    f"{self.steps}, as in the example."
                )
            network = general or replace(network, input=replace(network.input, steps=self.steps))
        if silent := [name for name in network.nodes if name not in self.fired]:
            notes.append(
                f"{', '.join(silent)} never fired, so the check against torch was empty there."
            )
        return replace(
            network,
            notes=(*self.notes, *notes, *network.notes),
            metadata={KIND_IS_GIVEN: True} if self.options.graded is False else {},
        )

    def _at_any_length(self, network: Network, answer: Answer) -> Network | None:
        """The network with a readout for any number of steps, if the module has one."""
        steps = probes.longer(self.steps)
        inputs = probes.probe(self.inputs, network.input, steps, probes.QUIETER)
        try:
            activity = self._observe(inputs)
            if activity.uses != self.activity.uses:
                return None
            if not network.readout.is_plain_sum:
                again = Tracer(
                    self.module, self.port, self.convention, activity, inputs, self.options.output
                )
                other = again.answer()
                if not (readout := lengths.for_any_steps(answer, self.steps, other, steps)):
                    return None
                network = replace(network, readout=readout)
            self._check(network, answer, inputs, activity)
            shorter = max(self.steps // 4, _FEWEST_STEPS)
            if range(shorter)[network.readout.start : network.readout.stop]:
                self._check_on_probe(network, answer, shorter, 1)
        except (WrongConvention, ModelError):
            return None
        return network

    def _check_on_probe(
        self, network: Network, answer: Answer, steps: int, strength: float
    ) -> None:
        inputs = probes.probe(self.inputs, network.input, steps, strength)
        try:
            activity = self._observe(inputs)
        except WrongConvention:
            return  # the module itself rejects such input
        self._check(network, answer, inputs, activity)

    def _check(self, network: Network, answer: Answer, inputs: Tensor, activity: Activity) -> None:
        frames = checked_frames(network, inputs.reshape(*inputs.shape[:2], -1))
        sent = check_import(network, frames, activity)
        if answer.place:
            check_answer(network, sent[network.output], answer.place, activity)
        self.fired |= {name for name, values in sent.items() if values.any()}

    def _outcome(self, inputs: Tensor, answer: Answer) -> list[Tensor]:
        """All that the network is to reproduce."""
        activity = self._observe(inputs)
        return [
            *activity.received,
            *(
                torch.from_numpy(activity.outputs[x])
                for x in self.taps or ()
                if x in activity.outputs
            ),
            *([activity.returned[answer.place.path]] if answer.place else []),
        ]
