"""What the sink and the source share: where the cluster is, and how a client of it is made."""

import contextlib
import logging
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from streamlet import InvalidJob, TransientError
from streamlet.connector import ConnectorError

if TYPE_CHECKING:
    from confluent_kafka.admin._metadata import ClusterMetadata

ClientT = TypeVar("ClientT", Producer, Consumer, AdminClient)

SANDBOX_VARIABLE = "STREAMLET_SANDBOX_KAFKA"
SERVERS_VARIABLE = "KAFKA_BOOTSTRAP_SERVERS"
PROPAGATION = "topic.metadata.propagation.max.ms"
REACH_TIMEOUT_S = 15.0
QUIET_PERIOD_S = 30.0
"""How long after one log line of a kind the others are for debugging only."""

_DEFAULTS = {
    "client.id": "streamlet",
    "reconnect.backoff.ms": 50,  # A new client waits half of this before it asks a broker anything.
}
_SERVER_SETTINGS = ("bootstrap.servers", "metadata.broker.list")
_SECURITY_SETTING = re.compile(r"security|sasl|ssl|https|oauth")
_SECRET_SETTING = re.compile(r"password|passphrase|secret|key\.pem|jaas|oauthbearer\.config")
_HIDDEN_TOKEN_ERROR = "OAuth callback raised exception"
_THREAD_NAME = re.compile(r"^\[thrd:\S*\]: ")
# For debugging only: warnings of settings meant for another kind of client, as one config serves
# all kinds, and transaction errors, which the sink reports itself.
_ROUTINE = {"CONFWARN", "GETPID", "TXNERR"}

log = logging.getLogger("streamlet.kafka")


def in_sandbox() -> bool:
    return bool(os.environ.get(SANDBOX_VARIABLE))


class ClusterConfig:
    """A connector's `bootstrap_servers` and `config`, from which each `Connection` is made.

    It is made with the job, and does no I/O. The environment is read only on connecting.
    """

    def __init__(
        self,
        connector: str,
        bootstrap_servers: str | Sequence[str] | None,
        config: Mapping[str, Any] | None,
        *,
        first_refusal: type[Exception] = ConnectorError,
    ) -> None:
        config = {} if config is None else config
        if not isinstance(config, Mapping) or not all(isinstance(name, str) for name in config):
            raise InvalidJob(f"{connector}'s config must be a dict of librdkafka's settings")
        if isinstance(bootstrap_servers, list | tuple):
            bootstrap_servers = ",".join(map(str, bootstrap_servers))
        if not isinstance(bootstrap_servers, str | None) or bootstrap_servers == "":
            raise InvalidJob(
                f'{connector}\'s bootstrap_servers must be like "host:9092,host2:9092"'
            )
        self.connector = connector
        self.first_refusal = first_refusal
        """What is raised when a login is refused before any has worked in this process."""
        self.login_has_worked = False
        """From then on a refused login is an outage, as when a broker's login service fails."""
        self.config = {k: v for k, v in config.items() if k not in _SERVER_SETTINGS}
        self._servers = bootstrap_servers or next(
            filter(None, map(config.get, _SERVER_SETTINGS)), ""
        )

    def servers(self) -> str:
        servers = os.environ.get(SANDBOX_VARIABLE) or self._servers or os.getenv(SERVERS_VARIABLE)
        if not servers:
            raise ConnectorError(
                f"{self.connector} has no broker: set {SERVERS_VARIABLE}, pass bootstrap_servers=, "
                "or try the job with --sandbox"
            )
        if "@" in str(servers):
            raise ConnectorError(
                f"{self.connector}'s bootstrap servers must be host:port alone: "
                "put the login in config, as sasl.username and sasl.password"
            )
        return str(servers)

    def settings(self) -> dict[str, Any]:
        """The user's settings, less those that would keep a client out of the sandbox."""
        if in_sandbox():
            return {k: v for k, v in self.config.items() if not _SECURITY_SETTING.search(k)}
        return dict(self.config)

    def number(self, name: str, default: int) -> int:
        """A whole-number setting that the connector needs before librdkafka has checked it."""
        try:
            return int(self.config.get(name, default))
        except (TypeError, ValueError):
            raise ConnectorError(
                f'{self.connector}\'s config is not valid: "{name}" must be a whole number'
            ) from None

    def propagation_ms(self) -> int:
        """How long a topic must stay missing before that is believed."""
        return self.number(PROPAGATION, 30_000)

    def redact(self, text: str) -> str:
        for name, value in self.config.items():
            if value and _SECRET_SETTING.search(name):
                text = text.replace(str(value), "[hidden]")
        return text


