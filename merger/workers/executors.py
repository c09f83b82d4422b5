"""The executors that we make ourselves: loky's processes on this machine, or a Dask cluster."""

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from tracemerge.timeline.errors import TracemergeError, UsageError

from .. import process_tuning

_SAFE_PATH = {"PYTHONSAFEPATH": "1"}
_WATCH_SECONDS = 0.1
_starting = threading.Lock()


@contextmanager
def process_pool(count: int) -> Iterator[Executor]:
    """Its processes start at once, and are killed at the end."""
    import multiprocessing

    with ExitStack() as stack:
        with _current_folder_hidden(), _signals_held():
            # Forked workers need import nothing again, which saves each half a second.
            is_forked = _has_one_thread()
            # Under `python -E`, the processes that track resources would ignore PYTHONSAFEPATH.
            is_unsafe = sys.flags.ignore_environment and not (sys.flags.safe_path or is_forked)
            # A member of a `multiprocessing.Pool` may have no children.
            if is_unsafe or multiprocessing.current_process().daemon:
                pool = ThreadPoolExecutor(count)
                stack.callback(pool.shutdown, cancel_futures=True)
            else:
                pool = _loky_pool(count, multiprocessing.get_context("fork") if is_forked else None)
                stack.callback(pool.shutdown, kill_workers=True)
        yield pool


def _loky_pool(count: int, context: Any) -> Any:
    # Unlike the standard pool, this needs no `__main__` guard, and can be stopped in the middle of a result.
    from loky import ProcessPoolExecutor

    environment = process_tuning.environment() | _SAFE_PATH
    pool = ProcessPoolExecutor(
        count, context=context, initializer=_serve, initargs=(os.getpid(),), env=environment
    )
    if os.name == "posix" and context is None:
        from multiprocessing import resource_tracker

        # The first task would start this process too, and starting it lets Ctrl-C through again.
        resource_tracker.ensure_running()
    with _signals_held():
        pool.submit(int)  # the first task starts them all
    return pool


def _has_one_thread() -> bool:
    """Only then is a fork safe. The kernel also knows the threads of libraries, such as a GPU's driver."""
    return sys.platform == "linux" and len(list(Path("/proc/self/task").glob("*"))) == 1


@contextmanager
def _current_folder_hidden() -> Iterator[None]:
    """A Python that starts meanwhile imports nothing from the current folder, which may hold received files.

    Workers copy our `sys.path`, in which "" stands for that folder. Their trackers take only the environment.
    """
    with _starting, process_tuning.environment_with(_SAFE_PATH):
        path, sys.path = sys.path, list(filter(None, sys.path))
        try:
            yield
        finally:
            sys.path = path


@contextmanager
def _signals_held() -> Iterator[None]:
    """A process that starts meanwhile inherits this, so Ctrl-C cannot make it print a traceback.

    The alarm is held since it starts the progress bar's thread.
    """
    if os.name != "posix":
        yield
        return
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP, signal.SIGALRM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def _serve(parent: int) -> None:
    """Ctrl-C is the parent's to handle, and a worker does not outlive it."""

    def watch() -> None:
        while os.getppid() == parent:
            used = time.process_time()
            time.sleep(_WATCH_SECONDS)
            # While a worker is idle, its parent does the work and needs the memory.
            if time.process_time() - used < _WATCH_SECONDS / 10:
                process_tuning.release_freed_memory()
        os._exit(1)

    from loky import process_executor

    # Loky would replace a worker that has grown, by a fork from the parent, which has threads by then.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    process_tuning.tune_memory()
    process_tuning.keep_pandas_out()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


PATIENCE_SECONDS = 10


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler needs Dask: pip install 'tracemerge[dask]'") from None
    try:
        client = Client(address, set_as_default=False, timeout=PATIENCE_SECONDS)
    except (OSError, ValueError) as error:
        raise TracemergeError(f"cannot reach the Dask scheduler at {address}: {error}") from None
    with client, ThreadPoolExecutor(1) as thread:
        executor, has_ended, is_deserted = (
            client.get_executor(pure=False),
            threading.Event(),
            threading.Event(),
        )
        thread.submit(_cancel_without_workers, client, executor, has_ended, is_deserted)
        try:
            yield executor
        except TracemergeError:
            if not is_deserted.is_set():
                raise
            raise TracemergeError(
                f"the Dask scheduler at {address} has had no workers for {PATIENCE_SECONDS} s; "
                f"start some with `dask worker {address}`"
            ) from None
        finally:
            has_ended.set()


def _cancel_without_workers(
    client: Any, executor: Executor, has_ended: threading.Event, is_deserted: threading.Event
) -> None:
    """Dask would keep the tasks waiting for ever, whether the workers never came or have all gone."""
    last_seen = time.monotonic()
    while not has_ended.wait(PATIENCE_SECONDS / 10):
        if client.nthreads():
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > PATIENCE_SECONDS:
            is_deserted.set()
            executor.shutdown(wait=False)
