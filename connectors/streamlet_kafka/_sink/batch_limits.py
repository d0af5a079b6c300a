"""A broker may refuse a whole batch for one message's fault. Smaller batches find that message."""

from collections.abc import Iterable, Mapping
from typing import Any

from confluent_kafka import KafkaError

from streamlet_kafka._client import log
from streamlet_kafka._sink.rejections import TOO_LARGE, Rejection

DEFAULT_BYTES = 1_000_000
DEFAULT_MESSAGES = 10_000
ISOLATION_FACTOR = 8


class BatchLimits:
    """What refusals have taught one `Sender`. Each new producer is made with `settings`."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.settings: dict[str, int] = {}
        self._config = config

    @property
    def is_isolating(self) -> bool:
        """Whether batches are kept short for now, to find a record that the broker did not name."""
        return "batch.num.messages" in self.settings

    def shared_a_large_batch(self, rejection: Rejection) -> bool:
        """Whether a broker's size error, which fails a whole batch, may be another's fault.

        librdkafka sends a message that is larger than `batch.size` alone.
        """
        too_large = rejection.queued and rejection.error.code() in TOO_LARGE
        return too_large and rejection.size_bytes <= self._batch_bytes()

    def shrink(self, rejections: Iterable[Rejection]) -> bool:
        """If any of these shared a batch that was too large, the next producer's are smaller."""
        shared_bytes = sum(r.size_bytes for r in rejections if self.shared_a_large_batch(r))
        if shared_bytes:
            self.settings["batch.size"] = size_bytes = min(self._batch_bytes(), shared_bytes) // 4
            log.info("Kafka refused a batch as too large: batch.size is now %d", size_bytes)
        return shared_bytes > 0

    def shared_an_invalid_batch(self, rejection: Rejection) -> bool:
        """Whether INVALID_RECORD may be another's fault.

        It is reported for a whole batch on Redpanda, and on Kafka if just one record is invalid.
        """
        invalid = rejection.error.code() == KafkaError.INVALID_RECORD
        return invalid and not rejection.singled_out and self._batch_messages() > 1

    def isolate(self, rejections: Iterable[Rejection]) -> None:
        """If any of these shared an invalid batch, the next producer's batches are shorter."""
        if suspects := sum(map(self.shared_an_invalid_batch, rejections)):
            longest = min(suspects, self._batch_messages())
            self.settings["batch.num.messages"] = max(1, longest // ISOLATION_FACTOR)

    def stop_isolating(self) -> None:
        """The next producer's batches are of the usual length."""
        self.settings.pop("batch.num.messages", None)

    def _batch_bytes(self) -> int:
        return self._limit("batch.size", DEFAULT_BYTES)

    def _batch_messages(self) -> int:
        return self._limit("batch.num.messages", DEFAULT_MESSAGES)

    def _limit(self, name: str, default: int) -> int:
        return int(self.settings.get(name, self._config.get(name, default)))
