"""Names the cause of malformed JSON, where msgspec's own message points elsewhere."""

import re

_PLACE = re.compile(r"\(byte (\d+)\)")
_NOT_A_NUMBER = re.compile(rb"NaN|Infinity")
_START_OF_VALUE = re.compile(rb'[-\d"{\[]|true|false|null')
_ESCAPE = re.compile(
    rb"\\ud[89ab]\w\w\\ud[c-f]\w\w | (?P<lone>\\ud[89a-f]\w\w) | \\.", re.IGNORECASE | re.VERBOSE
)
"""Every escape is matched, so that the text after an escaped backslash is not taken for one."""


def cause_of(message: str, payload: bytes) -> str | None:
    place = _PLACE.search(message)
    at = int(place[1]) if place else 0
    if "trailing characters" in message and _START_OF_VALUE.match(payload, at - 1):
        return "the payload holds several values, so read it with JsonLines"
    if "invalid character" in message and (number := _NOT_A_NUMBER.match(payload, at)):
        return f"{number[0].decode()} is not a JSON number, so have the producer write null"
    if "truncated" in message or "surrogate" in message:
        lone = next((found for found in _ESCAPE.finditer(payload) if found["lone"]), None)
        if lone and b'"' in payload[lone.end() :]:  # Or else the payload really is cut short.
            return (
                f"{lone[0].decode()} is a lone surrogate, which is half of a character: "
                "the producer may have cut a string in the middle of an emoji"
            )
    return None
