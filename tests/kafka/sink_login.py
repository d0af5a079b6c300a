"""A SASL login for the relay, which a test can turn down. The broker behind it asks for none."""

import struct
import time

SASL_HANDSHAKE, SASL_AUTHENTICATE = 17, 36
SASL_AUTHENTICATION_FAILED = 58
REASON = "Cannot change principals during re-authentication"
PLAIN = {
    "security.protocol": "SASL_PLAINTEXT",
    "sasl.mechanism": "PLAIN",
    "sasl.username": "app",
    "sasl.password": "any-password",
    "reconnect.backoff.max.ms": 200,
}


class Login:
    """Answers the relay's login requests. It refuses the next `refusals` of them."""

    def __init__(self, relay):
        self.refusals = 0
        self.requests = []
        relay.answer(SASL_HANDSHAKE, lambda request: struct.pack(">hi", 0, 0))
        relay.answer(SASL_AUTHENTICATE, self._authenticate)

    def _authenticate(self, request):
        self.requests.append(request)
        if self.refusals <= 0:
            return struct.pack(">hhiq", 0, -1, 0, 0)
        self.refusals -= 1
        reason = struct.pack(">h", len(REASON)) + REASON.encode()
        return struct.pack(">h", SASL_AUTHENTICATION_FAILED) + reason + struct.pack(">iq", 0, 0)


class Tokens:
    """An `oauth_cb` that raises the next `failures` times that it is called."""

    def __init__(self, *, failures=0):
        self.failures = failures
        self.failed = 0

    def __call__(self, _config):
        if self.failures > 0:
            self.failures -= 1
            self.failed += 1
            raise OSError("the token service is down")
        return "token", time.time() + 3600

    def config(self):
        return {
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "OAUTHBEARER",
            "oauth_cb": self,
        }
