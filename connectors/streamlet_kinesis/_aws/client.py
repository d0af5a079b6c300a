"""The boto3 client, with our errors and no retries of its own. Imported at the first connection."""

import os
import threading
import time
from typing import TYPE_CHECKING, Any

import botocore.session
from botocore import exceptions, xform_name
from botocore.config import Config
from botocore.loaders import create_loader
from botocore.parsers import ResponseParserError

from streamlet_kinesis._aws.clock import ServiceClock
from streamlet_kinesis._aws.errors import (
    BAD_CREDENTIALS,
    EXPIRED_CREDENTIALS,
    NOT_FOUND,
    KinesisError,
    Refused,
    Unavailable,
    Unconfirmed,
    service_error,
)
from streamlet_kinesis._aws.event_stream import BROKEN_STREAM, take_events
from streamlet_kinesis._aws.get_records import GetRecords
from streamlet_kinesis._aws.names import StreamAddress
from streamlet_kinesis._aws.pages import take_page
from streamlet_kinesis._aws.refusals import RefusalHistory
from streamlet_s3._hosts import at_host

if TYPE_CHECKING:
    from streamlet_kinesis._aws.stream import SessionFactory

_MIN_CLIENT_AGE_S = 1.0
_MODELS = create_loader(os.environ.get("AWS_DATA_PATH"))
_CONFIG = Config(
    retries={"total_max_attempts": 1},  # botocore would silently send PutRecords twice.
    connect_timeout=5,
    read_timeout=30,
    max_pool_connections=2048,  # Each subscription holds a connection. They open on demand.
    parameter_validation=False,
    tcp_keepalive=True,
)


