"""Making a stream's next items while the present one is in use."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def read_ahead(items: Generator[T], depth: int = 2) -> Generator[T]:
    """The same items, made up to `depth` ahead on one other thread."""
    with ThreadPoolExecutor(1, "jaxrot-reader") as reader:
        waiting = deque(reader.submit(next, items, None) for _ in range(depth))
        try:
            while (item := waiting.popleft().result()) is not None:
                waiting.append(reader.submit(next, items, None))
                yield item
        finally:
            reader.submit(items.close)  # GDAL's state belongs to the thread that opened the file.
