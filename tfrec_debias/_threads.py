"""Spreads work on batches or columns over the cores. Arrow, NumPy and TensorFlow release the GIL for it."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

_THREADS = min(os.cpu_count() or 1, 4)  # each holds a batch or a column in memory


def in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Works like `map`, on several threads. Unlike an executor's `map`, it does not read all the items first."""
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(_THREADS) as threads:
        for item in items:
            running.append(threads.submit(function, item))
            if len(running) > _THREADS:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yields the items, and prepares the next one on another thread while the caller works."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