class Client:
    """One connection to Kinesis, shared by all of a source's or a writer's threads.

    The first `call` connects, as does the next after credentials were refused. Each makes one
    request, and raises `Unavailable` or `Refused` if it fails.
    """

    def __init__(self, stream: StreamAddress, session: "SessionFactory | None") -> None:
        self.clock = ServiceClock()
        self.refusals = RefusalHistory()
        self.sandbox = os.environ.get("STREAMLET_SANDBOX_KINESIS")
        self._stream = stream
        self._session = session
        self._lock = threading.Lock()
        self._boto: Any = None
        self._connected_s = 0.0
        self._region = ""

    def call(self, operation: str, shard: str = "", /, **parameters: object) -> dict[str, Any]:
        """`shard` is for a call that concerns one shard, and has no `ShardId` to say which."""
        shard = str(parameters.get("ShardId", shard))
        try:
            method = getattr(self._connected(), xform_name(operation))
            sent_s = time.time()
            reply: dict[str, Any] = method(**parameters)
        # botocore's errors are not chained: they may quote a session token, or a URL's password.
        except exceptions.ClientError as error:
            raise self.refusals.judge(operation, self._from_reply(error), shard) from None
        except (exceptions.BotoCoreError, ResponseParserError, *BROKEN_STREAM) as error:
            raise self._from_client(operation, error) from None
        except RuntimeError as error:
            if "still expired" not in str(error):  # botocore gives this error no class of its own.
                raise
            raise self._no_credentials(error) from None
        self.refusals.succeeded(operation, shard)
        self.clock.observe(
            reply["ResponseMetadata"]["HTTPHeaders"].get("date"), sent_s, time.time()
        )
        return reply

    def close(self) -> None:
        boto, self._boto = self._boto, None
        if boto is not None:
            boto.close()

    def _connected(self) -> Any:
        with self._lock:
            if (boto := self._boto) is None:
                boto = self._connect()
                boto.meta.events.register("before-parse.kinesis.GetRecords", take_page)
                boto.meta.events.register("before-parse.kinesis.SubscribeToShard", take_events)
                if self._session is None:  # A user's own may have event hooks.
                    boto.get_records = GetRecords(boto)
                self._region = boto.meta.region_name
                self._boto, self._connected_s = boto, time.monotonic()
            return boto

    def _connect(self) -> Any:
        if self.sandbox:
            return _sandbox_client(self.sandbox, self._stream.region or "us-east-1")
        if self._session is None:  # Only botocore is needed, which starts sooner than boto3.
            make_client = _botocore_session().create_client
        else:
            make_client = self._users_session(self._session).client
        try:
            return make_client("kinesis", region_name=self._stream.region, config=_CONFIG)
        except ValueError as error:
            raise Refused(f"{error}: check the AWS region and AWS_ENDPOINT_URL") from error

    def _users_session(self, make: "SessionFactory") -> Any:
        import boto3

        try:
            session = make()
        except Exception as error:
            if isinstance(error, exceptions.ClientError) or not self.refusals.has_worked:
                raise
            raise self._no_credentials(f"session= raised {type(error).__name__}: {error}") from None
        if not isinstance(session, boto3.Session):
            raise Refused(f"session= must return a boto3.Session, not {type(session).__name__}")
        return session

    def _renew_session(self) -> None:
        """Have the next call ask for a new session, unless another thread just did."""
        if time.monotonic() - self._connected_s > _MIN_CLIENT_AGE_S:
            self._boto = None

    def _no_credentials(self, cause: Exception | str) -> KinesisError:
        """For when credentials were found before, or their provider failed: it may come back."""
        self._renew_session()
        return Unconfirmed(f"cannot get AWS credentials for {self._stream}: {cause}")

    def _from_reply(self, error: exceptions.ClientError) -> KinesisError:
        operation = error.operation_name
        code = error.response.get("Error", {}).get("Code") or "an unknown error"
        if code in EXPIRED_CREDENTIALS | BAD_CREDENTIALS:
            self._renew_session()
        if code == NOT_FOUND and operation in ("DescribeStreamSummary", "ListShards", "PutRecords"):
            return Refused(
                f"{self._stream} does not exist in {self._region}: "
                "create it, or check its name, the region and the account",
                code,
            )
        text = error.response.get("Error", {}).get("Message") or ""
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400)
        return service_error(operation, self._stream.name, code, text, status)

    def _from_client(self, operation: str, error: Exception) -> KinesisError:
        stream, kind = self._stream, type(error).__name__
        if isinstance(error, exceptions.ConnectionError):
            return Unavailable(
                f"cannot reach {stream}{at_host(error)} ({kind}): "
                "check the network, the region and AWS_ENDPOINT_URL",
                # TLS can also fail while the reply is being read.
                maybe_applied=isinstance(error, exceptions.SSLError),
            )
        if isinstance(error, (exceptions.HTTPClientError, ResponseParserError, *BROKEN_STREAM)):
            return Unavailable(
                f"{operation} on {stream}{at_host(error)} got no whole reply ({kind})",
                maybe_applied=True,
            )
        if self.refusals.has_worked or isinstance(error, exceptions.CredentialRetrievalError):
            return self._no_credentials(error)
        if isinstance(error, exceptions.NoRegionError):
            return Refused(
                f"no AWS region for {stream}: set AWS_DEFAULT_REGION, or name the stream by its ARN"
            )
        if isinstance(error, exceptions.NoCredentialsError):
            return Refused(
                f"no AWS credentials for {stream}: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or try the job with --sandbox"
            )
        return Refused(f"cannot connect to {stream}: {error}: check the AWS settings")


def _botocore_session(variables: Any = None) -> botocore.session.Session:
    """A new session, since an old one keeps its credentials, that reads no model file twice."""
    session = botocore.session.Session(variables)
    session.register_component("data_loader", _MODELS)
    return session


def _sandbox_client(endpoint: str, region: str) -> Any:
    """A client that no profile, proxy or variable can point anywhere else."""
    no_profile = {
        "profile": (None, None, None, None),
        "config_file": (None, None, os.devnull, None),
        "credentials_file": (None, None, os.devnull, None),
        "defaults_mode": (None, None, "legacy", None),
    }
    loopback = Config(proxies={}, use_fips_endpoint=False, use_dualstack_endpoint=False)
    return _botocore_session(no_profile).create_client(
        "kinesis",
        region_name=region,
        endpoint_url=endpoint,
        aws_access_key_id="sandbox",
        aws_secret_access_key="sandbox",
        config=_CONFIG.merge(loopback),
    )
