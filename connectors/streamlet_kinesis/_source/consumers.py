"""The consumer that enhanced fan-out reads through, and who looks after it."""

import logging
import math
import random
import time
from dataclasses import dataclass

from streamlet.connector import ConnectorError
from streamlet_kinesis._aws.errors import IN_USE, NOT_FOUND, KinesisError, Refused, Unavailable
from streamlet_kinesis._aws.names import check_consumer_name, is_consumer_arn
from streamlet_kinesis._aws.stream import KinesisStream
from streamlet_kinesis._aws.ttl_cache import TtlCache

_STATUS_AGE_S = 0.5
_PATIENCE_S = 4.0
_FINDING = "finding the consumer"

log = logging.getLogger("streamlet.kinesis")


@dataclass(frozen=True, slots=True)
class JobManaged:
    """A consumer that the job registers when it is missing, and removes when it ends for good."""

    name: str

    def __post_init__(self) -> None:
        check_consumer_name(self.name)


@dataclass(frozen=True, slots=True)
class SelfManaged:
    """A consumer that you registered. The job never registers or removes it."""

    name_or_arn: str

    def __post_init__(self) -> None:
        if not is_consumer_arn(self.name_or_arn):
            check_consumer_name(self.name_or_arn)


class Registration:
    """The fan-out consumer, shared by the readers of one process.

    A reader calls `active_arn` before each subscription. The coordinator calls `retire` when the
    job has ended for good.
    """

    def __init__(self, stream: KinesisStream, consumer: JobManaged | SelfManaged) -> None:
        self._stream = stream
        self._name = consumer.name if isinstance(consumer, JobManaged) else consumer.name_or_arn
        self._is_ours = isinstance(consumer, JobManaged)
        self._state = TtlCache(self._find)

    def __str__(self) -> str:
        return f'consumer "{self._name}" of {self._stream}'

    def active_arn(self) -> str:
        # Registering takes seconds. Wait here, since the runtime's backoff would add up to ten.
        deadline_s = time.monotonic() + _PATIENCE_S
        while True:
            status, arn = self._state.get(max_age_s=_STATUS_AGE_S)
            if status == "ACTIVE":
                return arn
            if time.monotonic() > deadline_s:
                raise Unavailable(f"{self} is still {status}", IN_USE)
            time.sleep(random.uniform(0, _STATUS_AGE_S))

    def retire(self) -> None:
        if self._is_ours and self._call("DeregisterStreamConsumer", unless=NOT_FOUND) is not None:
            log.info("removed %s", self)

    def _find(self) -> tuple[str, str]:
        """The consumer's status and ARN. Ours is registered if it is missing."""
        found, refusals = self._describe(), self._stream.client.refusals
        if self._is_ours and not found:
            # Whoever loses the race to register finds the winner's consumer.
            if self._call("RegisterStreamConsumer", unless=IN_USE) is not None:
                log.info("registered %s", self)
            found = self._describe()
        status = found.get("ConsumerStatus", "missing")
        if not self._is_ours and status in ("missing", "DELETING"):
            self._stream.summary.get(max_age_s=0)  # Raises if it is the stream that is missing.
            gone = Refused(f"{self} is {status}: register it, or use JobManaged and the job will")
            raise refusals.judge(_FINDING, gone)
        if found.get("StreamARN", self._stream_arn()) != self._stream_arn():
            raise ConnectorError(f"{self} belongs to {found['StreamARN']}: check both ARNs")
        refusals.succeeded(_FINDING)
        return status, found.get("ConsumerARN", "")

    def _describe(self) -> dict[str, str]:
        """Empty if there is no such consumer."""
        reply = self._call("DescribeStreamConsumer", unless=NOT_FOUND)
        if reply is not None and "ConsumerDescription" not in reply:
            raise Unavailable(f"the description of {self} came back empty")
        return reply["ConsumerDescription"] if reply else {}

    def _call(self, operation: str, *, unless: str) -> dict[str, dict[str, str]] | None:
        """The reply, or None if Kinesis answers with the code `unless`."""
        if is_consumer_arn(self._name):
            consumer = {"ConsumerARN": self._name}
        else:
            consumer = {"StreamARN": self._stream_arn(), "ConsumerName": self._name}
        try:
            return self._stream.client.call(operation, **consumer)
        except KinesisError as error:
            if error.code != unless:
                raise
            return None

    def _stream_arn(self) -> str:
        return self._stream.summary.get(max_age_s=math.inf).arn
