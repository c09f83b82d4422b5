"""Decides which process reads which source."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ..workers.packing import packed
from ..workers.pool import SECONDS_PER_WORKER, Workers
from .cache import Cache
from .read_job import Outcome, ReadJob, read_source

_SECONDS_PER_TASK = 0.1


def read_all(jobs: Sequence[ReadJob], workers: Workers, cache: Cache | None) -> Iterator[tuple[int, Outcome]]:
    """Each job's position and outcome, in any order."""
    seconds = {}
    for index, job in enumerate(jobs):
        if cache and (kept := cache.find(job)):
            yield index, kept
        else:
            seconds[index] = job.seconds
    read, waiting = cache.read if cache else read_source, sorted(seconds, key=lambda index: -seconds[index])
    # A source that outweighs all the others is read here, with parts of it decoded by the workers.
    while (
        waiting
        and not workers.is_remote
        and seconds[waiting[0]] > 2 * sum(map(seconds.__getitem__, waiting[1:]))
    ):
        index = waiting.pop(0)
        with workers.helping(seconds[index]) as ordered_map:
            outcome = read(jobs[index], ordered_map, workers.cores)
        yield index, outcome
    workers.expect(min(sum(map(seconds.__getitem__, waiting)), len(waiting) * SECONDS_PER_WORKER))
    if not workers.are_started:
        yield from ((index, read(jobs[index], map, workers.cores)) for index in sorted(waiting))
        return
    packs = packed(((index, seconds[index]) for index in waiting), _SECONDS_PER_TASK)
    tasks = [[jobs[index] for index in pack] for pack in packs]
    for position, outcomes in workers.as_done(partial(_read_each, read), tasks):
        yield from zip(packs[position], outcomes, strict=True)


def _read_each(read: Callable[[ReadJob], Outcome], jobs: Sequence[ReadJob]) -> list[Outcome]:
    return list(map(read, jobs))
