"""How kernels are compiled and cached."""

import contextlib
import functools
import hashlib
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import types
from numba.core.caching import FunctionCache
from numba.extending import overload

from spikeport.support.files import cache_folder

# Kernels allocate nothing, so they need no reference counting.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
_INNER_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_CONFIG_LOCK = threading.Lock()


def inline(function: Callable[..., Any]) -> Any:
    """A part of a kernel. It is merged into its caller, where constant arguments fold away."""
    return numba.njit(forceinline=True, **_INNER_OPTIONS)(function)


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls. It is cached on disk, where the disk allows."""
    compiled = numba.njit(no_cfunc_wrapper=True, **_OPTIONS)(function)
    with _CONFIG_LOCK:
        users_choice, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_kernel_cache())
        try:
            compiled._cache = _SharedCache(function)
        except RuntimeError:
            pass  # no folder is writable
        finally:
            numba.config.CACHE_DIR = users_choice
    return compiled


class _SharedCache(FunctionCache):
    """Two runs that save at once could otherwise give their different kernels one file name."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        found = super().load_overload(signature, context)
        if found is None and self._py_func.__name__ == "advance" and sys.stderr.isatty():
            print("Compiling the engine for this processor (some seconds, once)", file=sys.stderr)
        return found

    def save_overload(self, signature: Any, compiled: Any) -> None:
        from filelock import FileLock

        with contextlib.suppress(OSError), FileLock(Path(self.cache_path, "lock"), timeout=60):
            super().save_overload(signature, compiled)


@functools.cache
def _kernel_cache() -> Path:
    # Numba notices a change only in the file of the outermost function, not in its parts.
    digest, package = hashlib.sha256(), Path(__file__).parents[1]
    for source in sorted([*package.glob("support/*.py"), *package.glob("neuro_sim/engine/*.py")]):
        digest.update(source.read_bytes())
    return cache_folder() / "kernels" / digest.hexdigest()[:16]


def by_arithmetic(integer: Callable[..., Any], real: Callable[..., Any]) -> Any:
    """A kernel part with two bodies, chosen by the element type of its first argument."""

    @functools.wraps(integer)
    def placeholder(*arguments: Any) -> Any:
        raise NotImplementedError("This runs only inside a kernel.")

    @overload(placeholder, jit_options={"forceinline": True, **_INNER_OPTIONS}, strict=False)
    def choose(*arguments: Any) -> Any:
        return real if isinstance(arguments[0].dtype, types.Float) else integer

    return placeholder
