"""How kernels are compiled and cached."""

import functools
from collections.abc import Callable
from typing import Any

import numba
from numba.core import types
from numba.extending import overload

from spikeport.support.kernel_cache import KernelCache

# Kernels allocate nothing, so they need no reference counting.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
_INNER_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def inline(function: Callable[..., Any]) -> Any:
    """A part of a kernel. It is merged into its caller, where constant arguments fold away."""
    return numba.njit(forceinline=True, **_INNER_OPTIONS)(function)


def subroutine(function: Callable[..., Any]) -> Any:
    """A large part of a kernel that is seldom called, and should not compete for its registers."""
    return numba.njit(**_INNER_OPTIONS)(function)


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls. It is cached on disk, where the disk allows."""
    compiled = numba.njit(no_cfunc_wrapper=True, **_OPTIONS)(function)
    compiled._cache = KernelCache(function, _OPTIONS)
    return compiled


def by_arithmetic(integer: Callable[..., Any], real: Callable[..., Any]) -> Any:
    """A kernel part with two bodies, chosen by the element type of its first argument."""

    @functools.wraps(integer)
    def placeholder(*arguments: Any) -> Any:
        raise NotImplementedError("This runs only inside a kernel.")

    @overload(placeholder, jit_options={"forceinline": True, **_INNER_OPTIONS}, strict=False)
    def choose(*arguments: Any) -> Any:
        return real if isinstance(arguments[0].dtype, types.Float) else integer

    vars(placeholder)["bodies"] = integer, real  # for the fingerprint to follow
    return placeholder
