"""Progress, cancellation, and running tasks on threads or on a dask cluster."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from napari_flock.errors import Cancelled, InputError

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[float, str], None]
"""Called with the share of the work done, from 0 to 1, and a few words on the current step."""

_POLL_SECONDS = 0.05  # Cancel then feels immediate.


@dataclass(frozen=True)
class Job:
    """How one piece of long work reports, is stopped and is spread.

    Public functions take ``progress``, ``cancel`` and ``scheduler``, and pass a ``Job`` down.

    Attributes
    ----------
    progress : callable, optional
        Receives the share done and the name of the step.
    cancel : threading.Event, optional
        Once set, the work raises `Cancelled` at its next step.
    scheduler : str or distributed.Client, optional
        A dask scheduler's address, a client, or ``"threads"`` to stay on this machine. By default an
        active client is used, and threads if there is none.
    """

    progress: Progress | None = None
    cancel: threading.Event | None = None
    scheduler: Any = None
    span: tuple[float, float] = (0.0, 1.0)

    def check(self) -> None:
        """Raise `Cancelled` if the work should stop."""
        if self.cancel is not None and self.cancel.is_set():
            raise Cancelled

    def report(self, share: float, step: str) -> None:
        """Stop if asked to; otherwise say that ``share`` of this job is done."""
        self.check()
        if self.progress is not None:
            self.progress(self._overall(share), step)

    def part(self, start: float, end: float) -> "Job":
        """Return the job for a step that takes this job's progress from ``start`` to ``end``."""
        return replace(self, span=(self._overall(start), self._overall(end)))

    def keywords(self) -> dict[str, Any]:
        """Return the ``progress``, ``cancel`` and ``scheduler`` with which a public function does this job."""
        return {"progress": self.report, "cancel": self.cancel, "scheduler": self.scheduler}

    def map(self, function: Callable[[Item], Result], items: Sequence[Item], step: str) -> Iterator[Result]:
        """Yield ``function(item)`` for each item, in order, from every core or from the cluster.

        Only a few results are held at a time. For a cluster, the function and items must pickle.
        """
        self.report(0.0, step)
        if len(items) == 1 and self.cancel is None and (self.scheduler or _active_client() or "threads") == "threads":
            yield function(items[0])  # Starting a thread would take longer than a small block does.
            self.report(1.0, step)
            return
        with _executor(self.scheduler) as (executor, workers):
            pending: deque[Future[Result]] = deque()
            submitted = 0
            try:
                for done in range(1, len(items) + 1):
                    while submitted < len(items) and len(pending) < 4 * workers:
                        pending.append(executor.submit(function, items[submitted]))
                        submitted += 1
                    while not wait([pending[0]], _POLL_SECONDS).done:
                        self.check()
                    yield pending.popleft().result()
                    self.report(done / len(items), step)
            finally:
                for future in pending:
                    future.cancel()

    def _overall(self, share: float) -> float:
        return self.span[0] + share * (self.span[1] - self.span[0])


class OnDemand(Sequence[Item]):
    """A sequence whose items are made when they are asked for, so that a long one costs nothing to hold."""

    def __init__(self, make: Callable[[int], Item], length: int) -> None:
        self._make, self._length = make, length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        return self._make(range(self._length)[index])


def core_count() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """Yield the dask client that ``scheduler`` stands for (see `Job`), or ``"threads"``."""
    if scheduler is None:
        yield _active_client() or "threads"
    elif scheduler == "threads" or not isinstance(scheduler, str):
        yield scheduler
    else:
        try:
            from distributed import Client

            client = Client(scheduler, set_as_default=False, timeout=10)
        except ImportError as error:
            raise InputError("A cluster needs dask.distributed: install napari-flock[cluster].") from error
        except (OSError, ValueError) as error:
            raise InputError(f"No dask scheduler answers at {scheduler}: {error}") from error
        with client:
            yield client


def _active_client() -> Any:
    # Nobody has a client without having imported distributed, so it is never imported to check.
    distributed = sys.modules.get("distributed")
    if distributed is None:
        return None
    try:
        distributed.get_worker()
    except ValueError:
        try:
            return distributed.default_client()
        except ValueError:
            return None
    return None  # A task that waited on its own cluster could deadlock it.


@contextmanager
def _executor(scheduler: Any) -> Iterator[tuple[Executor, int]]:
    with connected(scheduler) as client:
        if client == "threads":
            _keep_freed_memory()
            executor, workers = ThreadPoolExecutor(core_count(), "napari-flock"), core_count()
        else:
            executor, workers = client.get_executor(pure=False), max(1, sum(client.nthreads().values()))
        try:
            yield executor, workers
        finally:
            executor.shutdown(wait=False)


@cache
def _keep_freed_memory() -> None:
    """Spare each block the page faults of fresh memory.

    glibc gives freed arrays back to the system, but only those larger than any, up to 32 MB, that it has seen freed.
    """
    bytes(31 << 20)


@contextmanager
def meanwhile(work: Callable[[], object] | None) -> Iterator[None]:
    """Get something ready on another thread, for whoever needs it later. They meet any error of it themselves."""
    with ThreadPoolExecutor(1, "napari-flock") as executor:
        if work is not None:
            executor.submit(work)
        yield


class _OneBlasThread:
    """Holds BLAS to one thread while any thread is inside; small matrices are slower on several."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                # threadpoolctl heeds only the thread that set a limit, and the last to leave may be another.
                self._keeper, self._limit = ThreadPoolExecutor(1), ExitStack()
                blas = _blas("scipy.linalg" in sys.modules)
                self._keeper.submit(lambda: self._limit.enter_context(blas.limit(limits=1))).result()
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                with self._keeper:
                    self._keeper.submit(self._limit.close).result()


@cache
def _blas(with_scipy: bool) -> ThreadpoolController:
    """Find the loaded BLAS libraries, which is slow; SciPy brings one of its own when it is imported."""
    return ThreadpoolController().select(user_api="blas")


one_blas_thread = _OneBlasThread()
