"""Threads for decoding, hashing and compressing, which all run outside the interpreter's lock."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread may hold a decoded scene, so memory caps their number. The spare one runs while another waits.
THREADS = min(8, (os.cpu_count() or 1) + 1)


def map_in_threads(function: Callable[[Item], Result], items: Sequence[Item], title: str | None) -> list[Result]:
    """`function` of each item, in order. With a title, a progress bar appears if that takes a while."""
    if not items:  # A bar, even a hidden one, loads multiprocessing.
        return []
    pool = ThreadPoolExecutor(THREADS)
    try:
        results = pool.map(function, items)
        return list(tqdm(results, title, len(items), leave=False, delay=2, disable=None if title else True))
    finally:
        pool.shutdown(cancel_futures=True)
