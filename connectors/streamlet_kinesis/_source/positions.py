"""Where a shard is read up to. Checkpoints store these, so tags and field names are for ever."""

from typing import Annotated, TypeAlias

import msgspec


class Horizon(msgspec.Struct, frozen=True):
    """What it takes to tell later whether unread records were lost."""

    stream_created_ms: int
    unread_since_s: float
    """No record that the job has yet to read arrived before this time."""
    retention_s: int
    """The stream's retention when this was true. Raising it later brings nothing back."""


class _Position(msgspec.Struct, frozen=True, tag_field="kind"):
    horizon: Horizon


class Earliest(_Position, frozen=True, tag="earliest"):
    pass


class AtTime(_Position, frozen=True, tag="at-time"):
    time_s: float


class After(_Position, frozen=True, tag="after"):
    sequence: Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,129}$")]
    sub: int | None = None
    """The last record that was read of an aggregate which holds more."""


class Finished(_Position, frozen=True, tag="finished"):
    pass


Unfinished: TypeAlias = Earliest | AtTime | After
Position: TypeAlias = Earliest | AtTime | After | Finished


def starting_point(position: Unfinished, type_key: str, sequence_key: str) -> dict[str, object]:
    """The position as parameters, whose names differ between polling and fan-out."""
    match position:
        case Earliest():
            return {type_key: "TRIM_HORIZON"}
        case AtTime():
            return {type_key: "AT_TIMESTAMP", "Timestamp": position.time_s}
        case After():
            kind = "AFTER_SEQUENCE_NUMBER" if position.sub is None else "AT_SEQUENCE_NUMBER"
            return {type_key: kind, sequence_key: position.sequence}
