"""Tell a spiking module from an ordinary one, even where it cannot be compiled."""

from contextlib import suppress
from typing import Any

import torch
from torch import nn

from spikeport.compile.importers.pytorch import cells
from spikeport.compile.importers.pytorch.equations.formulas import STEPS
from spikeport.compile.importers.pytorch.loops import Loops
from spikeport.compile.importers.pytorch.products import PRODUCTS
from spikeport.compile.importers.pytorch.run import CONVENTIONS, Subject, as_input
from spikeport.compile.importers.pytorch.survey import Survey
from spikeport.data.samples import as_array

_THRESHOLDS = ("gt", "ge", "lt", "le", "heaviside")
_SYNAPSES = ("linear", "conv1d", "conv2d", "conv3d", *PRODUCTS)
_GATES = ("mul", "where", "masked_fill", "getitem", "setitem")
_LARGEST_BATCH = 256


def is_spiking(module: nn.Module, example: Any) -> bool:
    """Whether it has a framework's neurons, or fires when it runs in any of the usual ways."""
    if cells.has_neurons(module):
        return True
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        for size in (2, _LARGEST_BATCH):  # some have their batch size built in
            batch, has_run = as_array(example[:size]), False
            for convention in CONVENTIONS:
                subject, inputs = Subject.of(module), as_input(module, batch)
                survey = Survey(inputs)
                with suppress(Exception), subject.naming(survey.place), survey.watching():
                    subject.call(inputs, convention)
                    has_run = True
                if _fires(survey):
                    return True
            if has_run:
                break
    return False


def _fires(survey: Survey) -> bool:
    """Whether a threshold acts back on its own state, or what it gives goes on to synapses."""
    if any(site.operation in STEPS for site in Loops(survey).cycle_of):
        return True
    is_spikes: list[bool] = []
    for event in survey.events:
        operation, given = event.site.operation, [is_spikes[each] for each in event.inputs]
        if operation in _SYNAPSES and any(given):
            return True
        # An ordinary network may mask its values by a comparison.
        passes_on = all(given) if operation in _GATES else any(given)
        is_spikes.append(operation in _THRESHOLDS or passes_on)
    return False
