"""Threads that share one network. Each updates a range of every layer,
and they meet to swap spikes.

A meeting lasts well under a microsecond, so the threads spin where a lock would put them to sleep.
"""

import os
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from spikeport.neuro_sim.engine.layout import Team
from spikeport.support.jit import inline
from spikeport.support.vectors import pointer, row_of

_SPINS_BEFORE_YIELDING = 2000


@intrinsic
def _publish(typing: Any, place: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store_atomic(values[1], values[0], "release", 8)

    return types.void(place, types.int64), emit


@intrinsic
def _observe(typing: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(values[0], "acquire", 8)

    return types.int64(place), emit


@intrinsic
def _yield_core(typing: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        name = "SwitchToThread" if os.name == "nt" else "sched_yield"
        kind = ir.FunctionType(ir.IntType(32), [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [])

    return types.void(), emit


@inline
def arrive(team: Team) -> None:
    """Tell the others that everything up to here is written, or read."""
    own = row_of(team.progress, team.member)
    _publish(own, own[0] + 1)


@inline
def wait(team: Team) -> bool:
    """Until all have arrived as often as this thread. False if the run was called off."""
    needed = row_of(team.progress, team.member)[0]
    for member in range(len(team.progress)):
        spins = 0
        while _observe(row_of(team.progress, member)) < needed:
            spins += 1
            if spins > _SPINS_BEFORE_YIELDING:
                if _observe(pointer(team.called_off, 0)):
                    return False
                _yield_core()
    return True
