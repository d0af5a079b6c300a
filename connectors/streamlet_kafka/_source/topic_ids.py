"""Reads the id in a topic's description, and frees it.

confluent-kafka 2.16 leaks a reference to each such id, and we ask up to 200 times a second.
"""

import ctypes
import sys
import threading
from typing import Any

OWN_REFERENCES = 2
"""The description holds one, and `getrefcount` another."""

_library_is_mended = threading.Event()
"""Once an id has come with no leak, any further reference is someone's, such as a profiler's."""


def take_id(description: Any) -> str:
    """Call it once for a description, and keep its `topic_id` in no variable before that."""
    extra = sys.getrefcount(description.topic_id) - OWN_REFERENCES
    if extra == 0:
        _library_is_mended.set()
    elif extra == 1 and not _library_is_mended.is_set():
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(description.topic_id))
    topic_id = description.topic_id
    return str(topic_id) if topic_id and topic_id.get_most_significant_bits() else ""
