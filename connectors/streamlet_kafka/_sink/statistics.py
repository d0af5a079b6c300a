"""Which brokers a client waits for, and how long. librdkafka says so only in its statistics."""

from collections.abc import Callable
from contextlib import suppress

import msgspec

INTERVAL_MS = 2000

_CONNECTING = {"CONNECT", "SSL_HANDSHAKE"}


class _Times(msgspec.Struct):
    """Of the requests since the sample before."""

    mean_us: int = msgspec.field(name="avg")


class _Broker(msgspec.Struct):
    """One connection. A broker has a second one where it is the coordinator."""

    nodeid: int
    nodename: str
    state: str
    rx: int
    waitresp_cnt: int
    rtt: _Times

    @property
    def is_awaited(self) -> bool:
        return self.waitresp_cnt > 0 or self.state in _CONNECTING


class _Sample(msgspec.Struct):
    brokers: dict[str, _Broker]


class Statistics:
    """A client's `stats_cb`. It keeps the last two samples."""

    def __init__(self, users_callback: Callable[[str], object] | None) -> None:
        self.round_trip_s = 0.0
        """How long the slowest broker has lately taken to answer."""
        self._users_callback = users_callback
        self._samples: tuple[dict[str, _Broker], ...] = ()

    def __call__(self, sample: str) -> None:
        # librdkafka does not escape names, so a quote in client.id makes every sample unreadable.
        with suppress(msgspec.DecodeError):
            brokers = msgspec.json.decode(sample, type=_Sample).brokers
            self._samples = (*self._samples[-1:], brokers)
            self.round_trip_s = max((it.rtt.mean_us for it in brokers.values()), default=0) / 1e6
        if self._users_callback:
            self._users_callback(sample)

    def silent_brokers(self) -> str | None:
        """In words, the brokers that owed an answer in both samples, and gave none between."""
        if len(self._samples) < 2:
            return None
        before, after = self._samples
        silent = {
            now.nodename
            for name, now in after.items()
            if (then := before.get(name)) and then.is_awaited and now.is_awaited
            if then.rx == now.rx
        }
        ids = {each.nodename: f" {each.nodeid}" for each in after.values() if each.nodeid >= 0}
        brokers = [f"broker{ids.get(address, '')} at {address}" for address in sorted(silent)]
        return f"no answer from {', '.join(brokers)}" if brokers else None
