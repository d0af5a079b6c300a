"""Tells a wrong setup, which should fail at once, from a refusal that may soon pass."""

import time

from streamlet_kinesis._aws.errors import (
    BAD_CREDENTIALS,
    NOT_FOUND,
    KinesisError,
    Refused,
    Unconfirmed,
)

_CONFIRMED_AFTER_S = 60.0


class RefusalHistory:
    """Remembers what has worked for one client, which reports each outcome from any thread.

    AWS refuses sound calls for a moment while keys rotate, or a change of policy spreads. So a
    refusal of something that has worked is believed only once it has lasted for a minute. Each
    shard has its own minute, since a KMS key may be refused for only some shards' records.
    """

    def __init__(self) -> None:
        self.has_worked: set[str] = set()
        self._refused_since_s: dict[tuple[str, str], float] = {}

    def succeeded(self, operation: str, shard: str = "") -> None:
        self.has_worked.add(operation)
        self._refused_since_s.pop((operation, shard), None)

    def judge(self, operation: str, error: KinesisError, shard: str = "") -> KinesisError:
        """The error to report: `error` itself, or one that is worth another try."""
        # Any call proves the credentials and the stream, but a policy allows each by its name.
        is_general = error.code in BAD_CREDENTIALS or error.code == NOT_FOUND
        has_worked = self.has_worked if is_general else operation in self.has_worked
        if not isinstance(error, Refused) or not has_worked:
            return error
        now_s = time.monotonic()
        since_s = self._refused_since_s.setdefault((operation, shard), now_s)
        if now_s - since_s >= _CONFIRMED_AFTER_S:
            return error
        return Unconfirmed(str(error), error.code)
