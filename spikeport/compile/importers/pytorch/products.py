"""Weights that are applied by `@`, `einsum` or their kin, to any axes but those of the rows."""

import math
import string
from typing import Any

import numpy as np
from scipy.sparse import csc_array
from torch import Tensor

from spikeport.compile.importers.circuit import Signal
from spikeport.compile.importers.pytorch.rows import Rows
from spikeport.compile.importers.pytorch.tape import Call, Tape, as_numpy
from spikeport.graph import Dense, Sparse
from spikeport.support.errors import ModelError

PRODUCTS = ("matmul", "rmatmul", "mm", "bmm", "mv", "einsum", "tensordot")
_ATTENTION = (
    "its `{}` multiplies two matrices that both depend on the input, as attention does, and a "
    "synapse's weight is fixed.\nNo retraining changes that: the layer has no place on the chip."
)
_LOOKS_AHEAD = (
    "its `{}` has weights between the steps, as a parallel spiking neuron has, so a step may "
    "draw on later ones.\nA chip takes the steps in turn, with the same weights at each. Use "
    "neurons that keep a state, or a sliding window over past steps; then train again."
)


class Obstacle(ModelError):
    """What no change of settings or retraining would remove, and so is reported before all else."""


def product(tape: Tape, name: str, args: Any, kwargs: Any) -> Call | None:
    if name == "einsum":
        equation, *factors = args
        factors = list(factors[0]) if isinstance(factors[0], list | tuple) else factors
    else:
        factors = list(args[1::-1] if name == "rmatmul" else args[:2])
    followed = [tape.depends_on_input(each) for each in factors]
    if sum(followed) > 1:
        raise Obstacle(_ATTENTION.format(name))
    if name == "einsum":
        axes, result = _einsum_axes(equation, factors)
    elif name == "tensordot":
        axes, result = _tensordot_axes(*args, **kwargs)
    else:
        axes, result = _matmul_axes(*factors)
    at = followed.index(True) if any(followed) else 0
    values, own = factors.pop(at), axes.pop(at)
    rows = tape.rows_of([values], values.shape).on_time(tape.steps)
    shared = {x for letters, each in zip(axes, factors, strict=True) for x in _long(letters, each)}
    if crossed := [axis for axis in rows.axes if own[axis] in shared or own[axis] not in result]:
        if set(crossed) & set(rows.sample_axes):
            raise ModelError(f"its `{name}` works across samples.")
        raise Obstacle(_LOOKS_AHEAD.format(name))
    if len(set(own)) < len(own):
        return None

    row_letters = [own[axis] for axis in rows.axes]
    taken, given = ("".join(x for x in each if x not in row_letters) for each in (own, result))

    def build(signal: Signal) -> Signal:
        sizes = dict(zip(taken, signal.shape, strict=False))
        weighted = "".join(sorted(shared))
        weights = np.einsum(f"{','.join(axes)}->{weighted}", *map(as_numpy, factors)) if axes else 1
        sizes |= dict(zip(weighted, np.shape(weights), strict=True))
        return _through(signal, np.asarray(weights), weighted, taken, given, sizes)

    sizes = dict(zip(own, rows.stamps.shape, strict=True))
    stamps = rows.stamps.permute(
        *(own.index(x) for x in result if x in row_letters), *_others(rows)
    )
    stamps = stamps.reshape([sizes[x] if x in row_letters else 1 for x in result])
    row_axes = tuple(sorted(map(result.index, row_letters)))
    return Call(build, [tape.operand(values, rows)], Rows.along(row_axes, stamps), is_layer=True)


def _long(letters: str, tensor: Tensor) -> list[str]:
    return [letter for letter, size in zip(letters, tensor.shape, strict=True) if size > 1]


def _others(rows: Rows) -> list[int]:
    return [axis for axis in range(rows.stamps.ndim) if axis not in rows.axes]


def _through(
    signal: Signal,
    weights: np.ndarray,
    weighted: str,
    taken: str,
    given: str,
    sizes: dict[str, int],
) -> Signal:
    """Each of the three strings names the axes of the weights, the signal and the result."""
    letters = sorted({*weighted, *taken, *given})

    def spread(values: np.ndarray, axes: str) -> np.ndarray:
        ordered = values.transpose(np.argsort(list(axes)))
        return ordered.reshape([values.shape[axes.index(x)] if x in axes else 1 for x in letters])

    shape = tuple(sizes.get(letter, 1) for letter in given)
    sources = spread(np.arange(signal.size).reshape(signal.shape[: len(taken)]), taken)
    targets = spread(np.arange(math.prod(shape)).reshape(shape), given)
    values, *ends = (
        x.ravel() for x in np.broadcast_arrays(spread(weights, weighted), targets, sources)
    )
    if values.size == sources.size * targets.size:
        matrix = np.zeros((targets.size, sources.size))
        matrix[tuple(ends)] = values
        return signal.through(Dense(matrix), shape)
    matrix = csc_array((values, tuple(ends)), shape=(targets.size, sources.size))
    return signal.through(Sparse.from_matrix(matrix), shape)


def _einsum_axes(equation: str, factors: list[Tensor]) -> tuple[list[str], str]:
    given, arrow, result = equation.replace(" ", "").partition("->")
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    parts = given.split(",")
    hidden = [
        each.ndim - len(part.replace(".", "")) for part, each in zip(parts, factors, strict=True)
    ]
    dots = spare[: max(hidden)]
    if not arrow:
        result = "..." + "".join(sorted(x for x in given if x.isalpha() and given.count(x) == 1))
    axes = [
        x.replace("...", dots[len(dots) - count :]) for x, count in zip(parts, hidden, strict=True)
    ]
    return axes, result.replace("...", dots)


def _matmul_axes(left: Tensor, right: Tensor) -> tuple[list[str], str]:
    first, second = ("...ij" if left.ndim > 1 else "j"), ("...jk" if right.ndim > 1 else "j")
    result = "..." + "i" * (left.ndim > 1) + "k" * (right.ndim > 1)
    return _einsum_axes(f"{first},{second}->{result}", [left, right])


def _tensordot_axes(left: Tensor, right: Tensor, dims: Any = 2, out: None = None) -> Any:
    if isinstance(dims, int):
        dims = range(-dims, 0), range(dims)
    first = string.ascii_lowercase[: left.ndim]
    second = list(string.ascii_uppercase[: right.ndim])
    for own, other in zip(*dims, strict=True):
        second[other] = first[own]
    both = first + "".join(second)
    return [first, "".join(second)], "".join(x for x in both if both.count(x) == 1)
