"""The schema registry. None of its troubles is blamed on a record.

An unknown id, and the refusal of a login that has worked, are believed only once they last. One
refusal of a schema or a subject (409, 422 or 40401) is final.
"""

import json
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from streamlet import TransientError
from streamlet.connector import ConnectorError
from streamlet_kafka._avro.schema import Schema
from streamlet_kafka._client import in_sandbox
from streamlet_kafka._doubt import Doubt

R = TypeVar("R")

URL_VARIABLE = "SCHEMA_REGISTRY_URL"
TIMEOUT_S = 5.0
REST_S = 0.5
"""After a failure the registry is left alone this long, or a batch would wait once a record."""
REPLICA_LAG_S = 2.0
"""A schema's id may be unknown for this long before the record is blamed."""
REFUSAL_S = 10.0
"""The registry is then not asked about that id for this long. It may yet be given out."""
MAX_UNKNOWN_IDS = 1024
LOGIN_PATIENCE_S = 10.0
"""A login that has worked may be refused for this long before the job fails."""

_NO_SUCH_SUBJECT = 40401
_NO_SUCH_SCHEMA = 40403
_LOGIN_STATUSES = (401, 403)
_REFUSING_STATUSES = (*_LOGIN_STATUSES, 409, 422)
_LOGIN_FIX = "check basic.auth.user.info in Avro's config, and what that user may do"
_FIXES = {
    401: _LOGIN_FIX,
    403: _LOGIN_FIX,
    404: "check the URL, and that the schema is registered if auto.register.schemas is off",
    409: "make the schema compatible with the subject's earlier ones",
    422: "correct the schema or the subject, or take the registry out of read-only mode",
}


@dataclass(slots=True)
class Registered:
    """What the registry said that an id stands for."""

    language: str
    schema: Schema | None
    """None if the language is not Avro."""
    texts: list[str]
    """Its own text, and those of the schemas that it refers to."""
    confirmed: bool = False


class Registry:
    def __init__(self, url: str | None, settings: dict[str, Any]) -> None:
        self._url = url
        self._settings = {"timeout": TIMEOUT_S, "max.retries": 0, **settings}
        self._client: Any = None
        self._failure: Callable[[], Exception] = TransientError
        self._rest_until = 0.0
        self._has_answered = False
        self._login_doubt = Doubt(LOGIN_PATIENCE_S)
        self._known: dict[int, Registered] = {}
        self._unknown: dict[int, tuple[float, float]] = {}
        """For each id that the registry lacks: when it first said so, and when it last did."""

    def schema(self, schema_id: int) -> Schema:
        if schema_id not in self._known:
            self._known[schema_id] = self._fetch(schema_id)
        found = self._known[schema_id]
        if found.schema is None:
            self.confirm(schema_id)
            raise ValueError(
                f"the payload names schema {schema_id}, which is {found.language}, not Avro"
            )
        return found.schema

    def confirm(self, schema_id: int) -> None:
        """Call before a record is blamed for not fitting its schema, which may be the wrong one."""
        before = self._known[schema_id]
        if before.confirmed:
            return
        self._known[schema_id] = now = self._fetch(schema_id)
        if (now.language, now.texts) != (before.language, before.texts):
            raise TransientError(
                f"the registry at {self._url} gave two different answers for schema {schema_id}"
            )
        now.confirmed = True

    def schema_id(self, subject: str, text: str, *, register: bool, normalize: bool) -> int:
        from confluent_kafka.schema_registry import Schema as Submitted

        def ask(client: Any) -> int:
            method = client.register_schema_full_response if register else client.lookup_schema
            found = method(subject, Submitted(text, "AVRO"), normalize_schemas=normalize).schema_id
            if type(found) is not int or not 0 <= found < 2**31:
                raise ValueError(f"its answer holds {found!r} for the schema's id")
            return found

        return self._call(ask)

    def _fetch(self, schema_id: int) -> Registered:
        # Taken out while the registry is asked, so that a failure starts the count again: one
        # that is restarting may not have loaded its schemas yet.
        first_s, last_s = self._unknown.pop(schema_id, (math.inf, -math.inf))
        if last_s - first_s < REPLICA_LAG_S or time.monotonic() - last_s > REFUSAL_S:
            if found := self._call(partial(_download, schema_id)):
                return found
            last_s = time.monotonic()
            first_s = min(first_s, last_s)
        self._unknown[schema_id] = first_s, last_s
        if len(self._unknown) > MAX_UNKNOWN_IDS:
            del self._unknown[next(iter(self._unknown))]
        raise (TransientError if last_s - first_s < REPLICA_LAG_S else ValueError)(
            f"the payload names schema {schema_id}, which the registry at {self._url} does not have"
        )

    def _call(self, ask: Callable[[Any], R]) -> R:
        if time.monotonic() < self._rest_until:
            raise self._failure()
        try:
            self._client = self._client or self._connect()
            self._client.clear_caches()  # It would repeat an untrue answer.
            answer = ask(self._client)
        except ConnectorError:
            raise
        except Exception as error:
            fix = _FIXES.get(getattr(error, "http_status_code", 0), "check its URL and config")
            message = f"the schema registry at {self._url} failed: {error!r}; {fix}"
            kind = ConnectorError if self._is_refusal(error) else TransientError
            self._failure = partial(kind, message)
            self._rest_until = time.monotonic() + REST_S
            raise self._failure() from None
        self._has_answered = True
        self._login_doubt.clear()
        return answer

    def _is_refusal(self, error: Exception) -> bool:
        status, code = getattr(error, "http_status_code", 0), getattr(error, "error_code", 0)
        if status in _LOGIN_STATUSES and self._has_answered:
            return self._login_doubt.has_lasted()
        return status in _REFUSING_STATUSES or code in (_NO_SUCH_SUBJECT, _NO_SUCH_SCHEMA)

    def _connect(self) -> Any:
        from confluent_kafka.schema_registry import SchemaRegistryClient

        # A trial run must not leave a schema in the real registry, so it gets one in memory.
        url = "mock://sandbox" if in_sandbox() else self._url or os.environ.get(URL_VARIABLE)
        if not url:
            raise ConnectorError(f"Avro has no registry: set {URL_VARIABLE}, or pass registry=")
        if "@" in url:
            raise ConnectorError(
                "the schema registry's URL must hold no login: "
                "put it in Avro's config, as basic.auth.user.info"
            )
        self._url = url
        settings = {} if in_sandbox() else self._settings
        return SchemaRegistryClient.new_client({**settings, "url": url})


def _download(schema_id: int, client: Any) -> Registered | None:
    """None if the registry has no such id. A schema that cannot be parsed is its failure."""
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
