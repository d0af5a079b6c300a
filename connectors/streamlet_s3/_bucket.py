"""One bucket's client, for the checkpoint store and for `streamlet_files`."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from botocore.config import Config

from streamlet import InvalidJob, TransientError
from streamlet.connector import ConnectorError
from streamlet_s3._errors import CredentialsExpired, explained

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client
    from types_boto3_s3.type_defs import ObjectTypeDef

_BUCKET = re.compile(r"[A-Za-z0-9._-]{3,255}")
_ANSWERED_EARLY = ("CopyObject", "CompleteMultipartUpload")
"""S3 sends their 200 before it does the work, so only the body says that the object is there."""


class Bucket:
    """The first request in each process connects. Requests may come from several threads."""

    def __init__(self, name: str, config: Config) -> None:
        self.name = name
        self._config = config
        self._client: S3Client | None = None
        self._connecting = threading.Lock()
        self._has_worked: frozenset[str] = frozenset()

    def objects(self, prefix: str, *, deep: bool = True) -> Iterator["ObjectTypeDef"]:
        """Every object whose key starts with `prefix`, and has no further slash unless `deep`."""
        with self.request("s3:ListBucket", prefix) as s3:
            depth: Any = {} if deep else {"Delimiter": "/"}
            paginator = s3.get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=self.name, Prefix=prefix, **depth):
                # A key that ends in a slash is a console's way of showing an empty folder.
                yield from (each for each in page.get("Contents", ()) if each["Key"][-1] != "/")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_client": None, "_connecting": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _connecting=threading.Lock())

    @contextmanager
    def request(self, action: str, key: str) -> Iterator["S3Client"]:
        """A failure inside comes out as a `TransientError` or a `ConnectorError`."""
        try:
            with explained(action, self.name, key):
                yield self._s3()
        except (CredentialsExpired, ConnectorError) as error:
            with self._connecting:
                self._client = None  # Only a new client reads the credentials file again.
            # AWS refuses sound calls for a moment while keys rotate, or a new policy spreads.
            if isinstance(error, ConnectorError) and action in self._has_worked:
                raise TransientError(str(error)) from None
            raise
        self._has_worked |= {action}

    def _s3(self) -> "S3Client":
        import boto3  # Only now, since the other connectors import this package for `at_host`.

        with self._connecting:
            if self._client is None:
                try:
                    self._client = boto3.Session().client("s3", config=self._config)
                except ValueError as error:
                    raise ConnectorError(f"the AWS settings are not valid: {error}") from None
                for operation in _ANSWERED_EARLY:
                    self._client.meta.events.register(
                        f"before-parse.s3.{operation}", _fail_if_empty
                    )
            return self._client


def _fail_if_empty(response_dict: dict[str, Any], **_: object) -> None:
    """botocore takes an error in the body for a failure, but no body at all for a success."""
    if response_dict["status_code"] == 200 and not response_dict["body"]:
        response_dict["status_code"] = 500


def parse(url: str) -> tuple[str, str]:
    """The bucket, and a prefix that is empty or ends in a slash."""
    bucket, _, path = url.removeprefix("s3://").partition("/")
    # The URL is not repeated: what stands in the bucket's place may be a secret key.
    if not url.startswith("s3://") or not _BUCKET.fullmatch(bucket):
        raise InvalidJob(
            "an S3 location is s3://bucket/prefix, with a bucket's name alone: credentials come "
            "from the usual AWS settings, and another server from AWS_ENDPOINT_URL_S3"
        )
    parts = path.rstrip("/").split("/") if path.strip("/") else []
    if {"", ".", ".."}.intersection(parts):
        raise InvalidJob(f"the prefix of {url} has a part that is empty, . or ..: leave it out")
    return bucket, "".join(f"{part}/" for part in parts)
