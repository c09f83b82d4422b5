"""Runs compression beside encoding, without changing the order of the results."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def in_order(function: Callable[[bytes], bytes], chunks: Iterable[bytes], jobs: int) -> Iterator[bytes]:
    """Like `map`, on up to `jobs` threads, and never more than a few chunks ahead."""
    if jobs <= 1:
        yield from map(function, chunks)
        return
    running: deque[Future[bytes]] = deque()
    with ThreadPoolExecutor(jobs, thread_name_prefix="tracemerge-compress") as pool:
        for chunk in chunks:
            running.append(pool.submit(function, chunk))
            if len(running) > 16 + jobs:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
