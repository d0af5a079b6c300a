"""Kafka's rule for the name of a topic."""

import functools
import re

_TOPIC_NAME = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")


@functools.lru_cache(maxsize=1024)
def is_topic_name(name: str) -> bool:
    return bool(_TOPIC_NAME.fullmatch(name))
