"""Side-by-side timing on one thread."""

from time import process_time

from threadpoolctl import threadpool_limits


def best_times(*jobs, rounds=5):
    """The least CPU time of each job. They take turns, so that a busy machine slows them alike."""
    times = [[] for _ in jobs]
    with threadpool_limits(1):
        for _ in range(rounds):
            for job, record in zip(jobs, times, strict=True):
                start = process_time()
                job()
                record.append(process_time() - start)
    return [min(record) for record in times]
