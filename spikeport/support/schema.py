"""Check values from a file against type annotations, before any code relies on them."""

import functools
import reprlib
from collections.abc import Mapping
from dataclasses import MISSING, fields
from numbers import Integral, Real
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from spikeport.support.errors import DamageError

Record = TypeVar("Record")
_hints = functools.cache(get_type_hints)


def fits(value: Any, hint: Any) -> bool:
    """Whole numbers must fit 64 bits, and arrays hold real numbers. A list passes for a tuple."""
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin in (Union, UnionType):
        return any(fits(value, each) for each in arguments)
    if origin is Literal:
        return any(type(value) is type(each) for each in arguments)
    if isinstance(hint, TypeVar):
        return fits(value, hint.__bound__)
    if hint in (int, float):
        if isinstance(value, Integral):
            return not isinstance(value, bool) and abs(int(value)) < 2**63
        return hint is float and isinstance(value, Real)
    if origin in (tuple, list):
        kinds = [each for each in arguments if each is not ...] or [object]
        return isinstance(value, tuple | list) and all(
            any(fits(item, kind) for kind in kinds) for item in value
        )
    if origin is np.ndarray:
        return isinstance(value, np.ndarray) and value.dtype.kind in "buif"
    return hint is Any or isinstance(value, origin)


def entry(table: Any, key: str, hint: Any, default: Any = MISSING) -> Any:
    """`table[key]`, which must be of the type `hint`. Without a default, it must be there."""
    if not isinstance(table, Mapping):
        raise DamageError(f"{reprlib.repr(table)} stands where a table with {key} should")
    if key not in table:
        if default is MISSING:
            raise DamageError(f"it lacks {key}")
        return default
    if not fits(table[key], hint):
        raise DamageError(f"{key} cannot be {reprlib.repr(table[key])}")
    return table[key]


def from_fields(kind: type[Record], members: Any, untyped: Any = Any) -> Record:
    """The dataclass with these members. `untyped` is the type of its fields annotated `Any`."""
    if not isinstance(members, Mapping):
        raise DamageError(f"{reprlib.repr(members)} stands where a {kind.__name__} should")
    dataclass: Any = kind
    known = {each.name: each for each in fields(dataclass)}
    if unknown := members.keys() - known.keys():
        raise DamageError(f"a {kind.__name__} has no field {min(unknown)!r}")
    for name, field in known.items():
        if name not in members and not (field.default is field.default_factory is MISSING):
            continue
        hint = _hints(dataclass)[name]
        if hint is Any:
            hint = untyped | None if field.default is None else untyped
        entry(members, name, hint)
    return kind(**members)
