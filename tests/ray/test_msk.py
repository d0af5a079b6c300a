"""Workers on Ray sign their own logins to MSK."""

import pytest

from tests.kafka.sink_relay import Relay
from tests.kafka.test_msk import SECRETS, Copying
from tests.support.scale import scaled

pytestmark = [
    pytest.mark.timeout(600),
    pytest.mark.skipif(scaled(True, soak=False), reason="runs in `make soak`"),
]


def test_workers_log_in_with_the_credentials_of_the_submit(on_ray, broker, streamlet):
    with Relay(broker.relay_port, broker.relayed_port) as relay:
        copying = Copying(broker, relay, streamlet.folder)
        streamlet.write(copying.job())
        run = on_ray.submit("--checkpoint-interval", "200ms", **SECRETS)
        copying.copy(1, run)
        assert copying.signed_tokens()
        assert not any(secret in run.stderr for secret in SECRETS.values())
