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


def _slot(context: Any, builder: Any, buffer_type: Any, buffer: Any, job_type: Any) -> Any:
    contents = context.get_value_type(job_type)
    assert context.get_abi_sizeof(contents) <= _BYTES
    data = context.make_array(buffer_type)(context, builder, buffer).data
    return builder.bitcast(data, contents.as_pointer())


@intrinsic
def _put(typing: Any, buffer: Any, job: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[1], _slot(context, builder, buffer, values[0], job), align=4)

    return types.void(buffer, job), emit


@intrinsic
def read_job(typing: Any, buffer: Any) -> Any:
    job = _job_types[buffer.dtype]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_slot(context, builder, buffer, values[0], job), align=4)

    return job(buffer), emit


@kernel
def _fill(buffer: np.ndarray, job: Job) -> None:
    _put(buffer, job)


def written_job(job: Job) -> np.ndarray:
    """It holds the arrays' addresses, so the caller must keep `job` alive."""
    buffer = np.empty(_BYTES, np.uint8).view(job.memory.state.dtype)
    element = numba.from_dtype(buffer.dtype)
    if element not in _job_types:
        _job_types[element] = numba.typeof(job)
    _fill(buffer, job)
    return buffer
