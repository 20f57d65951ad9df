"""Run jobs on whichever backend `joblib.parallel_config` names."""

from collections.abc import Iterable
from typing import Any

from joblib import Parallel, effective_n_jobs
from joblib.parallel import LokyBackend, MultiprocessingBackend, ThreadingBackend, get_active_backend

from saddlemix.system.memory import memory_limit
from saddlemix.system.progress import progress


def run_jobs(jobs: Iterable[Any], n_jobs: int | None, description: str, total: int) -> list[Any]:
    """The results of `joblib.delayed` calls, in order, behind a progress bar."""
    # The multiprocessing backend gives its results only all at once.
    form = "generator" if get_active_backend()[0].supports_return_generator else "list"
    return list(progress(Parallel(n_jobs, return_as=form)(jobs), description, total))


def local_workers(n_jobs: int | None) -> int:
    """How many jobs would share this machine's memory. A cluster's workers have their own."""
    local = isinstance(get_active_backend()[0], LokyBackend | MultiprocessingBackend | ThreadingBackend)
    return int(effective_n_jobs(Parallel(n_jobs).n_jobs)) if local else 1


def within_memory(n_jobs: int | None, each: float) -> int | None:
    """`n_jobs`, but a request for all cores gets only as many as have room for a job of `each` bytes."""
    if Parallel(n_jobs).n_jobs > 0:
        return n_jobs
    room = max(int(memory_limit() // each), 1)
    return room if local_workers(n_jobs) > room else n_jobs
