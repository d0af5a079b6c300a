"""Unpacks the KPL's aggregated records: a magic number, a protobuf message, and its MD5."""

import hashlib

MAGIC = b"\xf3\x89\x9a\xc2"
_DIGEST_BYTES = 16

# A protobuf tag is a field's number, then three bits that say how its value is laid out.
_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_KEY_TAG, _RECORD_TAG = 1 << 3 | _SIZED, 3 << 3 | _SIZED
_KEY_INDEX_TAG, _DATA_TAG = 1 << 3 | _VARINT, 3 << 3 | _SIZED


def unpack(payload: bytes) -> list[tuple[str, bytes]] | None:
    """The key and data of each record inside, or None if `payload` is no sound aggregate."""
    if not payload.startswith(MAGIC):
        return None
    message = payload[len(MAGIC) : -_DIGEST_BYTES]
    if hashlib.md5(message, usedforsecurity=False).digest() != payload[-_DIGEST_BYTES:]:
        return None
    try:
        fields = _fields(message)
        keys = [value.decode() for tag, _, value in fields if tag == _KEY_TAG]
        return [_record(value, keys) for tag, _, value in fields if tag == _RECORD_TAG] or None
    except (ValueError, IndexError):
        return None


def _record(message: bytes, keys: list[str]) -> tuple[str, bytes]:
    key = data = None
    for tag, number, value in _fields(message):
        if tag == _KEY_INDEX_TAG:
            key = keys[number]
        elif tag == _DATA_TAG:
            data = value
    if key is None or data is None:
        raise ValueError("a record lacks its key or its data")
    return key, data


def _fields(message: bytes) -> list[tuple[int, int, bytes]]:
    """Each field's tag, with its value as a number or as bytes."""
    fields = []
    at, end = 0, len(message)
    while at < end:
        tag = message[at]
        tag, at = (tag, at + 1) if tag < 0x80 else _varint(message, at)
        layout = tag & 7
        if layout == _SIZED:
            size, start = _varint(message, at)
            at = start + size
            fields.append((tag, 0, message[start:at]))
        elif layout == _VARINT:
            number, at = _varint(message, at)
            fields.append((tag, number, b""))
        elif layout in _FIXED_BYTES:
            at += _FIXED_BYTES[layout]
        else:
            raise ValueError("a field has an unknown layout")
    if at > end:
        raise ValueError("the last field is cut short")
    return fields


def _varint(message: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while (byte := message[at]) >= 0x80:
        number |= (byte & 0x7F) << shift
        shift += 7
        at += 1
        if shift >= 70:
            raise ValueError("a number is over ten bytes long")
    return number | byte << shift, at + 1
