"""A checkpoint store under one prefix of a bucket."""

import io
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import boto3
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import ClientError

from streamlet import InvalidJob, TransientError
from streamlet.connector import ConnectorError, Store
from streamlet_s3._errors import CredentialsExpired, code_of, explained, status_of

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client

HEAD = "head.json"
PART_BYTES = 16 * 2**20

_BUCKET = re.compile(r"[A-Za-z0-9._-]{3,255}")
_CLIENT = Config(
    # The runtime retries, so that each failure is a warning and the checkpoint timeout holds.
    retries={"mode": "standard", "total_max_attempts": 1},
    # Well under `silence_s`, so that one request that hangs does not cost a job its directory.
    connect_timeout=5,
    read_timeout=10,
    max_pool_connections=32,
)
_MULTIPART = TransferConfig(
    multipart_threshold=PART_BYTES,
    multipart_chunksize=PART_BYTES,
    max_concurrency=4,
    preferred_transfer_client="classic",  # The CRT client ignores our timeouts and retries.
)


class S3Store(Store):
    """Keeps checkpoints under `url`, which is `s3://bucket/prefix`.

    Credentials, region and endpoint are boto3's own. The first call in each process connects. The
    runtime calls from several threads, and tries again after a `TransientError`.
    """

    shared = True
    heartbeat_s = 2.0

    def __init__(self, url: str) -> None:
        self._bucket, self._prefix = _parse(url)
        self.location = f"s3://{self._bucket}/{self._prefix}".rstrip("/")
        self._client: S3Client | None = None
        self._connecting = threading.Lock()
        self._has_worked: frozenset[str] = frozenset()

    def read(self, name: str) -> bytes | None:
        found = self._get(name)
        return None if found is None else found[0]

    def write(self, name: str, data: bytes) -> None:
        key = self._prefix + name
        with self._request("s3:PutObject", key):
            if len(data) < PART_BYTES:
                self._s3().put_object(Bucket=self._bucket, Key=key, Body=data)
            else:
                self._s3().upload_fileobj(io.BytesIO(data), self._bucket, key, Config=_MULTIPART)

    def names(self, folder: str) -> list[str]:
        prefix = f"{self._prefix}{folder}/"
        with self._request("s3:ListBucket", prefix):
            paginator = self._s3().get_paginator("list_objects_v2")
            pages = paginator.paginate(Bucket=self._bucket, Prefix=prefix)
            keys = [found["Key"] for page in pages for found in page.get("Contents", ())]
        # A key that ends in a slash is a console's way of showing an empty folder.
        return sorted(key.removeprefix(self._prefix) for key in keys if not key.endswith("/"))

    def delete(self, name: str) -> None:
        key = self._prefix + name
        with self._request("s3:DeleteObject", key):
            self._s3().delete_object(Bucket=self._bucket, Key=key)

    def read_head(self) -> tuple[bytes, str] | None:
        return self._get(HEAD)

    def swap_head(self, data: bytes, expected: str | None) -> bool:
        return self._swap(HEAD, data, expected) is not None

    def check(self) -> None:
        """Try both conditions on a file of our own: some servers accept them and ignore them."""
        self.names("probes")  # A write would make some servers create a misspelt bucket.
        probe = f"probes/{uuid4().hex}"
        try:
            first = self._swap(probe, b"first", None)
            honoured = (
                first is not None
                and not self._swap(probe, b"there is one already", None)
                and self._swap(probe, b"second", first)
                and not self._swap(probe, b"the first is gone", first)
            )
        finally:
            self.delete(probe)
        if not honoured:
            raise ConnectorError(
                f"the server behind {self.location} does not honour conditional writes (If-Match "
                "and If-None-Match), so two runs could both own the job: use one that does"
            )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_client": None, "_connecting": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _connecting=threading.Lock())

    @contextmanager
    def _request(self, action: str, key: str) -> Iterator[None]:
        try:
            with explained(action, self._bucket, key):
                yield
        except (CredentialsExpired, ConnectorError) as error:
            with self._connecting:
                self._client = None  # Only a new client reads the credentials file again.
            # AWS refuses sound calls for a moment while keys rotate, or a new policy spreads.
            if isinstance(error, ConnectorError) and action in self._has_worked:
                raise TransientError(str(error)) from None
            raise
        self._has_worked |= {action}

    def _s3(self) -> "S3Client":
        with self._connecting:
            if self._client is None:
                try:
                    self._client = boto3.Session().client("s3", config=_CLIENT)
                except ValueError as error:
                    raise ConnectorError(f"the AWS settings are not valid: {error}") from None
            return self._client

    def _get(self, name: str) -> tuple[bytes, str] | None:
        """A missing head stops the job, and a missing file a restore, so that is asked twice."""
        return self._get_once(name) or self._get_once(name)

    def _get_once(self, name: str) -> tuple[bytes, str] | None:
        key = self._prefix + name
        with self._request("s3:GetObject", key):
            try:
                found = self._s3().get_object(Bucket=self._bucket, Key=key)
            except ClientError as error:
                if code_of(error) == "NoSuchKey":
                    return None
                raise
            return found["Body"].read(), found["ETag"]

    def _swap(self, name: str, data: bytes, expected: str | None) -> str | None:
        """The new tag, or None if the condition did not hold."""
        key = self._prefix + name
        condition: Any = {"IfNoneMatch": "*"} if expected is None else {"IfMatch": expected}
        with self._request("s3:PutObject", key):
            try:
                written = self._s3().put_object(
                    Bucket=self._bucket, Key=key, Body=data, **condition
                )
            except ClientError as error:
                # 501 is a server that has no conditions, which `check` goes on to refuse.
                if status_of(error) in (412, 501) or code_of(error) == "NoSuchKey":
                    return None
                raise
            return written["ETag"]


def _parse(url: str) -> tuple[str, str]:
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