class Connection(Generic[ClientT]):
    """A client, and the last error that it met. Errors and log lines arrive in `client.poll`.

    Make it on an I/O thread, call `reach` to see that a broker answers, and `close` at the end.
    The user's settings override `defaults`, and `fixed` overrides both.
    """

    def __init__(
        self,
        cluster: ClusterConfig,
        kind: Callable[[dict[str, Any]], ClientT],
        *,
        defaults: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
    ) -> None:
        settings = {**_DEFAULTS, **(defaults or {}), **cluster.settings()}
        self.servers = cluster.servers()
        self._cluster = cluster
        self._listener = _Listener(cluster, settings.get("logger", log), settings.get("error_cb"))
        own: dict[str, Any] = {"bootstrap.servers": self.servers}
        own["logger"] = own["error_cb"] = self._listener
        if _logs_in_by_callback(settings):
            own["oauth_cb"] = self._listener.tokens = _Tokens(cluster, settings)
        try:
            self._client: ClientT | None = kind({**settings, **(fixed or {}), **own})
        except (KafkaException, TypeError, ValueError) as error:
            raise ConnectorError(
                f"{cluster.connector}'s config is not valid: {self.describe(error)}"
            ) from None

    @property
    def client(self) -> ClientT:
        """Keep it in no variable: a traceback that held the frame would keep the client alive."""
        if self._client is None:
            raise TransientError(f"{self._cluster.connector}'s connection to Kafka was closed")
        return self._client

    def close(self, *, wait: bool = True) -> None:
        """Let go of the client, which ends with its last reference.

        Dropping the connection is not enough, as tracebacks hold it: confluent-kafka keeps for
        ever the exception that was being handled when it raised another. With `wait`, a consumer
        first finishes its commits, however long they take.
        """
        client, self._client = self._client, None
        if wait and isinstance(client, Consumer):
            client.close()

    @property
    def last_error(self) -> KafkaError | None:
        return self._listener.last_error

    def clear_error(self) -> None:
        self._listener.last_error = None

    def describe(self, error: KafkaError | Exception) -> str:
        """An error in words, with no secret in them."""
        cause = error.args[0] if isinstance(error, KafkaException) and error.args else error
        if isinstance(cause, KafkaError):
            return self._listener.reword(f"{cause.str()} ({cause.name().lstrip('_')})")
        return self._listener.reword(str(cause))

    def _check_login(self) -> None:
        error = self.last_error
        # The same code reports a connection that broke during the login, as a "Local:" error.
        if error and error.code() == KafkaError._AUTHENTICATION and "Local:" not in error.str():
            raise self._cluster.first_refusal(
                f"Kafka refused the login: {self.describe(error)}; "
                f"check the sasl settings in {self._cluster.connector}'s config"
            )

    def reach(self, topic: str | None = None) -> "ClusterMetadata":
        """Wait for a broker to describe `topic`, or every topic. Call it before assigning any.

        The caller checks the topic's own `error`. No answer in 15 s is a `TransientError`.
        A refused login raises at once, but only if none has worked: librdkafka tries it again.
        """
        deadline = time.monotonic() + REACH_TIMEOUT_S
        wait_s = 0.5
        self._listener.max_level = logging.DEBUG  # One error will do for all the failed tries.
        try:
            while (left_s := deadline - time.monotonic()) > 0:
                with contextlib.suppress(KafkaException):
                    found: ClusterMetadata = self.client.list_topics(topic, min(wait_s, left_s))
                    self._cluster.login_has_worked = True
                    return found
                self.client.poll(0.01)
                if not self._cluster.login_has_worked:
                    self._check_login()
                wait_s *= 2
        finally:
            self._listener.max_level = logging.WARNING
        reason = f": {self.describe(self.last_error)}" if self.last_error else ""
        raise TransientError(
            f"no Kafka broker answered at {self.servers} within {REACH_TIMEOUT_S:.0f} s{reason}; "
            f"check bootstrap_servers or {SERVERS_VARIABLE}, and security.protocol in config"
        )


