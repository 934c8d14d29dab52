"""Run a module, and keep what its neurons send."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spikeport.compile.importers.circuit import LayerError
from spikeport.compile.importers.pytorch import cells
from spikeport.compile.importers.pytorch.equations.formulas import STEPS
from spikeport.compile.importers.pytorch.loops import Loops, Schedule
from spikeport.compile.importers.pytorch.names import tensors_in
from spikeport.compile.importers.pytorch.run import (
    Convention,
    OtherLength,
    Path,
    Subject,
    WrongConvention,
    by_sample_and_step,
    hooked,
    layer_name,
    returned_tensors,
)
from spikeport.compile.importers.pytorch.sites import Site
from spikeport.compile.importers.pytorch.subclasses import OwnForward
from spikeport.compile.importers.pytorch.survey import NEURONS, Survey
from spikeport.compile.importers.pytorch.taps import Tap


class Stateless(WrongConvention):
    """The module ran, and carried nothing from step to step. Another way of calling it may."""

    def __init__(self, fires: bool) -> None:
        super().__init__("it has no state")
        self.fires = fires


@dataclass(frozen=True)
class Activity:
    """What one run of a module did.

    `outputs` and `voltages` are by layer, shaped (samples, steps, neurons). Voltages are known for
    neurons that take one step a call. `received` is the input of each call of known neurons.
    `schedules` has the sites of its loops, with None for those that do not run once a step.
    """

    steps: int
    returned: dict[Path, Tensor]
    received: list[Tensor]
    schedules: dict[Site, Schedule | None]
    uses: dict[str, int] = field(default_factory=dict)
    outputs: dict[str, np.ndarray] = field(default_factory=dict)
    voltages: dict[str, np.ndarray] = field(default_factory=dict)
    spiking: set[str] = field(default_factory=set)


def observe(
    original: nn.Module,
    inputs: Tensor,
    convention: Convention,
    taps: Mapping[str, Tap] | None,
    may_be_stateless: bool = False,
) -> Activity:
    """`taps` are those of traced layers. With None, no loops are looked for, which is quicker."""
    subject, inputs = Subject.of(original), inputs.clone()
    survey = Survey(inputs, [tap.site for tap in (taps or {}).values()])
    calls: dict[nn.Module, list[list[Tensor]]] = defaultdict(list)
    received = []

    def pause(module: nn.Module, given: list[Tensor]) -> None:
        survey.pause()

    def keep(module: nn.Module, given: list[Tensor], result: Any) -> None:
        cell = subject.cells[module]
        wanted = tensors_in(result)[:1]
        if cell.layout == "step" and cell.firing and cell.never_resets:
            wanted += cell.voltages(result)[:1]
        arranged = (by_sample_and_step(each, cell, len(inputs)) for each in wanted)
        calls[module].append([each.reshape(*each.shape[:2], -1).clone() for each in arranged])
        received.append(given[0])
        if taps is not None:
            made = [*tensors_in(result), *cells.kept_state(module)]
            survey.note(
                Site(NEURONS, (subject.names[module],)), [0, *map(survey.writer, given)], made
            )
        survey.resume()

    try:
        with ExitStack() as watching:
            watching.callback(survey.resume_all)
            if taps is not None:
                watching.enter_context(subject.naming(survey.place))
                watching.enter_context(survey.watching())
            watching.enter_context(hooked(subject.cells, keep, pause))
            results = subject.call(inputs, convention)
    except OwnForward as error:
        raise LayerError(f"{subject.names[error.module]}: {error}") from None
    except Exception as error:
        raise WrongConvention(f"{type(error).__name__}: {error}".splitlines()[0]) from error

    loops = Loops(survey)
    totals = {module: sum(call[0].shape[1] for call in made) for module, made in calls.items()}
    ran = min(totals.values()) if totals else loops.steps()
    steps = ran if convention == "held_frame" else inputs.shape[1]
    schedules = loops.schedules(steps) if steps > 1 else {}
    has_state = any(x.role or site in loops.firing_sites for site, x in schedules.items())
    fires = any(event.site.operation in STEPS for event in survey.events)
    has_state |= convention == "stepwise" and fires and _hands_on_state(subject, survey)
    if not (totals or has_state or loops.firing_sites or _hands_on_state(subject, survey)):
        if not may_be_stateless or steps < 2:
            raise Stateless(fires)
    elif steps < 2 or not (totals or has_state) or any(x % steps for x in totals.values()):
        raise OtherLength(f"its neurons ran for {ran or 1} step(s)")

    in_loops = dict.fromkeys(loops.cycle_of) | schedules
    activity = Activity(steps, returned_tensors(results, steps), received, in_loops)
    for module, made in calls.items():
        _keep_calls(activity, subject.names[module], bool(subject.cells[module].firing), made)
    for name, tap in (taps or {}).items():
        if (sent := tap.sent(survey.values[tap.site], schedules, len(inputs), steps)) is not None:
            activity.outputs[name] = sent
    return activity


def _hands_on_state(subject: Subject, survey: Survey) -> bool:
    """Whether a next call could begin where this one ended."""
    kept = (tensor for module in subject.names for tensor in tensors_in(vars(module)))
    return subject.states_taken > 0 or any(survey.writer(each) is not None for each in kept)


def _keep_calls(activity: Activity, name: str, fires: bool, made: list[list[Tensor]]) -> None:
    uses = activity.uses[name] = sum(call[0].shape[1] for call in made) // activity.steps
    for use in range(uses):
        if fires:
            activity.spiking.add(layer_name(name, use, uses))
        parts = zip(*made[use::uses], strict=True)
        for table, part in zip((activity.outputs, activity.voltages), parts, strict=False):
            if len({each.shape for each in part}) > 1:
                raise WrongConvention(f"{name} got inputs of changing shape")
            table[layer_name(name, use, uses)] = torch.cat(part, 1).float().numpy()
