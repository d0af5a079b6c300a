"""What a checkpoint holds of an exactly-once writer. Later releases must be able to read it."""

from collections.abc import Iterable, Iterator
from itertools import compress

import msgspec

from streamlet.connector import ConnectorError
from streamlet_kafka._sink.messages import MessageBatch, Messages
from streamlet_kafka._sink.transactions import Marker

VERSION = 1


class Entry(msgspec.Struct, array_like=True):
    """One batch of the log."""

    messages: bytes
    """`Messages`, as MessagePack."""
    failed: set[int]
    """The positions of those that went to the handler, and so are no part of the output."""

    @classmethod
    def of(cls, batch: MessageBatch) -> "Entry":
        """The entry shares the batch's `failed`, and so hears of failures that come later."""
        return cls(msgspec.msgpack.encode(batch.messages), batch.failed)


class Epoch(msgspec.Struct):
    """The output between two checkpoints, and how to tell whether it was committed."""

    version: int
    writer: str
    previous: Marker
    marker: Marker
    log: list[Entry]

    @classmethod
    def load(cls, prepared: bytes) -> "Epoch":
        try:
            if msgspec.msgpack.decode(prepared, type=_Versioned).version == VERSION:
                return msgspec.msgpack.decode(prepared, type=cls)
        except msgspec.DecodeError:
            pass
        raise ConnectorError(
            "the checkpoint holds output that this KafkaSink cannot read: "
            "resume with the sink and the release of Streamlet that wrote it"
        )


class _Versioned(msgspec.Struct):
    version: int


def batches(log: Iterable[Entry]) -> Iterator[MessageBatch]:
    """The log's output in its first order, unpacked a batch at a time."""
    for entry in log:
        messages = msgspec.msgpack.decode(entry.messages, type=Messages)
        if entry.failed:
            kept = [position not in entry.failed for position in range(len(messages.values))]
            columns = msgspec.structs.astuple(messages)
            messages = Messages(*(list(compress(column, kept)) for column in columns))
        yield MessageBatch(messages)
