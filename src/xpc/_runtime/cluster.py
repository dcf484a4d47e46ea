"""Joining a Dask cluster, and sending it work."""

import logging
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from xpc._runtime.parallel import in_order
from xpc.errors import InputError, MissingExtraError, XPCError

# A task that fails runs this many more times: a read over a network may work at the next try.
RETRIES = 2

active_cluster: ContextVar["Cluster | None"] = ContextVar("active_cluster", default=None)


class Shipped:
    """A function that travels to a worker as one opaque value, and is unpacked there once.

    Dask would look for tasks inside tuples, and move arrays apart from their owner. They could
    then arrive unaligned, for which the kernels would compile again.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return _unpack, (cloudpickle.dumps(self.function, protocol=5),)


def _unpack(packed: bytes) -> Shipped:
    return Shipped(pickle.loads(packed))


def call(shipped: Shipped, *arguments: Any) -> Any:
    """The body of every task."""
    return shipped.function(*arguments)


def large_graphs_allowed() -> AbstractContextManager[Any]:
    """The model is a part of the graph, as scattered data would be lost with its worker."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)


class Cluster:
    """An ordered map over the workers of a Dask client."""

    def __init__(self, client: Any) -> None:
        self.client = client

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Yield `function(item)` in order. The function goes to each worker once."""
        shared = self._submit(Shipped, Shipped(function))
        futures = (self._submit(_apply, shared, Shipped(lambda item=item: item)) for item in items)
        return in_order(futures, 2 * max(1, sum(self.client.nthreads().values())))

    def _submit(self, *task: Any) -> Any:
        with large_graphs_allowed():
            return self.client.submit(*task, pure=False, retries=RETRIES)


def _apply(shared: Any, item: Shipped) -> Any:
    return call(shared.function, call(item))


@contextmanager
def cluster(
    scheduler: Any = None, *, workers: int | None = None, timeout: float = 10
) -> Iterator[Any]:
    """Within the block, learn the members of ensembles on a Dask cluster. Yields its client.

    Parameters
    ----------
    scheduler : str or distributed.Client, optional
        The address of a scheduler to join, or a client that is already open and stays so.
    workers : int, optional
        Instead, the number of single-threaded worker processes to start on this machine.
    timeout : float
        Seconds to wait for the scheduler, and then for its first worker.
    """
    if (scheduler is None) == (workers is None):
        raise InputError("give either a scheduler to join or a number of workers to start")
    if workers is not None and not (type(workers) is int and 1 <= workers <= 1024):
        raise InputError(f"workers must be a whole number from 1 to 1,024; got {workers!r}")
    try:
        import distributed
    except ImportError as error:
        raise MissingExtraError("dask", "a cluster needs Dask") from error
    is_borrowed = isinstance(scheduler, distributed.Client)
    if is_borrowed:
        client = scheduler
    else:
        client = _start(workers) if scheduler is None else _join(scheduler, timeout)
    token, closes = active_cluster.set(Cluster(client)), not is_borrowed
    try:
        yield client
    except KeyboardInterrupt:
        # Closing would wait for running tasks. Local workers end with this process.
        closes = False
        raise
    except distributed.KilledWorker as error:
        raise XPCError("a task ended every worker that tried it; do they lack memory?") from error
    except distributed.client.FutureCancelledError as error:
        raise XPCError(f"the cluster gave up a task: {error}") from error
    finally:
        active_cluster.reset(token)
        if closes:
            client.close()


def _start(workers: int | None) -> Any:
    import distributed

    # Without an address for it, the scheduler's status page would listen on every interface.
    return distributed.Client(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    )


def _join(address: Any, timeout: float) -> Any:
    import distributed

    try:
        client = distributed.Client(address, timeout=timeout)
    except OSError as error:
        raise XPCError(f"no Dask scheduler answered at {address} within {timeout:g} s") from error
    except (TypeError, ValueError) as error:
        raise InputError(f"{address!r} is not an address such as tcp://host:8786") from error
    try:
        client.wait_for_workers(1, timeout)
    except TimeoutError as error:
        client.close()
        raise XPCError(f"the scheduler at {address} had no worker within {timeout:g} s") from error
    return client
