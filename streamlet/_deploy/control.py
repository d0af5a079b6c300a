"""Acts on a job through its checkpoint directory: stop, savepoint and rewind."""

import time
from collections.abc import Iterator
from datetime import datetime
from typing import Literal
from uuid import uuid4

from msgspec.structs import replace

from streamlet._api.errors import JobFailed
from streamlet._api.options import Options
from streamlet._api.stores import Store
from streamlet._coordinator.lease import Tenure
from streamlet._scheduler.real import RealHost
from streamlet._scheduler.tasks import Task
from streamlet._store.checkpoints import existing_head, kept_manifest, read_head, read_manifest
from streamlet._store.retrying import StoreCalls
from streamlet._store.savepoints import check_target, rewound, write_savepoint
from streamlet._store.status import DRAIN, SAVEPOINT, STOP, Status, read_status, request_file


def follow(store: Store, run: str) -> Iterator[Status | None]:
    """Yield a run's status again and again, until it has ended, died or fallen silent."""
    beat, heard_at = None, time.monotonic()
    while True:
        head, _ = read_head(store)
        if head.run != run or head.released or store.is_present(run) is False:
            return
        status = read_status(store, run)
        if status and status.beat != beat:
            beat, heard_at = status.beat, time.monotonic()
        elif time.monotonic() - heard_at > store.silence_s:
            return
        yield status
        time.sleep(store.heartbeat_s / 5)


def stop(store: Store, *, drain: bool) -> Literal["stopped", "finished", "not running"]:
    """Ask the running job to stop, and wait until it has."""
    head, _ = read_head(store)
    if not head.run:
        existing_head(store)
    if head.released or store.is_present(head.run) is False:
        if drain:
            raise JobFailed(f"no job is running in {store.location}: submit it, then drain it")
        return "not running"
    store.write(request_file(head.run, DRAIN if drain else STOP), b"")
    for _ in follow(store, head.run):
        pass
    status = read_status(store, head.run)
    if status and (status.phase == "stopped" or status.phase == "finished"):
        if drain and not status.drained:
            raise JobFailed(
                "the job was already stopping, and fired no window: submit it, then drain it"
            )
        return status.phase
    reason = status and status.error
    raise JobFailed(f"the job did not stop cleanly: {reason or 'it died, or does not answer'}")


def savepoint(store: Store, target: Store, number: int | None) -> int:
    """Copy a checkpoint: the one with this number, or a fresh one if the job is running."""
    head = existing_head(store)
    check_target(target)
    if number is not None:
        file = kept_manifest(store, head, number)
        # A checkpoint has a successor only once its transactions are committed.
        return _copy(store, file, target, committed=file != head.manifests[0])

    name = f"{SAVEPOINT}{uuid4().hex}"
    asked = False
    try:
        for status in follow(store, head.run):
            if not asked:
                asked = True
                store.write(request_file(head.run, name), b"")
            if status and name in status.savepoints:
                return _copy(store, status.savepoints[name], target, committed=True)
    finally:
        if asked:
            store.delete(request_file(head.run, name))
    return _copy(store, existing_head(store).manifests[0], target, committed=False)


def _copy(store: Store, file: str, target: Store, *, committed: bool) -> int:
    manifest = read_manifest(store, file)
    write_savepoint(store, replace(manifest, committed=manifest.committed or committed), target)
    return manifest.number


def rewind(store: Store, source: str, to: datetime) -> None:
    existing_head(store)
    host = RealHost()
    tenure = Tenure(StoreCalls(host, store, Options().checkpoint_timeout_s), host)

    def publish() -> Task[None]:
        yield from tenure.peek()
        yield from tenure.await_vacancy()
        try:
            publisher = yield from tenure.take()
            manifest = yield from publisher.load()
            assert manifest
            yield from publisher.publish(rewound(manifest, store, source, to))
        except Exception:
            yield from tenure.release()
            raise
        yield from tenure.release()

    host.run(publish())
