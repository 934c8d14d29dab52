"""Sums of weighted terms that are either folded into their readers, or computed once by a relay.

A relay is a layer without state. It rounds, and may send values in place of spikes, so it is
taken only where folding would repeat or expand much work.
"""

from __future__ import annotations

import graphlib
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from spikeport.graph import MAX_COUNT, Firing, FloatNeurons, Population, Sparse, Weights, linear

_HEAVY_FAN_IN = 64  # from which a sum costs more to repeat than to relay

Inlet = tuple[str, int]  # a layer, and one of its ports


@dataclass(frozen=True)
class Term:
    """What `source` sent `delay` steps ago, through `weights` (None: unchanged).

    With a `junction`, that is the source.
    """

    source: str
    weights: Weights | None = None
    delay: int = 0
    junction: Junction | None = None

    @property
    def delays(self) -> set[int]:
        """Of all paths that it stands for."""
        return {self.delay + each for each in (self.junction.delays if self.junction else [0])}

    def then(self, weights: Weights | None) -> Term | None:
        """It, through `weights`. None if the two maps are better kept apart."""
        if not (weights and self.weights):
            return replace(self, weights=weights or self.weights)
        both = linear.compose_if_cheaper(weights, self.weights)
        return replace(self, weights=both) if both else None


class Junction:
    """A sum whose readers are not all known yet."""

    def __init__(self, shape: tuple[int, ...], terms: tuple[Term, ...]) -> None:
        self.shape, self.terms = shape, terms
        self.delays: set[int] = {delay for each in terms for delay in each.delays}

    def term(self, weights: Weights | None = None) -> Term:
        return Term("(junction)", weights, junction=self)


def is_heavy(terms: tuple[Term, ...], size: int) -> bool:
    """Whether these terms, all of the present step, take much work for each of `size` values."""
    if any(each.delay for each in terms):
        return False
    synapses = sum(each.weights.synapses for each in terms if each.weights)
    return synapses >= _HEAVY_FAN_IN * size or any(each.junction for each in terms)


def _junctions_in(terms: Iterable[Term]) -> list[Junction]:
    """At any depth. Each comes before those that it reads."""
    reads: dict[Junction, list[Junction]] = {}
    waiting = [each.junction for each in terms if each.junction]
    while waiting:
        if (junction := waiting.pop()) not in reads:
            reads[junction] = [each.junction for each in junction.terms if each.junction]
            waiting += reads[junction]
    return list(graphlib.TopologicalSorter(reads).static_order())[::-1]


def sources_of(terms: tuple[Term, ...]) -> set[str]:
    inner = (term for junction in _junctions_in(terms) for term in junction.terms)
    return {each.source for each in (*terms, *inner) if not each.junction}


def folded(terms: tuple[Term, ...]) -> tuple[Term, ...]:
    """The same sum without junctions, whatever that costs."""
    done, waiting = [], list(reversed(terms))
    while waiting:
        term = waiting.pop()
        if term.junction:
            waiting += (_inside(term, each) for each in reversed(term.junction.terms))
        else:
            done.append(term)
    return tuple(done)


def _inside(outer: Term, inner: Term) -> Term:
    weights = outer.weights or inner.weights
    if outer.weights and inner.weights:
        weights = linear.compose(outer.weights, inner.weights)
    return replace(inner, weights=weights, delay=inner.delay + outer.delay)


class Resolution:
    """Replaces the junctions in `drives`, and adds the `relays` that this takes, with their drives.

    `links` are the (source, target) of all other projections.
    """

    def __init__(
        self,
        drives: Mapping[Inlet, tuple[Term, ...]],
        layers: Mapping[str, FloatNeurons],
        links: Iterable[tuple[str, str]],
    ) -> None:
        self.drives, self._layers = dict(drives), layers
        self.relays: dict[str, Population] = {}
        self._sources: dict[str, set[str]] = defaultdict(set)
        for source, target in links:
            self._sources[target].add(source)
        for (target, _), terms in drives.items():
            self._sources[target] |= sources_of(terms)
        for junction in _junctions_in(term for terms in drives.values() for term in terms):
            self._resolve(junction)

    def _resolve(self, junction: Junction) -> None:
        uses = [
            (inlet, term)
            for inlet, terms in self.drives.items()
            for term in terms
            if term.junction is junction
        ]
        readers = list(dict.fromkeys(name for (name, _), _ in uses))
        if self._upstream(junction).intersection(readers):
            # A relay would add a step to a loop on a pipelined chip.
            replacements = [tuple(_inside(term, x) for x in junction.terms) for _, term in uses]
        elif len(readers) > 1 or not (replacements := _cheaply_folded([t for _, t in uses])):
            name, unit = self._add_relay(junction, readers)
            replacements = [(_from_relay(term, name, unit, junction),) for _, term in uses]
        for (inlet, term), replacement in zip(uses, replacements, strict=True):
            terms = self.drives[inlet]
            at = terms.index(term)
            self.drives[inlet] = (*terms[:at], *replacement, *terms[at + 1 :])

    def _upstream(self, junction: Junction) -> set[str]:
        found = sources_of(junction.terms)
        waiting = list(found)
        while waiting:
            more = self._sources[waiting.pop()] - found
            found |= more
            waiting += more
        return found

    def _add_relay(self, junction: Junction, readers: list[str]) -> tuple[str, float]:
        """Its name, and what a one that it sends stands for."""
        named = next((each for each in readers if each not in self.relays), readers[0])
        name = f"{named}.relay"
        while name in self._layers or name in self.relays or name in self._sources:
            name += "_"
        terms, unit = junction.terms, 1.0
        relay = Population(name, junction.shape, None, voltage_keep=0)
        if counted := self._as_counts(junction):
            unit, most = counted
            terms = tuple(replace(each, weights=_times(each.weights, 1 / unit)) for each in terms)
            firing = Firing() if most == 1 else Firing(inclusive=True, max_spikes=most)
            relay = replace(relay, firing=firing, threshold=0.5 if most == 1 else 1)
        self.relays[name], self.drives[name, 0] = relay, terms
        return name, unit

    def _as_counts(self, junction: Junction) -> tuple[float, int] | None:
        """The one weight, and the largest count, if all that it does is move or pool spikes."""
        sources = (self._layers.get(each.source) for each in junction.terms)
        maps = [each.weights for each in junction.terms if each.weights]
        if len(maps) < len(junction.terms) or not all(each and each.binary for each in sources):
            return None
        values = np.unique(np.concatenate([each.values[each.values != 0] for each in maps]))
        most = int(np.max(sum(map(linear.fan_in, maps))))
        return (float(values[0]), most) if values.size == 1 and most <= MAX_COUNT else None


def _cheaply_folded(uses: list[Term]) -> list[tuple[Term, ...]]:
    """For each use of a junction, the terms that replace it. Empty if any is too costly."""
    replacements = []
    for use in uses:
        assert use.junction is not None
        terms = []
        for inner in use.junction.terms:
            if not (term := inner.then(use.weights)):
                return []
            terms.append(replace(term, delay=term.delay + use.delay))
        replacements.append(tuple(terms))
    return replacements


def _from_relay(use: Term, name: str, unit: float, junction: Junction) -> Term:
    weights = use.weights or Sparse.diagonal(np.ones(math.prod(junction.shape)))
    return Term(name, _times(weights, unit), use.delay)


def _times(weights: Weights | None, factor: float) -> Weights | None:
    return weights and replace(weights, values=weights.values * factor)
