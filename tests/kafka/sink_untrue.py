"""Replies that a sound Kafka broker never gives, put in its mouth by the relay."""

import struct

from streamlet_kafka._sandbox import Request

METADATA = 3
NO_TAGS = b"\0"


class RefusedBatches:
    """Fails whole batches for partition 0 of `topic`, naming no record.

    `code_for(request)` gives the error, or None to let the batch through.
    """

    def __init__(self, relay, topic, code_for):
        self.count = 0
        self._topic, self._code_for = topic.encode(), code_for
        relay.answer(Request.PRODUCE, self._answer)

    def _answer(self, request):
        if not (code := self._code_for(request)):
            return None
        assert 9 <= int.from_bytes(request[6:8]) <= 12, "the reply below fits these versions"
        self.count += 1
        one, no_record_errors, no_message = b"\2", b"\1", b"\0"
        partition = struct.pack(">ihqqq", 0, code, -1, -1, -1) + no_record_errors + no_message
        topic = bytes([len(self._topic) + 1]) + self._topic + one + partition + NO_TAGS
        return NO_TAGS + one + topic + NO_TAGS + struct.pack(">i", 0) + NO_TAGS


def first(count, code):
    """A `code_for` that fails the next `count` batches."""
    codes = iter([code] * count)
    return lambda _request: next(codes, None)


class DeniedTopic:
    """Says that there is no such topic in the next `denials` Metadata replies about it."""

    def __init__(self, relay, topic):
        self.denials = self.questions = 0
        self._name, self._other = topic.encode(), topic.upper().encode()
        relay.intercept(METADATA, self._answer)

    def _answer(self, request, ask_broker):
        self.questions += self._name in request
        if self.denials <= 0 or self._name not in request:
            return ask_broker(request)
        self.denials -= 1
        return ask_broker(request.replace(self._name, self._other)).replace(self._other, self._name)
