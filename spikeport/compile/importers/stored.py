"""Take numbers and text from a table that was read from an HDF5 file, refusing anything else."""

from collections.abc import Mapping
from dataclasses import MISSING

import numpy as np

from spikeport.support.errors import DamageError, ModelError
from spikeport.support.schema import entry

Table = Mapping[str, object]
_LARGEST_SIZE = 2**24


def numbers(table: Table, key: str, default: object = MISSING, finite: bool = True) -> np.ndarray:
    """One or more real numbers. NaN is never among them."""
    stored = entry(table, key, np.ndarray | np.generic | float, default)
    values = np.asarray(stored)
    if values.dtype.kind not in "buif" or not values.size:
        raise DamageError(f"{key} holds no real numbers")
    values = values if values.dtype.kind == "f" else values.astype(np.float64)
    if not np.all(np.isfinite(values) if finite else ~np.isnan(values)):
        raise ModelError(f"its {key} holds NaN or infinity.")
    return values


def number(table: Table, key: str, default: object = MISSING) -> float:
    values = numbers(table, key, default)
    if values.size != 1:
        raise DamageError(f"{key} holds {values.size} values, not one")
    return float(values.item())


def sizes(table: Table, key: str, least: int = 1, axes: int | None = None) -> tuple[int, ...]:
    """A shape, a stride or the like. With `axes`, one value stands for that many."""
    values = numbers(table, key).ravel()
    fits = values.size in (1, axes) if axes else values.size <= 16
    if not fits or np.any(values % 1) or not least <= values.min() <= values.max() <= _LARGEST_SIZE:
        raise DamageError(f"{key} cannot be {values[:16].tolist()}")
    return tuple(np.broadcast_to(values, axes or values.size).astype(int).tolist())


def text(table: Table, key: str, default: object = MISSING) -> str:
    """Some writers wrap it in a list of one."""
    stored = entry(table, key, str | list[str], default)
    if isinstance(stored, list) and len(stored) != 1:
        raise DamageError(f"{key} holds {len(stored)} texts, not one")
    return str(stored[0] if isinstance(stored, list) else stored)


def convolution_geometry(
    table: Table, kernel: np.ndarray
) -> tuple[tuple[int, ...], tuple[int, ...] | str, tuple[int, ...], int]:
    """Stride, padding, dilation and groups, as torch takes them."""
    if kernel.ndim not in (3, 4):
        raise ModelError(f"a kernel cannot have the shape {kernel.shape}.")
    axes, named = kernel.ndim - 2, table.get("padding")
    is_named = isinstance(named, str) and named in ("same", "valid")
    padding = str(named) if is_named else sizes(table, "padding", 0, axes)
    stride, dilation = (sizes(table, key, 1, axes) for key in ("stride", "dilation"))
    return stride, padding, dilation, sizes(table, "groups", 1, 1)[0]
