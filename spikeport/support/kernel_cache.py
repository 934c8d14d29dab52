"""Compiled kernels on disk: one file each, named by its fingerprint and led by its checksum."""

import contextlib
import hashlib
import pickle
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from spikeport.support.errors import FileError
from spikeport.support.files import cache_folder, replacing
from spikeport.support.fingerprint import fingerprint

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_NOTICE_AFTER_SECONDS = 1.0


class KernelCache(NullCache):
    """Numba's own cache runs whatever its files hold, and a damaged one ends the process."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._function, self._options = function, options
        self._notice: threading.Timer | None = None

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        context.refresh()
        path = self._path(signature, context.codegen())
        with contextlib.suppress(OSError):
            stored = path.read_bytes()
            checksum, contents = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == _checksum(path, contents):
                return CompileResult._rebuild(context, *pickle.loads(contents))
        self._announce_if_slow()
        return None

    def save_overload(self, signature: Any, compiled: CompileResult) -> None:
        if self._notice:
            self._notice.cancel()
        if compiled.library.has_dynamic_globals:
            return  # it holds addresses of this process
        path, contents = self._path(signature, compiled.codegen), dumps(compiled._reduce())
        with contextlib.suppress(FileError, OSError), replacing(path) as draft:
            draft.write_bytes(_checksum(path, contents) + contents)

    def _path(self, signature: Any, codegen: Any) -> Path:
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        settings = self._options, int(numba.config.OPT), numba.config.BOUNDSCHECK
        key = fingerprint(self._function, signature, codegen.magic_tuple(), versions, settings)
        return cache_folder() / "kernels" / f"{self._function.__name__}-{key[:32]}.kernel"

    def _announce_if_slow(self) -> None:
        if sys.stderr and sys.stderr.isatty():
            message = "Compiling for this processor (some seconds, once)\n"
            self._notice = threading.Timer(_NOTICE_AFTER_SECONDS, sys.stderr.write, [message])
            self._notice.daemon = True
            self._notice.start()


def _checksum(path: Path, contents: bytes) -> bytes:
    """The name counts too, so that one kernel's file cannot pass for another's."""
    return hashlib.sha256(path.name.encode() + contents).digest()
