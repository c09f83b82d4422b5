"""Reads all sources: from the cache, on the workers, or in this process."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from ..process_tuning import release_freed_memory
from ..workers.pool import Workers, each_result, packed
from .cache import Cache
from .read_job import Outcome, ReadJob, read_source

SECONDS_PER_WORKER = 0.35  # starting one can take this long
_SECONDS_PER_TASK = 0.1


def read_all(jobs: Sequence[ReadJob], workers: Workers, cache: Cache | None) -> Iterator[tuple[int, Outcome]]:
    """Each job's position and outcome, in any order."""
    seconds = {}
    for index, job in enumerate(jobs):
        if cache and (kept := cache.find(job)):
            yield index, kept
        else:
            seconds[index] = job.seconds
    read = cache.read if cache else read_source
    workers.scale(math.ceil(sum(seconds.values()) / SECONDS_PER_WORKER))
    if not (workers.processes or workers.is_remote):
        yield from ((index, read(jobs[index], map, workers.cores)) for index in seconds)
        return
    waiting = sorted(seconds, key=lambda index: -seconds[index])
    # A source that outweighs all the others is recorded by this process, while the workers decode its parts.
    while workers.processes and waiting and seconds[waiting[0]] > 2 * sum(seconds[i] for i in waiting[1:]):
        index = waiting.pop(0)
        yield index, read(jobs[index], workers.map_parts, workers.cores)
        release_freed_memory()  # the workers do most of what follows
    packs = packed(((index, seconds[index]) for index in waiting), _SECONDS_PER_TASK)
    tasks = [[jobs[index] for index in pack] for pack in packs]
    for pack, outcomes in zip(packs, workers.map(partial(each_result, read), tasks), strict=True):
        yield from zip(pack, outcomes, strict=True)
