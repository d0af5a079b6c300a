"""One worker, in the coordinator's own process."""

from collections.abc import Callable, Sequence

from streamlet._api.errors import JobFailed
from streamlet._api.stores import Store
from streamlet._dataflow.messages import Assignment, Envelope
from streamlet._deploy.cluster import EXIT_TIMEOUT_S, Cluster
from streamlet._deploy.local.main_thread import MainThread
from streamlet._deploy.watchdog import WatchedWorker
from streamlet._plan.plan import Plan
from streamlet._scheduler.tasks import Host, Task, sleep
from streamlet._worker.worker import CLOSE_TIMEOUT_S


class InlineCluster(Cluster):
    """Its worker runs on the main thread. One that will not stop is interrupted, not killed."""

    def __init__(self, plan: Plan, store: Store, host: Host, main: MainThread) -> None:
        self._plan = plan
        self._store = store
        self._host = host
        self._main = main
        self._worker: WatchedWorker | None = None

    def start(
        self, assignments: Sequence[Assignment], deliver: Callable[[Envelope], None]
    ) -> Task[None]:
        worker = WatchedWorker(
            self._plan, assignments[0], self._store, lambda _, sent: deliver(sent)
        )
        self._worker = worker

        def run() -> None:
            try:
                worker.run()
            finally:
                if self._worker is worker:
                    self._worker = None
                self._host.wake()

        self._main.submit(run)
        yield from ()

    def send(self, worker: int, envelope: Envelope, /) -> None:
        if running := self._worker:
            running.deliver(envelope)

    def stop(self) -> Task[None]:
        yield from sleep(self._host, EXIT_TIMEOUT_S, unless=lambda: not self._worker)
        if self._worker and self._main.interrupt():
            yield from sleep(self._host, CLOSE_TIMEOUT_S, unless=lambda: not self._worker)
            if self._worker:
                raise JobFailed(
                    "a function neither returns nor can be interrupted, so the job cannot restart: "
                    "give its calls a timeout, or use --parallelism 2, whose workers can be killed"
                )
        self._worker = None
