"""One run's hold on a checkpoint directory: waiting for it, taking it, and giving it back."""

from contextlib import ExitStack
from functools import partial

from streamlet._api.errors import InvalidJob, JobFailed, log
from streamlet._api.times import format_duration
from streamlet._coordinator.publisher import Publisher
from streamlet._scheduler.tasks import Host, Task, race, sleep
from streamlet._store.checkpoints import read_head
from streamlet._store.liveness import Liveness
from streamlet._store.manifest import Head
from streamlet._store.ownership import Owner
from streamlet._store.retrying import FIRST_CONTACT_S, StoreCalls
from streamlet._store.status import forget_run

RELEASE_TIMEOUT_S = 3.0


class Lease:
    """A submit calls `peek`, `wait_until_free`, `take` at each start, and `release` at its end."""

    def __init__(self, calls: StoreCalls, host: Host) -> None:
        self.run = f"{host.random.getrandbits(48):012x}"
        self.has_owned = False
        self._calls = calls
        self._store = calls.store
        self._host = host
        self._attempts = 0
        self._predecessor = ""
        self._presence = ExitStack()

    def peek(self) -> Task[Head]:
        """Read the head, leaving nothing behind."""
        head, _ = yield from self._calls.call(partial(read_head, self._store), FIRST_CONTACT_S)
        if head.savepoint:
            raise InvalidJob(
                f"{self._store.location} is a savepoint, which no job may change: "
                "pass it as --from, with an empty directory as --checkpoints"
            )
        return head

    def wait_until_free(self) -> Task[None]:
        """Return once the last owner is known to be gone. Fail if its heartbeat moves."""
        store, host = self._store, self._host
        yield from self._calls.call(store.check, FIRST_CONTACT_S)
        seen = Liveness(store, host.now)
        if not (yield from self._calls.call(seen.look)).is_gone:
            wait = format_duration(store.silence_s)
            log.info("waiting up to %s to see if the job in %s is alive", wait, store.location)
        while not seen.is_gone:
            if seen.has_moved:
                raise JobFailed(
                    f"a job is already running in {store.location}: "
                    f"stop it with `streamlet stop {store.location}`, or give another directory"
                )
            yield from sleep(host, store.heartbeat_s)
            yield from self._calls.call(seen.look)
        self._predecessor = seen.head.run
        yield from self._calls.call(lambda: self._presence.enter_context(store.presence(self.run)))

    def take(self) -> Task[Publisher]:
        """Every start and restart takes a new token, which shuts the one before out."""
        self._attempts += 1
        owner = Owner(self._store, self.run, self._attempts)
        head = yield from self._calls.call(partial(owner.take, self._predecessor))
        if not self.has_owned:
            self.has_owned = True
            yield from self._calls.try_once(partial(forget_run, self._store, self._predecessor))
        return Publisher(owner, head, self._calls, self._host)

    def release(self) -> Task[None]:
        """Best effort: a run that cannot release is taken over like one that died."""
        yield from race(self._calls.try_once(self._release), sleep(self._host, RELEASE_TIMEOUT_S))

    def _release(self) -> None:
        with self._presence:
            if self._attempts and read_head(self._store)[0].run == self.run:
                Owner(self._store, self.run, self._attempts).release()
            elif self._attempts:
                forget_run(self._store, self.run)
