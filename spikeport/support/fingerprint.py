"""A digest of all that Numba compiles into a kernel.

Numba itself notices a change only in the kernel's own file. This follows the kernel's names to
each function and constant that it reaches, so other files may change without a new compilation.
"""

import functools
import hashlib
import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core import types
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic

_VERSIONED = {"numba", "llvmlite", "numpy", *sys.stdlib_module_names}
_PLAIN = (int, float, str, bytes, type(None))


def fingerprint(*roots: object) -> str:
    digest, waiting = hashlib.sha256(), list(roots)
    seen: dict[int, tuple[int, object]] = {}  # it holds each value, so that no id is used again
    while waiting:
        value = waiting.pop()
        if isinstance(value, _PLAIN):
            digest.update(f"{value!r},".encode())
        elif id(value) in seen:
            digest.update(f"#{seen[id(value)][0]},".encode())
        else:
            # Whether two equal tuples are one object depends on how their module was loaded.
            if not isinstance(value, tuple | frozenset | CodeType | types.Type):
                seen[id(value)] = len(seen), value
            parts = _parts(value)
            waiting += [*parts, type(value).__name__, len(parts)]
    return digest.hexdigest()


def _parts(value: Any) -> list[object]:
    if isinstance(value, Dispatcher):
        return [value.py_func, value.targetoptions]
    if isinstance(value, _Intrinsic):
        return [value._defn]
    if isinstance(value, FunctionType | type):
        if _is_versioned(value.__module__):
            return [value.__module__, value.__qualname__]
        source = _source(getattr(sys.modules.get(value.__module__), "__file__", None))
        return [source, *(_function_parts(value) if isinstance(value, FunctionType) else [])]
    if isinstance(value, CodeType):
        return [value.co_code, *value.co_names, *value.co_consts]
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, types.BaseNamedTuple):
        return [*value.fields, *value.types]
    if isinstance(value, np.ndarray):
        return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, tuple | list):
        return list(value)
    if is_dataclass(value):
        return [type(value), *(getattr(value, each.name) for each in fields(value))]
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if " at 0x" not in (text := repr(value)):
        return [text]
    # An address differs in each process.
    return [type(value), None if _is_versioned(type(value).__module__) else vars(value)]


def _is_versioned(module: str | None) -> bool:
    """Its version is part of every kernel's key, so its insides need not be."""
    return (module or "").partition(".")[0] in _VERSIONED


def _function_parts(function: FunctionType) -> Iterator[object]:
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    yield vars(function)
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    names = sorted(set(_names(function.__code__)))
    yield from _named(function.__globals__, names, set())


def _named(space: dict[str, Any], names: list[str], entered: set[str]) -> Iterator[object]:
    """The values of those names in a module, and in modules of ours that it reads them from."""
    for name in names:
        if name not in space:
            continue
        value = space[name]
        if isinstance(value, dict) and not name.isupper() and "__file__" in space:
            # A table that is filled at run time, by any of the modules around it.
            yield [_source(str(x)) for x in sorted(Path(space["__file__"]).parent.glob("*.py"))]
        elif isinstance(value, ModuleType) and not _is_versioned(value.__name__):
            if value.__name__ not in entered:
                yield from _named(vars(value), names, entered | {value.__name__})
        else:
            yield value


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


@functools.cache
def _source(file: str | None) -> bytes | None:
    """Generated code has no file."""
    if file is None or not Path(file).is_file():
        return None
    return hashlib.sha256(Path(file).read_bytes()).digest()
