"""Runs a stage's tasks on one executor, and gives their results in order."""

import pickle
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack
from functools import cached_property, lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, Generic, TypeVar

from tracemerge.timeline.errors import TracemergeError
from tracemerge.timeline.threads import in_order

from .executors import process_pool

Task = TypeVar("Task")
Result = TypeVar("Result")
Value = TypeVar("Value")

_MOST_THREADS = 2  # each task takes its own memory, and they share the interpreter's lock
_MOST_PARTS_AHEAD = 12  # a reader records the parts itself, and cannot keep more workers busy
_SMALL_ITEMS_PER_TASK = 8


class Workers:
    """A context around the caller's executor, or around processes of our own.

    A small merge never calls `scale`, and so starts no process: its tasks run on threads.

    A task may run twice, or go on after its worker was given up on. So it writes only to files of its own,
    and deletes none that it was given.
    """

    def __init__(self, cores: int, executor: Executor | None, scratch: Path) -> None:
        self.cores, self.scratch = cores, scratch
        self.is_remote = executor is not None
        """The executor is the caller's."""
        self.processes = 0
        """How many of our own are running."""
        self._executor, self._own = executor, ExitStack()
        self._unfinished: set[Future[Any]] = set()
        self._shared: dict[int, Shared[Any]] = {}

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._own.close()
        if self.is_remote:
            # Tasks that cannot be cancelled are writing to the temporary folder, which is about to go.
            wait([future for future in self._unfinished if not future.cancel()], timeout=30)
        if isinstance(error, BrokenExecutor):
            raise TracemergeError(
                "a worker process was killed, perhaps for lack of memory; try --jobs 1"
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in a worker runs its tasks right there."""
        return Workers, (1, None, self.scratch)

    def scale(self, processes: int) -> None:
        """Starts so many processes, at most one for each core, unless over half as many are running."""
        processes = min(processes, self.cores)
        if not self.is_remote and processes >= 2 * max(1, self.processes):
            self._own.close()
            self._executor, self.processes = self._own.enter_context(process_pool(processes)), processes

    def stop(self) -> None:
        """Ends our own processes, for the sake of their memory. Further tasks run on threads."""
        if self.processes:
            self._own.close()
            self._executor, self.processes = None, 0

    def share(self, value: Value) -> "Shared[Value]":
        """For a large value that many tasks need. It must not change from now on."""
        return self._shared.setdefault(id(value), Shared(value, self.scratch))

    def map(self, work: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
        """Like the built-in `map`. All the results may wait at once, so they must be small."""
        if self._executor is None or (len(tasks) == 1 and not self.is_remote):
            yield from in_order(work, tasks, min(self.cores, len(tasks), _MOST_THREADS), ahead=len(tasks))
            return
        try:
            yield from self._results(work, tasks, ahead=len(tasks))
        except (TracemergeError, MemoryError, OSError, BrokenExecutor):
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            raise TracemergeError(f"a worker failed: {cause}") from error

    def map_small(self, work: Callable[[Task], Result], items: Iterable[Task]) -> Iterator[Result]:
        """Like `map`, for items that take milliseconds. They go to the workers only if there are many."""
        packs = packed(((item, 1) for item in items), _SMALL_ITEMS_PER_TASK)
        spread = self.map if self.processes and len(packs) > 2 else map
        return chain.from_iterable(spread(partial(each_result, work), packs))

    def map_parts(self, work: Callable[[Task], Result], parts: Iterable[Task]) -> Iterator[Result]:
        """Like `map`, for the parts of a file that is being read: only a few are in memory at once."""
        if not self.processes:
            return map(work, parts)
        return self._results(work, parts, ahead=min(2 * self.processes, _MOST_PARTS_AHEAD))

    def _results(self, work: Callable[[Task], Result], tasks: Iterable[Task], ahead: int) -> Iterator[Result]:
        assert self._executor
        futures: deque[Future[Result]] = deque()
        for task in tasks:
            futures.append(self._executor.submit(work, task))
            self._unfinished.add(futures[-1])
            if len(futures) > ahead:
                yield self._result(futures.popleft())
        while futures:
            yield self._result(futures.popleft())

    def _result(self, future: Future[Result]) -> Result:
        result = future.result()
        self._unfinished.remove(future)
        return result


class Shared(Generic[Value]):
    """A value that each worker loads once. It pickles as the name of a file in the merge's private folder."""

    def __init__(self, value: Value, scratch: Path) -> None:
        self._value, self._scratch = value, scratch

    def get(self) -> Value:
        return self._value

    @cached_property
    def path(self) -> Path:
        with tempfile.NamedTemporaryFile(dir=self._scratch, suffix=".shared", delete=False) as file:
            pickle.dump(self._value, file, pickle.HIGHEST_PROTOCOL)
        return Path(file.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _SharedCopy, (self.path,)


class SharedList(list[Value]):
    """For a list that is part of several shared values. A worker loads it once for all of them."""

    def __init__(self, items: Iterable[Value], scratch: Path) -> None:
        super().__init__(items)
        self._shared = Shared(list(self), scratch)

    def __reduce__(self) -> tuple[Any, ...]:
        return _loaded, (self._shared.path,)


class _SharedCopy:
    """Loads only when asked, since a scheduler that just passes tasks on may not see the folder."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def get(self) -> Any:
        return _loaded(self._path)


@lru_cache(maxsize=8)
def _loaded(path: Path) -> Any:
    return pickle.loads(path.read_bytes())


def each_result(work: Callable[[Task], Result], pack: Iterable[Task]) -> list[Result]:
    return list(map(work, pack))


def packed(weighed: Iterable[tuple[Value, float]], enough: float) -> list[list[Value]]:
    """Packs small items into tasks, since a task costs a millisecond by itself.

    Each pack has as many consecutive items as stay within the weight. A heavier item is alone.
    """
    packs: list[list[Value]] = []
    weight = 0.0
    for item, own in weighed:
        if not packs or weight + own > enough:
            packs.append([])
            weight = 0
        packs[-1].append(item)
        weight += own
    return packs
