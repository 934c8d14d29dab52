"""Independent jobs, run here or on a Dask cluster."""

import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, TypeVar

from spikeport.support.errors import BackendError, require_extra

Answer = TypeVar("Answer")
_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60
_JOBS_A_WORKER = 4  # in flight, so that a large data set is never all in the scheduler's memory


def run_jobs(
    work: Callable[[Any, Any], Answer], shared: Any, jobs: Iterable[Any], cluster: Any
) -> list[Answer]:
    """work(shared, job) for each job, in order. `cluster` is None, or Dask's client, cluster
    or scheduler's address.

    Dask runs a job again if its worker dies, so jobs must depend on nothing but their arguments.
    """
    if cluster is None:
        return [work(shared, job) for job in jobs]
    require_extra("cluster", "distributed")
    import dask
    from distributed import Client, KilledWorker

    if not isinstance(cluster, Client | str) and not hasattr(cluster, "scheduler_address"):
        raise BackendError(
            f"cluster takes a Dask client, a Dask cluster or an address, not {cluster!r}."
        )
    with ExitStack() as stack:
        try:
            if not isinstance(cluster, Client):
                quiet = logging.getLogger("distributed")
                stack.callback(quiet.setLevel, quiet.level)
                quiet.setLevel(logging.ERROR)
                cluster = stack.enter_context(
                    Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
                )
            cluster.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except (OSError, ValueError) as error:
            raise BackendError(
                f"No Dask cluster with a worker answers at {cluster}: {error}"
            ) from error
        # As a task's result, it is sent once and is made again if the worker that held it dies.
        held = cluster.compute(dask.delayed(shared, traverse=False))
        window = _JOBS_A_WORKER * max(sum(cluster.nthreads().values()), 1)
        running: list[Any] = []
        answers: list[Answer] = []
        try:
            for job in jobs:
                running.append(cluster.submit(work, held, job, pure=False))
                if len(running) > window:
                    answers.append(running.pop(0).result())
            return answers + [each.result() for each in running]
        except KilledWorker as error:
            raise BackendError(f"A job killed every worker that ran it: {error}") from error
        finally:
            cluster.cancel([held, *running])
