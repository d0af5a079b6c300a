"""A checkpoint store under one prefix of a bucket."""

import io
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from botocore.config import Config
from botocore.exceptions import ClientError

from streamlet.connector import ConnectorError, Store
from streamlet_s3._bucket import Bucket, parse
from streamlet_s3._errors import code_of, status_of

if TYPE_CHECKING:
    from boto3.s3.transfer import TransferConfig

HEAD = "head.json"
PART_BYTES = 16 * 2**20

_CLIENT = Config(
    # The runtime retries, so that each failure is a warning and the checkpoint timeout holds.
    retries={"mode": "standard", "total_max_attempts": 1},
    # Well under `silence_s`, so that one request that hangs does not cost a job its directory.
    connect_timeout=5,
    read_timeout=10,
    max_pool_connections=32,
)


def _multipart() -> "TransferConfig":
    from boto3.s3.transfer import TransferConfig

    return TransferConfig(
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
    metered = True
    heartbeat_s = 2.0

    def __init__(self, url: str) -> None:
        self._name, self._prefix = parse(url)
        self._bucket = Bucket(self._name, _CLIENT)
        self.location = f"s3://{self._name}/{self._prefix}".rstrip("/")

    def read(self, name: str) -> bytes | None:
        found = self._get(name)
        return None if found is None else found[0]

    def write(self, name: str, data: bytes) -> None:
        key = self._prefix + name
        with self._bucket.request("s3:PutObject", key) as s3:
            if len(data) < PART_BYTES:
                s3.put_object(Bucket=self._name, Key=key, Body=data)
            else:
                s3.upload_fileobj(io.BytesIO(data), self._name, key, Config=_multipart())

    def names(self, folder: str) -> list[str]:
        prefix = f"{self._prefix}{folder}/"
        keys = [found["Key"] for found in self._bucket.objects(prefix)]
        return sorted(key.removeprefix(self._prefix) for key in keys)

    def delete(self, name: str) -> None:
        key = self._prefix + name
        with self._bucket.request("s3:DeleteObject", key) as s3:
            s3.delete_object(Bucket=self._name, Key=key)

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

    def _get(self, name: str) -> tuple[bytes, str] | None:
        """A missing head stops the job, and a missing file a restore, so that is asked twice."""
        return self._get_once(name) or self._get_once(name)

    def _get_once(self, name: str) -> tuple[bytes, str] | None:
        key = self._prefix + name
        with self._bucket.request("s3:GetObject", key) as s3:
            try:
                found = s3.get_object(Bucket=self._name, Key=key)
            except ClientError as error:
                if code_of(error) == "NoSuchKey":
                    return None
                raise
            return found["Body"].read(), found["ETag"]

    def _swap(self, name: str, data: bytes, expected: str | None) -> str | None:
        """The new tag, or None if the condition did not hold."""
        key = self._prefix + name
        condition: Any = {"IfNoneMatch": "*"} if expected is None else {"IfMatch": expected}
        with self._bucket.request("s3:PutObject", key) as s3:
            try:
                written = s3.put_object(Bucket=self._name, Key=key, Body=data, **condition)
            except ClientError as error:
                # 501 is a server that has no conditions, which `check` goes on to refuse.
                if status_of(error) in (412, 501) or code_of(error) == "NoSuchKey":
                    return None
                raise
            return written["ETag"]
