"""The names and ARNs of streams and consumers."""

import re
from dataclasses import dataclass

from streamlet import InvalidJob

_NAME = r"[a-zA-Z0-9_.-]{1,128}"
_STREAM_ARN = rf"arn:aws[a-z-]*:kinesis:(?P<region>[a-z0-9-]+):[0-9]{{12}}:stream/(?P<name>{_NAME})"
_CONSUMER_ARN = rf"{_STREAM_ARN}/consumer/{_NAME}:[0-9]+"
_NAME_RULE = "1 to 128 letters, digits, '_', '.' or '-'"


@dataclass(frozen=True, slots=True)
class StreamAddress:
    name: str
    arn: str | None = None
    region: str | None = None

    def __str__(self) -> str:
        return f'Kinesis stream "{self.name}"'

    @property
    def parameters(self) -> dict[str, str]:
        """How a call names the stream. Only an ARN reaches another account."""
        return {"StreamARN": self.arn} if self.arn else {"StreamName": self.name}


def parse_stream(stream: str) -> StreamAddress:
    if _matches(_NAME, stream):
        return StreamAddress(stream)
    if arn := _matches(_STREAM_ARN, stream):
        return StreamAddress(arn["name"], stream, arn["region"])
    raise InvalidJob(
        f"{stream!r} is not a Kinesis stream: give a name of {_NAME_RULE}, "
        "or an ARN such as arn:aws:kinesis:eu-west-1:123456789012:stream/clicks"
    )


def is_consumer_arn(consumer: str) -> bool:
    return _matches(_CONSUMER_ARN, consumer) is not None


def check_consumer_name(name: str) -> None:
    if not _matches(_NAME, name):
        raise InvalidJob(
            f"{name!r} is not a consumer's name: give {_NAME_RULE}. "
            "SelfManaged also takes a consumer's ARN"
        )


def _matches(pattern: str, text: object) -> re.Match[str] | None:
    return re.fullmatch(pattern, text) if isinstance(text, str) else None
