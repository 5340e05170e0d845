"""Threads that stop when their caller does."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from joblib import effective_n_jobs, parallel_config
from sklearn import config_context, get_config

from .._support.settings import callers, own_settings


def run_in_threads[Job](
    run_job: Callable[[Job, Event], None], jobs: Sequence[Job], n_jobs: int | None
) -> Iterator[Job]:
    """Run each job, and yield it when it is done.

    After an error or Ctrl-C the event is set and the threads are joined: one that is still inside XLA
    when Python exits aborts the process.
    """
    with parallel_config(backend="threading"):  # joblib's default would count processes
        count = min(effective_n_jobs(n_jobs), len(jobs))
    stop, config, settings = Event(), get_config(), callers()

    def run_with_settings(job: Job) -> Job:
        with own_settings(settings), config_context(**config):  # both are thread-local
            run_job(job, stop)
        return job

    if count == 1:
        yield from map(run_with_settings, jobs)
        return
    pool = ThreadPoolExecutor(count)
    try:
        yield from pool.map(run_with_settings, jobs)
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
