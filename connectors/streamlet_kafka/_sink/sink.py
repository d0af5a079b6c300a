"""`KafkaSink`: its arguments, and the choice of writer."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from typing_extensions import TypeVar

from streamlet import Bytes, Format, InvalidJob, Json, Text, TransientError
from streamlet.connector import Recovery, Sink, SinkContext, Writer, check_format, check_function
from streamlet_kafka._client import ClusterConfig, in_sandbox, log
from streamlet_kafka._sink.exactly_once import TransactionalWriter
from streamlet_kafka._sink.messages import Encoder, HeadersLike, checked_topic
from streamlet_kafka._sink.recovery import recover
from streamlet_kafka._sink.rejections import NO_TOPIC
from streamlet_kafka._sink.sender import Sender
from streamlet_kafka._sink.transactions import TOPIC_WAIT_S, Transactions
from streamlet_kafka._sink.writer import KafkaWriter

T = TypeVar("T", contravariant=True, default=Any)

_JSON = Json()

_NO_ACKS = "the broker would confirm nothing, so records could be lost"
_REFUSED_SETTINGS = {
    "delivery.report.only.error": "the sink needs a report on every record",
    "on_delivery": "the sink reads the reports, and passes failures to on_failure",
    "transactional.id": 'pass guarantee="exactly-once", and the sink names its transactions',
    "default.topic.config": "put its settings in config itself",
}


class KafkaSink(Sink[T]):
    """Writes each record to `topic`, which is a name or a function of the record.

    `key`, `value` and `headers` are functions of the record. A key is bytes, UTF-8 text, or else
    JSON; a value of `None` is a tombstone. `config` goes to librdkafka.

    With `guarantee="exactly-once"`, a `read_committed` consumer sees each record once. The sink
    then keeps a consumer-group offset on `marker_topic`, which defaults to `topic` if that is a
    name. It writes no records there.
    """

    def __init__(
        self,
        topic: str | Callable[[T], str],
        *,
        format: Format[Any] = _JSON,
        key: Callable[[T], object] | None = None,
        value: Callable[[T], object] | None = None,
        headers: Callable[[T], HeadersLike | None] | None = None,
        guarantee: Literal["at-least-once", "exactly-once"] = "at-least-once",
        marker_topic: str | None = None,
        bootstrap_servers: str | Sequence[str] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        check_format(format)
        for name, function in {"key": key, "value": value, "headers": headers}.items():
            check_function(function, f"KafkaSink's {name}", "record", optional=True)
        if callable(topic):
            check_function(topic, "KafkaSink's topic", "record")
        if guarantee not in ("at-least-once", "exactly-once"):
            raise InvalidJob(
                f'KafkaSink\'s guarantee is "at-least-once" or "exactly-once", not {guarantee!r}'
            )
        self.transactional = guarantee == "exactly-once"
        self._topic = topic if callable(topic) else _topic_argument(topic)
        self._marker_topic = _marker_topic(marker_topic, topic) if self.transactional else None
        self._encoder = Encoder(topic, format, key, value, headers)
        # Other formats may compress, or leave fields out, so a payload says little of its record.
        self._limits_bytes = value is None and type(format) in (Json, Text, Bytes)
        # A restart makes new worker processes, which cannot know that the login has worked. The
        # runtime knows: a `TransientError` ends a job that never ran, and restarts any other.
        self._cluster = ClusterConfig(
            "KafkaSink", bootstrap_servers, config, first_refusal=TransientError
        )
        _check_config(self._cluster.config)

    def open(self, context: SinkContext) -> Writer[T]:
        if self._marker_topic is None or in_sandbox():
            return self._open_at_least_once(context)
        transactions = Transactions(self._cluster, context, context.worker)
        with contextlib.ExitStack() as on_error:
            on_error.callback(transactions.close)
            if isinstance(self._topic, str):
                _await_topic(transactions.sender, self._topic)
            _await_topic(transactions.sender, self._marker_topic)
            writer = TransactionalWriter(self._encoder, transactions, context, self._marker_topic)
            on_error.pop_all()
        return writer

    def recover(self, recovery: Recovery) -> None:
        if not in_sandbox():
            recover(self._cluster, recovery)

    def _open_at_least_once(self, context: SinkContext) -> Writer[T]:
        if self.transactional and context.worker == 0:
            log.warning(
                'sink "%s": the sandbox does not enforce transactions, so it writes at least once',
                context.step,
            )
        sender = Sender(self._cluster)
        with contextlib.ExitStack() as on_error:
            on_error.callback(sender.close)
            topic = self._topic if isinstance(self._topic, str) else None
            sender.connection.reach(topic)
            # Twice, since librdkafka asks for its producer id at a Metadata reply or after 500 ms,
            # and the first reply can come before it has a broker to ask.
            if topic:
                _await_topic(sender, topic)
            else:
                sender.connection.reach()
            on_error.pop_all()
        return KafkaWriter(self._encoder, sender, context)


def _await_topic(sender: Sender, topic: str) -> None:
    """A broker that creates topics on demand denies knowing one the first time it is asked."""
    connection = sender.connection
    error = connection.reach(topic).topics[topic].error
    deadline = time.monotonic() + TOPIC_WAIT_S
    while error and error.code() in NO_TOPIC:
        if time.monotonic() > deadline:
            # A `TransientError` ends a job that never ran, and otherwise a restart checks again.
            raise TransientError(
                f'Kafka at {connection.servers} has no topic "{topic}": '
                "create it, or correct the name"
            )
        time.sleep(0.1)
        error = connection.reach(topic).topics[topic].error


def _topic_argument(name: object) -> str:
    try:
        return checked_topic(name)
    except ValueError as error:
        raise InvalidJob(f"KafkaSink: {error}") from None


def _marker_topic(given: str | None, topic: object) -> str:
    if given is None and callable(topic):
        raise InvalidJob(
            "an exactly-once KafkaSink whose topic is a function needs marker_topic=: "
            "name any topic that will outlive the job; no records are written to it"
        )
    return _topic_argument(topic if given is None else given)


def _check_config(config: Mapping[str, Any]) -> None:
    for name, value in config.items():
        setting, text = name.removeprefix("topic."), str(value).strip().lower()
        reason = None if text in ("false", "none") else _REFUSED_SETTINGS.get(setting)
        if setting in ("acks", "request.required.acks") and text in ("0", "false"):
            reason = _NO_ACKS
        if reason:
            raise InvalidJob(f'remove "{name}" from KafkaSink\'s config: {reason}')
