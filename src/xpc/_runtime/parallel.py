"""An ordered map over threads, with an optional progress bar."""

import _thread
import functools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# A thread takes about a tenth of a millisecond to wake, and a pool a millisecond to start.
_THREADED_NANOSECONDS, _POOLED_NANOSECONDS = 1.5e5, 5e7
_LINGERING_SECONDS = 0.02


def core_count() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def one_blas_thread() -> AbstractContextManager[object]:
    """BLAS threads would spin against ours, and their number would change the rounding."""
    return _blas_controller().limit(limits=1, user_api="blas")


@functools.cache
def _blas_controller() -> Any:
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@dataclass(frozen=True)
class Workers:
    """How many threads to use, whether to show progress, and any cluster that can help."""

    threads: int = 1
    verbose: bool = False
    cluster: Any = None  # an `xpc._runtime.cluster.Cluster`

    def threads_for(self, nanoseconds: float) -> int:
        """The threads worth starting for work of about this length."""
        return self.threads if nanoseconds > _THREADED_NANOSECONDS else 1

    def map(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        label: str,
        nanoseconds: float = float("inf"),
        ahead: int = 0,
    ) -> Iterator[Result]:
        """Yield `function(item)` in the order of `items`, so that sums do not vary.

        Few results wait in memory, unless `ahead` allows more, which suits uneven items.
        """
        threads = min(self.threads_for(nanoseconds), len(items))
        if threads > 1 and nanoseconds < _POOLED_NANOSECONDS:
            return iter(_with_helpers(function, items, threads - 1))
        results: Iterator[Result] = map(function, items)
        if threads > 1:
            results = on_threads(function, items, threads, max(2 * threads, ahead))
        return iter(self.track(results, len(items), label))

    def spread(
        self, function: Callable[[Item], Result], items: Sequence[Item], label: str
    ) -> Iterator[Result]:
        """As `map`, but on the cluster if there is one. `function` must be picklable."""
        if self.cluster is None:
            return self.map(function, items, label, ahead=len(items))
        return iter(self.track(self.cluster.map(function, items), len(items), label))

    def track(self, steps: Iterable[Result], total: int | None, label: str) -> Iterable[Result]:
        """Pass `steps` through, under a progress bar on standard error if `verbose`."""
        if not self.verbose or total == 1:
            return steps
        from rich.console import Console
        from rich.progress import track

        console = Console(stderr=True)
        return track(steps, label, total, console=console, transient=console.is_terminal)

    def quiet(self) -> "Workers":
        """The same threads, for work inside a step that already shows progress."""
        return Workers(self.threads)


SERIAL = Workers()


class _Helpers:
    """Threads that linger after their work, since waking one is quicker than starting one."""

    def __init__(self) -> None:
        self._jobs, self._idle = SimpleQueue[Callable[[], None]](), list[None]()

    def offer(self, job: Callable[[], None]) -> None:
        """Have another thread run the job."""
        try:
            self._idle.pop()
        except IndexError:
            _thread.start_new_thread(self._serve, ())  # `Thread.start` would wait for it to run
        self._jobs.put(job)

    def _serve(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=_LINGERING_SECONDS)()
                self._idle.append(None)
            except Empty:
                with suppress(IndexError):  # unless it has just been claimed
                    return self._idle.pop()


_helpers = _Helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Helpers.__init__(_helpers))


def _with_helpers(
    function: Callable[[Item], Result], items: Sequence[Item], helpers: int
) -> list[Result]:
    """Do short work on this thread, while any helper that starts in time takes a share."""
    tasks, done = enumerate(items), SimpleQueue[tuple[int, Any, Exception | None]]()

    def work() -> None:
        for at, item in tasks:
            try:
                done.put((at, function(item), None))
            except Exception as error:
                done.put((at, None, error))

    for _ in range(helpers):
        _helpers.offer(work)
    work()
    outcomes = sorted((done.get() for _ in items), key=lambda outcome: outcome[0])
    for _, _, error in outcomes:
        if error is not None:
            raise error
    return [result for _, result, _ in outcomes]


def on_threads(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int
) -> Iterator[Result]:
    """Yield `function(item)` in order, with at most `ahead` more items taken."""
    # A pool for each call leaves no thread behind for a fork to lose.
    pool, is_interrupted = ThreadPoolExecutor(threads), False
    try:
        yield from in_order((pool.submit(function, item) for item in items), ahead)
    except (KeyboardInterrupt, GeneratorExit):
        is_interrupted = True
        raise
    finally:
        pool.shutdown(wait=not is_interrupted, cancel_futures=True)


def in_order(futures: Iterable[Any], ahead: int) -> Iterator[Any]:
    """The results of futures that are made on demand."""
    waiting: deque[Any] = deque()
    for future in futures:
        waiting.append(future)
        if len(waiting) > ahead:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()
