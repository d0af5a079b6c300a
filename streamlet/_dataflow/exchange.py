"""Takes records to other workers, which grant credit so that no queue grows without bound."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from streamlet._api.errors import JobFailed, describe, report
from streamlet._api.steps import Routing
from streamlet._dataflow.channels import Channel
from streamlet._dataflow.elements import Batch, Element
from streamlet._dataflow.mailbox import Mailbox
from streamlet._dataflow.messages import Credit, EdgeId, Exchanged
from streamlet._dataflow.serialization import pack, unpack
from streamlet._state.keys import KEY_GROUPS, key_groups, owner_of

CREDIT_BATCHES = 8
"""How many batches one worker may have on their way to one step of another."""


class Exchange:
    """One worker's two ends of an edge that is routed by key or to all.

    It is the sending operator's `Output`. The receiving operator reads `channels`, one for each
    worker, which the worker fills by calling `receive` with what the others have sent.
    """

    def __init__(
        self,
        edge: EdgeId,
        routing: Routing,
        workers: int,
        mailbox: Mailbox,
        new_channel: Callable[[Callable[[], None]], Channel],
    ) -> None:
        self._edge = edge
        self._routing = routing
        self._mailbox = mailbox
        self._owners = [owner_of(group, workers) for group in range(KEY_GROUPS)]
        self._credit = {peer: CREDIT_BATCHES for peer in range(workers) if peer != mailbox.address}
        self._owed = dict.fromkeys(self._credit, 0)
        self.channels = [
            new_channel(partial(self._on_taken, peer) if peer in self._credit else mailbox.wake)
            for peer in range(workers)
        ]
        self._local = self.channels[mailbox.address]

    def has_room(self) -> bool:
        return self._local.has_room() and all(self._credit.values())

    def send(self, element: Element) -> None:
        for peer, part in self._partition(element):
            if peer == self._mailbox.address:
                self._local.send(part)
            elif isinstance(part, Batch):
                self._credit[peer] -= 1
                self._mailbox.send(peer, Exchanged(self._edge, self._convert(pack, part)))
            else:
                self._mailbox.send(peer, Exchanged(self._edge, part))

    def receive(self, sender: int, message: Exchanged | Credit) -> None:
        if isinstance(message, Credit):
            self._credit[sender] += message.batches
        elif isinstance(message.element, bytes):
            self.channels[sender].send(self._convert(unpack, message.element))
        else:
            self.channels[sender].send(message.element)

    def _on_taken(self, peer: int) -> None:
        self._owed[peer] += 1
        if self._owed[peer] == CREDIT_BATCHES // 2:
            self._mailbox.send(peer, Credit(self._edge, self._owed[peer]))
            self._owed[peer] = 0

    def _partition(self, element: Element) -> Iterator[tuple[int, Element]]:
        """What each worker gets. Watermarks and barriers go to all, whatever the routing."""
        if not (isinstance(element, Batch) and self._routing is Routing.BY_KEY and self._credit):
            return ((peer, element) for peer in range(len(self.channels)))
        indexes: list[list[int]] = [[] for _ in self.channels]
        owners = self._owners
        for index, group in enumerate(key_groups(element.keys or ())):
            indexes[owners[group]].append(index)
        return ((peer, element.at(theirs)) for peer, theirs in enumerate(indexes) if theirs)

    def _convert(self, convert: Callable[[Any], Any], content: Batch | bytes) -> Any:
        try:
            return convert(content)
        except Exception as error:
            problem = f'a record on its way to "{self._edge[0]}" cannot cross processes'
            fix = "before key_by, map it to plain data, or to a class defined at a file's top level"
            raise JobFailed(report(f"{problem}: {describe(error)}", fix)) from error
