"""A fetched message's headers."""

from functools import cache
from operator import methodcaller

from confluent_kafka import Message

from streamlet_kafka._client import log

# For a name that is not UTF-8 the client returns a half-built list with an exception set. A call
# from C always notices that. A plain call that the interpreter has specialised does not.
_checked_headers = methodcaller("headers")


def headers_of(message: Message) -> list[tuple[str, bytes | None]]:
    try:
        return _checked_headers(message) or []
    except (SystemError, UnicodeDecodeError):
        message.set_headers([])  # The client keeps that list, and reading it crashes the process.
        _warn_once(message.topic())
        return []


@cache
def _warn_once(topic: str | None) -> None:
    log.warning(
        'Kafka topic "%s" has a header whose name is not UTF-8: such records come without headers',
        topic,
    )
