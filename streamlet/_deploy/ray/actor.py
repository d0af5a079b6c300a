"""The actor that one worker lives in."""

import hashlib
import os
import pickle
import sys
import threading
from collections import defaultdict
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.actor import ActorHandle

from streamlet._api.errors import as_job_failure
from streamlet._dataflow.messages import COORDINATOR, Envelope, Failed
from streamlet._deploy.ray.faults import in_short, is_outage
from streamlet._deploy.ray.job_bundle import Parcel
from streamlet._deploy.ray.printing import printing_to
from streamlet._deploy.ray.streams import PIECE_BYTES, Inbox, Outbox, in_background, pump
from streamlet._deploy.remote import Orders
from streamlet._deploy.watchdog import HostedWorker, tuned_interpreter


class Posting(NamedTuple):
    owner: str
    worker: int
    orders: bytes
    """Pickled, since a store's class may be in the job's folder."""
    parcel: "ray.ObjectRef[Parcel]"
    directory: Path | None
    """The submitter's working directory, for a worker on its node."""


@cache
def release() -> str:
    """With a digest, since installs from two commits may have one version."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[2].rglob("*.py")):
        digest.update(path.read_bytes())
    return f"{version('streamlet')} ({digest.hexdigest()[:8]})"


class StreamletWorker:
    """Each concurrency group has a thread, so user code never holds up a message."""

    def __init__(self) -> None:
        self._outboxes: dict[int, Outbox] = {COORDINATOR: Outbox()}
        self._inboxes: dict[int, Inbox] = defaultdict(Inbox)
        self._worker: HostedWorker | None = None
        self._loaded = threading.Event()

    def introduce(self) -> tuple[str, str, str]:
        """Called before releases are compared, so it must never change."""
        address = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        return release(), ray.get_runtime_context().get_node_id(), address

    @ray.method(concurrency_group="work")
    def run(self, posting: Posting, actors: list[ActorHandle[Any]]) -> None:
        coordinator = self._outboxes[COORDINATOR]

        def fail(text: str, restartable: bool) -> None:
            coordinator.send(Envelope(posting.owner, posting.worker, Failed(text, restartable)))

        def lose(peer: int, error: Exception) -> None:
            text = f"worker {peer} was lost to worker {posting.worker}: {in_short(error)}"
            fail(text, is_outage(error))

        try:
            for peer, actor in enumerate(actors):
                if peer != posting.worker:
                    outbox = self._outboxes[peer] = Outbox()
                    in_background(pump, outbox, posting.worker, actor, partial(lose, peer))
            self._work(posting)
        except BaseException as error:
            fail(str(as_job_failure(error, f"worker {posting.worker} failed")), False)
        finally:
            self._loaded.set()
            coordinator.close()

    def receive(self, sender: int, *pieces: bytes) -> None:
        self._loaded.wait()
        if worker := self._worker:
            for envelope in self._inboxes[sender].feed(b"".join(pieces)):
                worker.deliver(envelope)

    @ray.method(concurrency_group="speak")
    def speak(self) -> bytes:
        """The coordinator is no actor and cannot be called, so it keeps asking."""
        return self._outboxes[COORDINATOR].take(PIECE_BYTES)

    def _work(self, posting: Posting) -> None:
        coordinator = self._outboxes[COORDINATOR]
        sys.stdout = printing_to(coordinator)
        context = ray.get_runtime_context()
        copies = Path(context.get_temp_dir(), context.get_session_name(), "streamlet")
        job = ray.get(posting.parcel).unpack(copies)
        if posting.directory:
            os.chdir(posting.directory)
        orders: Orders = replace(pickle.loads(posting.orders), job=job)
        self._worker = orders.worker(
            lambda to, sent: self._outboxes[to].send(sent), coordinator.send
        )
        self._loaded.set()
        if self._worker:
            with tuned_interpreter():
                self._worker.run()
        sys.stdout.flush()