def _logs_in_by_callback(settings: Mapping[str, Any]) -> bool:
    mechanism = settings.get("sasl.mechanism") or settings.get("sasl.mechanisms")
    return callable(settings.get("oauth_cb")) and mechanism == "OAUTHBEARER"


class _Tokens:
    """Wraps the user's `oauth_cb`, whose exceptions confluent-kafka discards.

    The first token is fetched before the client is made. Without one, making a client blocks for
    10 s, and then fails with an error that names no cause.
    """

    def __init__(self, cluster: ClusterConfig, settings: Mapping[str, Any]) -> None:
        self.last_error = ""
        self._cluster = cluster
        self._fetch: Callable[[str | None], object] = settings["oauth_cb"]
        self._first: object = None
        try:
            self._first = self(settings.get("sasl.oauthbearer.config"))
        except Exception:
            raise TransientError(
                f"{cluster.connector} has no token to log in to Kafka with: {self.last_error}"
            ) from None

    def __call__(self, config: str | None) -> object:
        first, self._first = self._first, None
        try:
            return first or self._fetch(config)
        except Exception as error:
            text = f"oauth_cb raised {type(error).__name__}: {error}"
            self.last_error = self._cluster.redact(text)
            raise


class _Listener:
    """librdkafka's `error_cb` and `logger`. A reference to the client would make a cycle."""

    def __init__(
        self,
        cluster: ClusterConfig,
        logger: logging.Logger,
        on_error: Callable[[KafkaError], None] | None,
    ) -> None:
        self.last_error: KafkaError | None = None
        self.tokens: _Tokens | None = None
        self.max_level = logging.WARNING  # librdkafka calls "errors" what it goes on to retry.
        self._cluster = cluster
        self._logger = logger
        self._on_error = on_error
        self._quiet_until: dict[str, float] = {}

    def __call__(self, error: KafkaError) -> None:
        # "All brokers are down" follows the error that says why.
        if error.code() != KafkaError._ALL_BROKERS_DOWN or self.last_error is None:
            self.last_error = error
        if self._on_error:
            self._on_error(error)

    def reword(self, text: str) -> str:
        """librdkafka's text, with no secret and with the real cause of a missing token."""
        text = self._cluster.redact(text)
        if self.tokens and self.tokens.last_error:
            return text.replace(_HIDDEN_TOKEN_ERROR, self.tokens.last_error)
        return text

    def log(self, level: int, template: str, facility: str, client: str, text: str) -> None:
        level, now = min(level, self.max_level), time.monotonic()
        # A refused login shares its facility with the lost connection that comes just before it.
        kind = facility + " login" if "SASL" in text else facility
        if facility in _ROUTINE or now < self._quiet_until.get(kind, 0):
            level = logging.DEBUG
        elif level > logging.DEBUG:
            self._quiet_until[kind] = now + QUIET_PERIOD_S
        self._logger.log(level, "Kafka: %s", self.reword(_THREAD_NAME.sub("", text)))
