"""How a partition, and a place in it, are named in a checkpoint."""

from typing import NamedTuple, Self

import msgspec
from confluent_kafka import Message


class Partition(NamedTuple):
    topic: str
    number: int

    @classmethod
    def of(cls, split_id: str) -> Self:
        topic, _, number = split_id.rpartition("-")
        return cls(topic, int(number))

    @classmethod
    def of_message(cls, message: Message) -> Self:
        """An error that concerns no partition gets one that does not exist."""
        number = message.partition()
        return cls(message.topic() or "", -1 if number is None else number)

    @property
    def split_id(self) -> str:
        return f"{self.topic}-{self.number}"


class Position(msgspec.Struct, frozen=True):
    offset: int | None
    """The next offset to read. None is the oldest that the broker holds when reading begins."""
    topic_id: str = ""
    """Tells a topic from a later one of the same name. Empty where the broker has no such ids."""
    leader_epoch: int | None = None
    """Of the last record read, or later. Tells the log from one that was cut and written again."""
