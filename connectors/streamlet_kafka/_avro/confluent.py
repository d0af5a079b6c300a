"""Confluent's Schema Registry, through its own client."""

import json
import os
from collections.abc import Mapping
from typing import Any

from streamlet import InvalidJob
from streamlet.connector import ConnectorError
from streamlet_kafka._avro.registry import TIMEOUT_S, Registered, Registry, SchemaId, Trouble
from streamlet_kafka._avro.schema import Schema

URL_VARIABLE = "SCHEMA_REGISTRY_URL"
HEADER_BYTES = 5
"""A zero byte and a schema's id."""

_WRITER_DEFAULTS = {"auto.register.schemas": True, "normalize.schemas": False}
_NO_SUCH_SUBJECT = 40401
_NO_SUCH_SCHEMA = 40403
_LOGIN = (
    Trouble.LOGIN,
    "check basic.auth.user.info in the format's config, and what that user may do",
)
_BY_STATUS = {
    401: _LOGIN,
    403: _LOGIN,
    404: (
        Trouble.OUTAGE,
        "check the URL, and that the schema is registered if auto.register.schemas is off",
    ),
    409: (Trouble.REFUSAL, "make the schema compatible with the subject's earlier ones"),
    422: (
        Trouble.REFUSAL,
        "correct the schema or the subject, or take the registry out of read-only mode",
    ),
}


class ConfluentRegistry(Registry):
    """`format`, `url` and `config` are the name and the arguments of the format that it serves."""

    def __init__(self, format: str, url: str | None, config: Mapping[str, Any] | None) -> None:
        super().__init__()
        settings = {"timeout": TIMEOUT_S, "max.retries": 0, **(config or {})}
        self._writing = {
            name: settings.pop(name, usual) for name, usual in _WRITER_DEFAULTS.items()
        }
        if not all(isinstance(value, bool) for value in self._writing.values()):
            raise InvalidJob(f"{format}'s {' and '.join(_WRITER_DEFAULTS)} must be True or False")
        self._format = format
        self._given_url = self._url = url or settings.pop("url", None)
        self._settings = settings

    def __str__(self) -> str:
        return f"the schema registry at {self._url}"

    @property
    def writer_settings(self) -> dict[str, bool]:
        return _WRITER_DEFAULTS if self._sandboxed else self._writing

    def _explain(self, error: Exception) -> tuple[Trouble, str]:
        status = getattr(error, "http_status_code", 0)
        trouble, fix = _BY_STATUS.get(status, (Trouble.OUTAGE, "check its URL and config"))
        is_missing = getattr(error, "error_code", 0) in (_NO_SUCH_SUBJECT, _NO_SUCH_SCHEMA)
        return Trouble.REFUSAL if is_missing else trouble, f"{error!r}; {fix}"

    def _connect(self, client: Any) -> Any:
        from confluent_kafka.schema_registry import SchemaRegistryClient

        if client:
            client.clear_caches()  # It would repeat an untrue answer.
            return client
        # A trial run must not leave a schema in the real registry, so it gets one in memory.
        url = (
            "mock://sandbox" if self._sandboxed else self._given_url or os.environ.get(URL_VARIABLE)
        )
        if not url:
            raise ConnectorError(
                f"{self._format} has no registry: set {URL_VARIABLE}, or pass registry="
            )
        if "@" in url:
            raise ConnectorError(
                "the schema registry's URL must hold no login: "
                f"put it in {self._format}'s config, as basic.auth.user.info"
            )
        self._url = url
        settings = {} if self._sandboxed else self._settings
        return SchemaRegistryClient.new_client({**settings, "url": url})

    def _download(self, schema_id: SchemaId, client: Any) -> Registered | None:
        try:
            found = client.get_schema(schema_id)
        except Exception as error:
            if getattr(error, "error_code", 0) == _NO_SUCH_SCHEMA:
                return None
            raise
        if not found.schema_str:
            raise ValueError("its answer holds no schema")
        texts, language = [found.schema_str], found.schema_type or "AVRO"
        if language != "AVRO":
            return Registered(language, None, texts)

        referenced: dict[str, Any] = {}
        pending = list(found.references or ())
        while pending:
            if (reference := pending.pop()).name in referenced:
                continue
            part = client.get_version(reference.subject, reference.version, True).schema
            texts.append(part.schema_str)
            pending += part.references or ()
            referenced[reference.name] = definition = json.loads(part.schema_str)
            # A reference may be named anything, while a schema uses the type's full name.
            if isinstance(definition, dict) and (name := definition.get("name")):
                space = "." not in name and definition.get("namespace")
                referenced[f"{space}.{name}" if space else name] = definition
        return Registered(language, Schema(found.schema_str, referenced), texts)
