"""Find, in any run of a module, what a layer that was traced from its arithmetic sent."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from spikeport.compile.importers.pytorch.loops import Schedule
from spikeport.compile.importers.pytorch.sites import Site
from spikeport.compile.importers.pytorch.tape import Call


@dataclass(frozen=True)
class Tap:
    """One `use` of a site that is visited at each step, or else one `visit` with all the steps."""

    site: Site
    use: int | None
    visit: int
    row_axes: tuple[int, ...]
    time_first: bool

    @classmethod
    def on(cls, call: Call | None, steps: int) -> "Tap | None":
        if not (call and call.site and call.rows) or call.rows.step != steps - 1:
            return None
        use = call.lane[1] if call.lane else None
        return cls(call.site, use, call.visit, call.rows.axes, call.rows.is_time_first)

    def sent(
        self, results: list[Tensor], schedules: Mapping[Site, Schedule], samples: int, steps: int
    ) -> np.ndarray | None:
        """From all the site's `results`: (samples, steps, neurons), unless some are missing."""
        chosen, time_first = results[self.visit : self.visit + 1], self.time_first
        if self.use is not None and (schedule := schedules.get(self.site)):
            uses = (schedule.use_and_step(visit)[0] for visit in range(len(results)))
            chosen = [each for each, use in zip(results, uses, strict=True) if use == self.use]
            time_first = True
        if not chosen or any(each.ndim != chosen[-1].ndim for each in chosen):
            return None
        count = len(self.row_axes)
        parts = [each.movedim(self.row_axes, tuple(range(count))) for each in chosen]
        rows = torch.cat([each.reshape(each.shape[:count].numel(), -1).float() for each in parts])
        if len(rows) != samples * steps:
            return None
        if time_first:
            return rows.unflatten(0, (steps, samples)).transpose(0, 1).numpy()
        return np.asarray(rows.unflatten(0, (samples, steps)).numpy())
