"""Sorts what Kinesis answers into errors worth another try and errors with a fix."""

from streamlet import TransientError
from streamlet.connector import ConnectorError

NOT_FOUND = "ResourceNotFoundException"
IN_USE = "ResourceInUseException"
INVALID_ARGUMENT = "InvalidArgumentException"
EXPIRED_ITERATOR = "ExpiredIteratorException"
EXPIRED_CREDENTIALS = {"ExpiredToken", "ExpiredTokenException", "RequestExpired"}
THROTTLED = {
    "KMSThrottlingException",
    "LimitExceededException",
    "ProvisionedThroughputExceededException",
    "Throttling",
    "ThrottlingException",
}
_PASSING = THROTTLED | EXPIRED_CREDENTIALS | {IN_USE, EXPIRED_ITERATOR, "ExpiredNextTokenException"}
_SERVICE_FAULTS = {"InternalFailure", "InternalFailureException", "ServiceUnavailable"}
BAD_CREDENTIALS = {
    "IncompleteSignatureException",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
}
_STALE_SIGNATURE = "Signature expired"


class KinesisError(Exception):
    def __init__(self, message: str, code: str = "", *, maybe_applied: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.maybe_applied = maybe_applied


class Unavailable(KinesisError, TransientError):
    """The same call may work later."""


class Unconfirmed(Unavailable):
    """A refusal, or a lack of credentials, that has not lasted long enough to be believed."""


class Refused(KinesisError, ConnectorError):
    """The same call would fail again."""


def service_error(
    operation: str, stream: str, code: str, text: str, status: int = 400
) -> KinesisError:
    """The error for a code, whether a reply, an event or one entry of a reply carried it."""
    # The text of a signature error quotes the request, with its session token.
    detail = "" if code in BAD_CREDENTIALS or not text else f" ({text})"
    # A signature lasts five minutes, so a process that is paused after it signs meets this too.
    if is_stale := text.startswith(_STALE_SIGNATURE):
        detail = f" ({_STALE_SIGNATURE})"
    message = f'{operation} on Kinesis stream "{stream}" failed with {code}{detail}'
    if fix := _fix(operation, code):
        message = f"{message}: {fix}"
    if code in _SERVICE_FAULTS or status >= 500:
        return Unavailable(message, code, maybe_applied=True)
    if code in _PASSING or is_stale or status in (408, 429):
        return Unavailable(message, code)
    return Refused(message, code)


def subscription_error(stream: str, code: str, text: str) -> KinesisError:
    """Kinesis accepted the request, so an error inside its reply lasts only if it has a fix."""
    error = service_error("SubscribeToShard", stream, code, text)
    return error if _fix("SubscribeToShard", code) else Unavailable(str(error), code)


def _fix(operation: str, code: str) -> str | None:
    if code in BAD_CREDENTIALS:
        return "check the AWS credentials, and this machine's clock"
    if code in EXPIRED_CREDENTIALS:
        return "renew the AWS credentials"
    if code.startswith("AccessDenied"):
        return f"allow {operation} in the IAM policy of the job's role"
    if code.startswith("KMS") and code not in THROTTLED:
        return "check that the stream's KMS key is enabled, and that the job's role may use it"
    return None
