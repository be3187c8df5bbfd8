import threading
import time

import pytest
from threadpoolctl import threadpool_info

from napari_flock.errors import Cancelled
from napari_flock.execution import Job, core_count, one_blas_thread


def test_results_come_in_order_and_progress_stays_in_its_part():
    shares = []
    job = Job(lambda share, step: shares.append(share)).part(0.5, 1).part(0, 0.5)
    assert list(job.map(lambda item: time.sleep(0.01 * (item % 2)) or item, range(5), "Work")) == list(range(5))
    assert shares == pytest.approx([0.5, 0.55, 0.6, 0.65, 0.7, 0.75])


def test_cancel_does_not_wait_for_running_tasks_or_start_the_rest():
    cancel, release, started = threading.Event(), threading.Event(), []

    def task(item):
        started.append(item)
        cancel.set()
        release.wait(10)

    with pytest.raises(Cancelled):
        list(Job(cancel=cancel).map(task, range(1000), "Work"))
    release.set()
    assert len(started) <= core_count()


def test_blas_is_held_to_one_thread_until_the_last_thread_leaves():
    def threads():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    before = threads()
    other = threading.Thread(target=one_blas_thread.__enter__)
    other.start()
    other.join()
    with one_blas_thread:
        pass
    inside = threads()
    one_blas_thread.__exit__()
    assert inside <= {1}
    assert threads() == before


def test_a_tasks_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(Job().map(lambda item: 1 / item, [1, 0], "Work"))
