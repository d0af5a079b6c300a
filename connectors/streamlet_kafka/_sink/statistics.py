"""Which brokers a client is waiting for. librdkafka says so only in its statistics."""

from collections.abc import Callable

import msgspec

INTERVAL_MS = 2000

_CONNECTING = {"CONNECT", "SSL_HANDSHAKE"}


class _Broker(msgspec.Struct):
    """One connection. A broker has a second one where it is the coordinator."""

    nodeid: int
    nodename: str
    state: str
    rx: int
    waitresp_cnt: int

    @property
    def is_awaited(self) -> bool:
        return self.waitresp_cnt > 0 or self.state in _CONNECTING


class _Sample(msgspec.Struct):
    brokers: dict[str, _Broker]


class Statistics:
    """A client's `stats_cb`. It keeps the last two samples, and decodes them only when asked."""

    def __init__(self, users_callback: Callable[[str], object] | None) -> None:
        self._users_callback = users_callback
        self._samples: tuple[str, ...] = ()

    def __call__(self, sample: str) -> None:
        self._samples = (*self._samples[-1:], sample)
        if self._users_callback:
            self._users_callback(sample)

    def silent_brokers(self) -> str | None:
        """In words, the brokers that owed an answer in both samples, and gave none between."""
        if len(samples := self._samples) < 2:
            return None
        before, after = (msgspec.json.decode(each, type=_Sample).brokers for each in samples)
        silent = {
            now.nodename
            for name, now in after.items()
            if (then := before.get(name)) and then.is_awaited and now.is_awaited
            if then.rx == now.rx
        }
        ids = {each.nodename: f" {each.nodeid}" for each in after.values() if each.nodeid >= 0}
        brokers = [f"broker{ids.get(address, '')} at {address}" for address in sorted(silent)]
        return f"no answer from {', '.join(brokers)}" if brokers else None
