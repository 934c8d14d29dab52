"""Threads that are kept between runs, since starting one takes as long as a small run does."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any


@functools.cache
def _idle_in(process: int) -> list[ThreadPoolExecutor]:
    """Threads do not survive a fork, so each process has its own."""
    return []


def _take(idle: list[ThreadPoolExecutor]) -> ThreadPoolExecutor:
    """A thread for one job alone: a team's members wait for each other, so none may queue."""
    try:
        return idle.pop()
    except IndexError:
        return ThreadPoolExecutor(1, "spikeport")


def on_threads(
    work: Callable[..., Any], jobs: list[Any], call_off: Callable[[], None]
) -> list[Any]:
    """The calling thread takes the first job. On an error or Ctrl-C, all end soon."""

    def guarded(job: Any) -> Any:
        try:
            return work(*job)
        except BaseException:
            call_off()
            raise

    idle = _idle_in(os.getpid())
    threads = [_take(idle) for _ in jobs[1:]]
    others: list[Future[Any]] = []
    try:
        for thread, job in zip(threads, jobs[1:], strict=True):
            others.append(thread.submit(guarded, job))
        results = [work(*jobs[0]), *(each.result() for each in others)]
    except BaseException:
        call_off()
        for thread in threads:
            thread.shutdown()
        raise
    idle += threads
    return results
