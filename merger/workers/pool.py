"""Gives each stage the workers that its work is worth."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, as_completed, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from tracemerge.timeline.errors import TracemergeError
from tracemerge.timeline.store.recorder import OrderedMap
from tracemerge.timeline.threads import in_order

from .processes import Processes
from .shared import Original, Shared

Task = TypeVar("Task")
Result = TypeVar("Result")
Value = TypeVar("Value")

# Starting a worker takes about this long, so it must have at least as much to do.
SECONDS_PER_WORKER = 0.35
# A reader records what they decode, and cannot keep more of them busy.
_MOST_HELPERS = 6
_MOST_THREADED_TASKS = 2  # each takes its own memory, and they share the interpreter's lock


class Workers:
    """A context. Until work is announced that pays for other processes, tasks run on threads of this one.

    A task may run twice, or go on after its worker was given up on. So it writes only to files of its own,
    and deletes none that it was given.
    """

    def __init__(self, cores: int, executor: Executor | None, scratch: Path) -> None:
        self.cores, self.scratch, self._executor = cores, scratch, executor
        self._takes_part = False
        self._own: Processes | None = None
        self._submitted: set[Future[Any]] = set()
        self._shared: dict[int, Shared[Any]] = {}

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        if self._own:
            self._own.shutdown()
        else:
            # Those that cannot be cancelled are writing to the temporary folder, which is about to go.
            wait([future for future in self._submitted if not future.cancel()], timeout=30)

    @property
    def is_remote(self) -> bool:
        """The caller gave an executor."""
        return self._executor is not self._own

    @property
    def are_started(self) -> bool:
        return self._executor is not None

    def stay_here(self, tasks: int) -> bool:
        """So many tasks would all run in this process."""
        return not self.are_started or (self._takes_part and tasks < 2)

    def threads_for(self, tasks: int) -> int:
        """How many each of so many tasks may use."""
        return self.cores // self._at_once(tasks) if self.stay_here(tasks) else 1

    def _at_once(self, tasks: int) -> int:
        return max(1, min(self.cores, tasks, _MOST_THREADED_TASKS))

    def expect(self, seconds: float) -> None:
        """Says that about so much work is coming."""
        wanted = min(self.cores - self._takes_part, round(seconds / SECONDS_PER_WORKER))
        if not self.is_remote and wanted >= 2 * (self._own.count if self._own else 1):
            self._resize(wanted)

    @contextmanager
    def helping(self, seconds: float) -> Iterator[OrderedMap]:
        """For work that this process must lead. It grows as large as a worker, and is one from then on."""
        helpers = min(self.cores - 1, int(seconds / SECONDS_PER_WORKER), _MOST_HELPERS)
        self._takes_part = True
        if not helpers:
            yield map
            return
        self._resize(helpers)
        with _blaming_dead_workers():
            yield self._helped

    def prefer_threads(self) -> None:
        """For work that seldom needs the interpreter's lock. A thread takes less memory than a helper."""
        if self._own and self._own.count == 1:
            self._resize(0)

    def _resize(self, count: int) -> None:
        if self._own:
            self._own.shutdown()
        self._executor = self._own = Processes(count) if count else None

    def share(self, value: Value) -> Shared[Value]:
        """The value must not change from now on."""
        return self._shared.setdefault(id(value), Original(value, self.scratch))

    def as_done(self, work: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[tuple[int, Result]]:
        """Each result after the position of its task. All may wait at once, so they must be small."""
        if self._executor is None or self.stay_here(len(tasks)):
            yield from enumerate(in_order(work, tasks, self._at_once(len(tasks)), ahead=len(tasks)))
            return
        positions: dict[Future[Result], int] = {}
        for position, task in enumerate(tasks):
            if self._is_own_turn(len(tasks) - position):
                yield position, work(task)
                yield from self._results([future for future in positions if future.done()], positions)
                continue
            with _blaming_workers():
                future = self._executor.submit(work, task)
            positions[future] = position
            self._submitted.add(future)
        yield from self._results(as_completed(positions), positions)

    def _is_own_turn(self, tasks_left: int) -> bool:
        """Each worker has a task waiting behind its current one, or so few are left that it needs none."""
        if not (self._takes_part and self._own):
            return False
        count = self._own.count
        return sum(not future.done() for future in self._submitted) >= count + min(count, tasks_left - 1)

    def _results(
        self, done: Iterable[Future[Result]], positions: dict[Future[Result], int]
    ) -> Iterator[tuple[int, Result]]:
        for future in done:
            self._submitted.remove(future)
            with _blaming_workers():
                result = future.result()
            yield positions.pop(future), result

    def map(self, work: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
        """Like `as_done`, in the order of the tasks."""
        early: dict[int, Result] = {}
        done = self.as_done(work, tasks)
        for position in range(len(tasks)):
            while position not in early:
                early.update([next(done)])
            yield early.pop(position)

    def _helped(self, work: Callable[[Any], Any], parts: Iterable[Any]) -> Iterator[Any]:
        """Parts go to the workers while they have room, and are done here while they have none."""
        assert self._own
        pending, most = deque[Future[Any]](), 2 * self._own.count + 1
        for part in parts:
            if sum(not future.done() for future in pending) < most:
                pending.append(self._own.submit(work, part))
            else:
                pending.append(Future())
                pending[-1].set_result(work(part))
            while pending and (pending[0].done() or len(pending) > 2 * most):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def _blaming_dead_workers() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor:
        raise TracemergeError(
            "a worker process was killed, perhaps for lack of memory; try --jobs 1"
        ) from None


@contextmanager
def _blaming_workers() -> Iterator[None]:
    try:
        with _blaming_dead_workers():
            yield
    except (TracemergeError, MemoryError, OSError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise TracemergeError(f"a worker failed: {cause}") from error
