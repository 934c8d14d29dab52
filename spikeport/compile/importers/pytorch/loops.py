"""Roll a survey's loops over time back up: which layer and step each visit of a site belongs to."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Literal

from spikeport.compile.importers.pytorch.cycles import cycles_among, parts_among
from spikeport.compile.importers.pytorch.equations.formulas import ELEMENTWISE, STEPS
from spikeport.compile.importers.pytorch.names import CASTS, MOVES, WRITES
from spikeport.compile.importers.pytorch.sites import Site
from spikeport.compile.importers.pytorch.survey import NEURONS, Event, Survey

_WITHIN_NEURONS = ELEMENTWISE | MOVES | CASTS | WRITES | {"dropout", "batch_norm"}
_MOST_SKIPPED = 2  # first steps, in which a state may be a plain number or None

# What a loop carries from step to step: a sum or an extreme that a readout can take, or a state.
Role = Literal["readout", "state"]


@dataclass(frozen=True)
class Schedule:
    """A site that is visited once a step for each of its `uses`, as a function is by layers.

    The uses take turns, unless each runs `to_the_end` before the next begins.
    """

    visits: int
    uses: int
    last_step: int
    to_the_end: bool = False
    role: Role | None = None

    def use_and_step(self, visit: int) -> tuple[int, int]:
        """Counted from the end, since a first step often takes another branch."""
        later = self.visits - 1 - visit
        if self.to_the_end:
            later_uses, later_steps = divmod(later, math.ceil(self.visits / self.uses))
        else:
            later_steps, later_uses = divmod(later, self.uses)
        return self.uses - 1 - later_uses, self.last_step - later_steps


class Loops:
    """`cycles` are the groups of sites that feed each other without passing through synapses."""

    def __init__(self, survey: Survey) -> None:
        self.events, self.visited = survey.events, survey.visited
        links = [(x, number) for number, event in enumerate(self.events) for x in event.inputs]
        self._edges = list(dict.fromkeys((self._site(x), self._site(y)) for x, y in links))
        within = [edge for edge in self._edges if _operations(edge) <= _WITHIN_NEURONS]
        self.cycles = [x for x in cycles_among(within) if _operations(x) & ELEMENTWISE]
        self.cycle_of = {site: at for at, cycle in enumerate(self.cycles) for site in cycle}
        cycle_at = [self.cycle_of.get(event.site) for event in self.events]
        carried = [(x, y) for x, y in links if cycle_at[x] == cycle_at[y] is not None]
        self._chain_of = parts_among(carried, "weak")

    @cached_property
    def firing_sites(self) -> list[Site]:
        """The comparisons and roundings whose results come back to them, by any path."""
        looping = (site for cycle in cycles_among(self._edges) for site in cycle)
        return [site for site in looping if site.operation in STEPS]

    @cached_property
    def _linear_states(self) -> set[Site]:
        """Sums that come back to themselves through weights alone, as in a state-space model."""
        linear = [x for x in self._edges if _operations(x).isdisjoint([*STEPS, NEURONS])]
        looping = (site for cycle in cycles_among(linear) for site in cycle)
        return {x for x in looping if x.operation in ("add", "sub") and x not in self.cycle_of}

    def steps(self) -> int:
        """For how many steps the neurons ran, if nothing else says so."""
        firing = [[x for x in cycle if x.operation in STEPS] for cycle in self.cycles]
        counted = list(filter(None, firing)) or self.cycles
        lengths = [max(map(self._chain_length, sites)) for sites in counted]
        return min(lengths or [len(self.visited[site]) for site in self.firing_sites], default=0)

    def schedules(self, steps: int) -> dict[Site, Schedule]:
        """For the sites that are visited at each of so many steps."""
        found: dict[Site, Schedule] = {}
        for cycle in self.cycles:
            found |= self._of_cycle(cycle, steps)
        latest = None
        for event in self.events[1:]:
            if event.site in self.cycle_of:
                latest = found.get(event.site, latest)
            elif event is self._last(event.site) and (own := self._fitted(event.site, steps)):
                # A site without state goes with the loop that ran just before it.
                own = replace(own, to_the_end=bool(latest and latest.to_the_end))
                other = replace(own, to_the_end=not own.to_the_end)
                if fitting := [each for each in (own, other) if self._repeats(event.site, each)]:
                    found[event.site] = fitting[0]
        for site in self._linear_states & found.keys():
            found[site] = replace(found[site], role="state")
        return found

    def _of_cycle(self, cycle: list[Site], steps: int) -> dict[Site, Schedule]:
        busiest = max(cycle, key=lambda site: (len(self.visited[site]), self._last_run(site)))
        if not (whole := self._fitted(busiest, steps)):
            return {}
        length = whole.visits // whole.uses
        to_the_end = whole.uses > 1 and max(length - 2, 2) <= self._last_run(busiest) <= length
        to_the_end &= self._repeats(busiest, replace(whole, to_the_end=True))
        found = {
            site: replace(own, to_the_end=to_the_end)
            for site in cycle
            if (own := self._fitted(site, steps, whole.uses))
        }
        operations = _operations(cycle) & ELEMENTWISE
        role: Role = "state"
        if operations <= {"add", "sub", "mul", "div"} or operations <= {"maximum", "minimum"}:
            # A residual stream also feeds itself, but through other layers each time.
            arithmetic = (site for site in found if site.operation in operations)
            if not all(self._repeats(site, found[site]) for site in arithmetic):
                return {}
            if not operations & {"mul", "div"} or any(self._last(x).activated for x in cycle):
                role = "readout"
        return {site: replace(each, role=role) for site, each in found.items()}

    def _fitted(self, site: Site, steps: int, likely_uses: int = 0) -> Schedule | None:
        visits = len(self.visited[site])
        is_one_short = visits == likely_uses * (steps - 1)
        uses = likely_uses if is_one_short else math.ceil(visits / steps)
        fewest = 1 if is_one_short else max(steps - _MOST_SKIPPED, min(steps, 3))
        return Schedule(visits, uses, steps - 1) if visits >= uses * fewest else None

    def _repeats(self, site: Site, schedule: Schedule) -> bool:
        """Whether the last visit is like the one that would have been a step before it."""
        visited = self.visited[site]
        gap = 1 if schedule.to_the_end else schedule.uses
        if len(visited) < 3 * schedule.uses:  # the one before is a first step
            return True
        now, before = visited[-1], visited[-1 - gap]
        if now is None or before is None:
            return now is not None
        sources = ([self._site(x) for x in self.events[each].inputs] for each in (now, before))
        is_fed_alike = set(next(sources)) >= set(next(sources))
        one, other = self.events[now].settings, self.events[before].settings
        # A sum whose factors change from step to step is a readout's, and no neuron.
        is_set_alike = one == other if site in self.cycle_of else one.parameters == other.parameters
        return is_fed_alike and is_set_alike

    def _site(self, event: int) -> Site:
        return self.events[event].site

    def _last(self, site: Site) -> Event:
        return self.events[next(x for x in reversed(self.visited[site]) if x is not None)]

    def _chains(self, site: Site) -> list[int]:
        """For each visit, the run of states that it belongs to: one for each layer."""
        return [self._chain_of[each] for each in self.visited[site] if each in self._chain_of]

    def _chain_length(self, site: Site) -> int:
        return len(self.visited[site]) // len(set(self._chains(site)))

    def _last_run(self, site: Site) -> int:
        chains = self._chains(site)
        return len(list(takewhile(chains[-1].__eq__, reversed(chains))))


def _operations(sites: Iterable[Site]) -> set[str]:
    return {site.operation for site in sites}
