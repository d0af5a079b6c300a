"""Takes keyed records to the worker that owns their key group, under credit."""

from functools import partial

from streamlet._api.errors import JobFailed, describe, report
from streamlet._dataflow.channels import Channel
from streamlet._dataflow.elements import Batch, Element
from streamlet._dataflow.mailbox import Mailbox
from streamlet._dataflow.messages import Credit, Exchanged
from streamlet._dataflow.serialization import pack, unpack
from streamlet._scheduler.tasks import Host
from streamlet._state.keys import KEY_GROUPS, owner_of

CREDIT_BATCHES = 8
"""How many batches one worker may have on their way to one step of another."""


class Exchange:
    """One worker's two ends of the edge from a `key_by` to the keyed `step`."""

    def __init__(self, step: str, worker: int, workers: int, mailbox: Mailbox, host: Host) -> None:
        self._step = step
        self._worker = worker
        self._mailbox = mailbox
        self._owners = [owner_of(group, workers) for group in range(KEY_GROUPS)]
        self._credit = {peer: CREDIT_BATCHES for peer in range(workers) if peer != worker}
        self._owed = dict.fromkeys(self._credit, 0)
        self.channels = [
            Channel(host.wake if peer == worker else partial(self._on_taken, peer))
            for peer in range(workers)
        ]
        self._local = self.channels[worker]

    def has_room(self) -> bool:
        return self._local.has_room() and all(self._credit.values())

    def send(self, element: Element) -> None:
        if not isinstance(element, Batch):
            for peer in self._credit:
                self._mailbox.send(peer, Exchanged(self._step, element))
            self._local.send(element)
        elif not self._credit:
            self._local.send(element)
        else:
            self._deal(element)

    def receive(self, sender: int, message: Exchanged | Credit) -> None:
        if isinstance(message, Credit):
            self._credit[sender] += message.batches
        elif isinstance(message.element, bytes):
            self.channels[sender].send(self._unpack(message.element))
        else:
            self.channels[sender].send(message.element)

    def _on_taken(self, peer: int) -> None:
        self._owed[peer] += 1
        if self._owed[peer] == CREDIT_BATCHES // 2:
            self._mailbox.send(peer, Credit(self._step, self._owed[peer]))
            self._owed[peer] = 0

    def _deal(self, batch: Batch) -> None:
        hands: list[list[int]] = [[] for _ in self.channels]
        owners = self._owners
        for index, group in enumerate(batch.groups or ()):
            hands[owners[group]].append(index)
        for peer, hand in enumerate(hands):
            if not hand:
                continue
            part = batch.at(hand)
            if peer == self._worker:
                self._local.send(part)
            else:
                self._credit[peer] -= 1
                self._mailbox.send(peer, Exchanged(self._step, self._pack(part)))

    def _pack(self, batch: Batch) -> bytes:
        try:
            return pack(batch)
        except Exception as error:
            raise self._cannot_cross(error) from error

    def _unpack(self, data: bytes) -> Batch:
        try:
            return unpack(data)
        except Exception as error:
            raise self._cannot_cross(error) from error

    def _cannot_cross(self, error: Exception) -> JobFailed:
        return JobFailed(
            report(
                f'a record on its way to "{self._step}" cannot cross processes: {describe(error)}',
                "before key_by, map it to plain data, or to a class defined at a file's top level",
            )
        )
