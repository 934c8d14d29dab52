"""Hand a kernel its arguments once, for many calls.

Numba takes ten microseconds to unpack a Job's arrays, which is several steps of a small network.
"""

from typing import Any

import numba
import numpy as np
from numba.core import types
from numba.extending import intrinsic

from spikeport.neuro_sim.engine.layout import Job
from spikeport.support.jit import kernel

_BYTES = 2048
_job_types: dict[Any, Any] = {}  # by the type of the state, which decides all others


def _slot(context: Any, builder: Any, stash_type: Any, stash: Any, job_type: Any) -> Any:
    contents = context.get_value_type(job_type)
    assert context.get_abi_sizeof(contents) <= _BYTES
    data = context.make_array(stash_type)(context, builder, stash).data
    return builder.bitcast(data, contents.as_pointer())


@intrinsic
def _put(typing: Any, stash: Any, job: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[1], _slot(context, builder, stash, values[0], job), align=4)

    return types.void(stash, job), emit


@intrinsic
def unstash(typing: Any, stash: Any) -> Any:
    job = _job_types[stash.dtype]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_slot(context, builder, stash, values[0], job), align=4)

    return job(stash), emit


@kernel
def _fill(stash: np.ndarray, job: Job) -> None:
    _put(stash, job)


def stashed(job: Job) -> np.ndarray:
    """It holds the arrays' addresses, so the caller must keep `job` alive."""
    stash = np.empty(_BYTES, np.uint8).view(job.memory.state.dtype)
    element = numba.from_dtype(stash.dtype)
    if element not in _job_types:
        _job_types[element] = numba.typeof(job)
    _fill(stash, job)
    return stash
