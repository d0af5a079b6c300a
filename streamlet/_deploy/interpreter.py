"""The interpreter's settings for a process that runs a job."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

SWITCH_INTERVAL_S = 0.001
"""An I/O thread needs the interpreter many times for one reply; at 5 ms a busy step starves it."""
YOUNG_OBJECTS = 100_000
"""Records die by reference count, so frequent collections would only walk batches that live,
and before that the modules that are being imported."""


@contextmanager
def tuned_interpreter() -> Iterator[None]:
    interval_s, thresholds = sys.getswitchinterval(), gc.get_threshold()
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    gc.set_threshold(YOUNG_OBJECTS, *thresholds[1:])
    try:
        yield
    finally:
        sys.setswitchinterval(interval_s)
        gc.set_threshold(*thresholds)
