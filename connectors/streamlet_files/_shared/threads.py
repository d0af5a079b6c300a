"""Makes many slow requests at once."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

THREADS = 16


def for_each(function: Callable[[T], object], items: Sequence[T]) -> None:
    """After an error, the calls that have not begun are given up."""
    if len(items) == 1:
        function(items[0])
        return
    with ThreadPoolExecutor(THREADS) as threads:
        list(threads.map(function, items))
