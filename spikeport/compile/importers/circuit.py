"""What front ends build with. Everything between two layers of neurons folds into projections."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from spikeport.compile.importers import junctions
from spikeport.compile.importers.junctions import Inlet, Junction, Term
from spikeport.graph import (
    Dense,
    FloatNeurons,
    Input,
    Network,
    Population,
    Projection,
    Sparse,
    Weights,
    linear,
)
from spikeport.support.errors import ModelError

CLOCK = "(clock)"
_MOST_PATHS = 10_000


class LayerError(ModelError):
    """A ModelError whose message already begins with the layer at fault."""


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Put a layer's name before errors that have none yet."""
    try:
        yield
    except LayerError:
        raise
    except ModelError as error:
        raise LayerError(f"{name}: {str(error).removeprefix(f'{name}: ')}") from None
    except KeyError as error:
        raise LayerError(f"{name}: it lacks its {error}.") from error


@dataclass(frozen=True)
class Signal:
    """A sum of terms and a flat constant: any linear function of what layers send."""

    shape: tuple[int, ...]
    terms: tuple[Term, ...]
    constant: np.ndarray

    @classmethod
    def of(cls, source: str, shape: tuple[int, ...], delay: int = 0) -> Signal:
        return cls(shape, (Term(source, None, delay),), np.zeros(math.prod(shape)))

    @classmethod
    def zeros(cls, shape: tuple[int, ...]) -> Signal:
        return cls(shape, (), np.zeros(math.prod(shape)))

    @property
    def size(self) -> int:
        return self.constant.size

    def flat(self, values: Any) -> np.ndarray:
        """A scalar, or an array that is flat or broadcasts to this shape, as one value each."""
        array = np.asarray(values, np.float64)
        if array.size == self.size:
            return array.ravel()
        while array.ndim > len(self.shape) and len(array) == 1:
            array = array[0]
        try:
            return np.broadcast_to(array, self.shape).ravel()
        except ValueError:
            raise ModelError(f"values of shape {array.shape} do not fit {self.shape}.") from None

    def through(self, weights: Weights, shape: tuple[int, ...]) -> Signal:
        if weights.shape[1] != self.size:
            raise ModelError(f"it takes {weights.shape[1]} values, but is given {self.shape}.")
        terms = tuple(each for term in self.terms if (each := term.then(weights)))
        if len(terms) < len(self.terms):
            terms = (Junction(self.shape, self.terms).term(weights),)
        biased = self.constant.any()
        constant = linear.apply(weights, self.constant) if biased else np.zeros(weights.shape[0])
        return Signal(shape, terms, constant)

    def through_matrix(self, matrix: np.ndarray) -> Signal:
        """As `torch.nn.Linear`, along the last axis; or on all values, if the matrix takes all."""
        if matrix.ndim != 2:
            raise ModelError(f"its weights must be a matrix, not of shape {matrix.shape}.")
        outputs, inputs = matrix.shape
        if inputs == self.size or self.shape[-1:] != (inputs,):
            leading = self.shape[:-1] if self.shape[-1:] == (inputs,) else ()
            return self.through(Dense(matrix), (*leading, outputs))
        from scipy.sparse import block_diag

        blocks = block_diag([csc_array(matrix)] * (self.size // inputs))
        return self.through(Sparse.from_matrix(blocks), (*self.shape[:-1], outputs))

    def scaled(self, gain: Any) -> Signal:
        gains = self.flat(gain)
        return self if np.all(gains == 1) else self.through(Sparse.diagonal(gains), self.shape)

    def shifted(self, offset: Any) -> Signal:
        return replace(self, constant=self.constant + self.flat(offset))

    def shifted_by_channel(self, offset: Any) -> Signal:
        return self.shifted(np.reshape(offset, (-1, *(1,) * (len(self.shape) - 1))))

    def reshaped(self, shape: tuple[int, ...]) -> Signal:
        if math.prod(shape) != self.size:
            raise ModelError(f"it takes a shape of {shape}, but is given {self.shape}.")
        return replace(self, shape=shape)

    def routed(self, sources: np.ndarray, targets: np.ndarray, shape: tuple[int, ...]) -> Signal:
        """Value sources[k] goes to place targets[k] of a signal that is otherwise zero."""
        size = math.prod(shape)
        if sources.size == size == self.size and np.array_equal(sources, targets):
            return self.reshaped(shape)
        wiring = csc_array((np.ones(sources.size), (targets, sources)), shape=(size, self.size))
        return self.through(Sparse.from_matrix(wiring), shape)

    def split(self, shape: tuple[int, ...]) -> list[Signal]:
        """Its values in turn, as signals of that shape."""
        places = np.arange(math.prod(shape))
        firsts = range(0, self.size, places.size)
        return [self.routed(first + places, places, shape) for first in firsts]

    def delayed(self, steps: int) -> Signal:
        """The terms, later. The constant still holds from the first step."""
        return replace(self, terms=tuple(replace(t, delay=t.delay + steps) for t in self.terms))

    def starting_late(self, steps: int) -> Signal:
        """All of it, later. A bias cannot begin late, but a neuron that always fires can."""
        if not (steps and self.constant.any()):
            return self.delayed(steps)
        ticks = Signal.of(CLOCK, (1,)).through(Dense(self.constant[:, None]), self.shape)
        return (self.shifted(-self.constant) + ticks).delayed(steps)

    def __add__(self, other: Signal) -> Signal:
        if other.size != self.size:
            raise ModelError(f"it adds values of shapes {self.shape} and {other.shape}.")
        if len(self.terms) + len(other.terms) > _MOST_PATHS:
            raise ModelError(f"over {_MOST_PATHS:,} paths lead here without passing neurons.")
        terms = self.terms + other.terms
        if all(junctions.is_heavy(each.terms, self.size) for each in (self, other)):
            terms = (Junction(self.shape, terms).term(),)
        return Signal(self.shape, terms, self.constant + other.constant)

    def folded(self) -> Signal:
        return replace(self, terms=junctions.folded(self.terms))


class Circuit:
    """Collects layers, and gives the Network of those on which the output depends."""

    def __init__(self, port: Input) -> None:
        self.port = port
        self.populations: dict[str, FloatNeurons] = {}
        self.projections: list[Projection] = []
        self._with_junctions: dict[Inlet, tuple[Term, ...]] = {}

    def add(self, population: FloatNeurons, drive: Signal) -> None:
        """Add neurons whose input current is `drive`."""
        self.add_to_ports(population, {0: drive})

    def add_to_ports(self, population: FloatNeurons, drives: Mapping[int, Signal]) -> None:
        for port, drive in drives.items():
            population = population.with_drive(drive.constant, port)
        self.populations[population.name] = population
        for port, drive in drives.items():
            if any(term.junction for term in drive.terms):
                self._with_junctions[population.name, port] = drive.terms
            else:
                self._connect(population.name, port, drive.terms)

    def _connect(self, name: str, port: int, terms: tuple[Term, ...]) -> None:
        paths: dict[tuple[str, int], list[Weights]] = {}
        for term in terms:
            weights = term.weights or Sparse.diagonal(np.ones(self.populations[name].size))
            paths.setdefault((term.source, term.delay), []).append(weights)
        for (source, delay), parallel in paths.items():
            for weights in linear.merge_parallel(parallel):
                self.projections.append(Projection(source, name, weights, delay, port=port))

    def resolve_junctions(self) -> None:
        """Once all layers are there. Only then is `projections` whole."""
        links = [(each.source, each.target) for each in self.projections]
        resolution = junctions.Resolution(self._with_junctions, self.populations, links)
        self.populations |= resolution.relays
        self._with_junctions = {}
        for (name, port), terms in resolution.drives.items():
            self._connect(name, port, terms)

    def add_readout(self, name: str, drive: Signal) -> str:
        """The layer that sends `drive`: its source, or new neurons without state or spikes."""
        first, *others = drive.terms
        plain = not (others or first.weights or first.delay or drive.constant.any())
        if plain and not first.junction and first.source != self.port.name:
            return first.source
        while name in self.populations or name == self.port.name:
            name += "_"
        self.add(Population(name, drive.shape, None, voltage_keep=0), drive)
        return name

    def _add_clock(self) -> None:
        port = Signal.of(self.port.name, self.port.shape)
        ignoring = port.through(Dense(np.zeros((1, port.size))), (1,))
        self.add(Population(CLOCK, (1,), threshold=0.5, voltage_bias=1), ignoring)

    def network(self, output: str, dt: float | None, notes: list[str]) -> Network:
        self.resolve_junctions()
        if any(each.source == CLOCK for each in self.projections):
            self._add_clock()
        needed = {output}
        while more := {p.source for p in self.projections if p.target in needed} - needed:
            needed |= more
        if unused := [name for name in self.populations if name not in needed]:
            notes = [*notes, f"Left out {', '.join(unused)}: the output does not depend on it."]
        return Network(
            self.port,
            tuple(each for name, each in self.populations.items() if name in needed),
            tuple(each for each in self.projections if each.target in needed),
            output,
            dt,
            tuple(notes),
        )
