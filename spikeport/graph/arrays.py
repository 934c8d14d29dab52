"""Graphs are immutable, so that what was checked and packed once stays true."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np

from spikeport.support.errors import ModelError

Member = TypeVar("Member")


class Frozen:
    """A dataclass whose copies are built as it was. Numpy's own copies would be writable."""

    def __reduce__(self) -> tuple[Any, ...]:
        own: Any = self
        return _rebuilt, (type(self), {each.name: getattr(self, each.name) for each in fields(own)})


def _rebuilt(kind: type, members: dict[str, Any]) -> Any:
    return kind(**members)


def frozen(values: Any, dtype: Any = None) -> np.ndarray:
    """A read-only array that no caller can change behind the graph's back."""
    array = np.asarray(values, dtype=dtype, order="C")
    if array.flags.writeable or not array.flags.owndata:
        array = array.copy()
        array.flags.writeable = False
    return array


def whole_numbers(values: Any, what: str, least: int, length: int | None = None) -> tuple[int, ...]:
    """Sizes, strides and the like as a tuple of Python ints."""
    numbers = tuple(operator.index(value) for value in values)
    if any(number < least for number in numbers) or length not in (None, len(numbers)):
        count = f"{length} " if length else ""
        raise ModelError(f"{what} must be {count}whole numbers of at least {least}, not {numbers}.")
    return numbers


def set_fields(instance: object, **values: Any) -> None:
    """Normalize the fields of a frozen dataclass while it is being built."""
    for name, value in values.items():
        object.__setattr__(instance, name, value)


class Table(Mapping[str, Member]):
    """A mapping that cannot be changed, and that can be pickled."""

    def __init__(self, members: Mapping[str, Member]) -> None:
        self._members = dict(members)

    def __getitem__(self, name: str) -> Member:
        return self._members[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __repr__(self) -> str:
        return repr(self._members)
