"""Workers as processes on this machine, joined by socket pairs."""

import logging
import resource
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import combinations

from streamlet._api.errors import NOT_USER_CODE, JobFailed, describe
from streamlet._api.stores import Store
from streamlet._coordinator.coordinator import SILENCE_S
from streamlet._dataflow.messages import Assignment, Envelope, Failed, Stuck
from streamlet._deploy.links import Link
from streamlet._deploy.loader import JobReference
from streamlet._deploy.local.sentinel import StackDumps
from streamlet._deploy.remote import LogLine, Orders
from streamlet._scheduler.tasks import Host, Task, sleep
from streamlet._worker.worker import CLOSE_TIMEOUT_S

# -P keeps the working directory from shadowing what the worker imports before the job.
_COMMAND = (sys.executable, "-P", "-m", "streamlet._deploy.local.child")


class ProcessCluster:
    silence_s = SILENCE_S

    def __init__(self, job: JobReference, store: Store, host: Host) -> None:
        self._job = job
        self._store = store
        self._host = host
        self._processes: list[subprocess.Popen[bytes]] = []
        self._links: list[Link] = []
        self._listening: set[Link] = set()

    def start(
        self, assignments: Sequence[Assignment], deliver: Callable[[Envelope], None]
    ) -> Task[None]:
        _allow_many_files()
        ends: list[dict[int, socket.socket]] = [{} for _ in assignments]
        try:
            for one, other in combinations(range(len(assignments)), 2):
                ends[one][other], ends[other][one] = socket.socketpair()
            for assignment in assignments:
                peers = {peer: end.fileno() for peer, end in ends[assignment.worker].items()}
                self._spawn(assignment, peers, deliver)
        except OSError as error:
            raise JobFailed(
                f"cannot start {len(assignments)} workers ({describe(error)}): "
                "lower --parallelism, or raise this user's limits on files and processes"
            ) from None
        finally:
            for end in (end for peers_of_one in ends for end in peers_of_one.values()):
                end.close()
        yield from ()

    def send(self, worker: int, envelope: Envelope, /) -> None:
        if worker < len(self._links):
            self._links[worker].send(envelope)

    def stop(self) -> Task[None]:
        yield from sleep(self._host, CLOSE_TIMEOUT_S + 0.5, unless=lambda: not self._listening)
        for process in self._processes:
            process.kill()
            process.wait()
        self._processes, self._links, self._listening = [], [], set()

    def _spawn(
        self, assignment: Assignment, peers: dict[int, int], deliver: Callable[[Envelope], None]
    ) -> None:
        ours, theirs = socket.socketpair()
        dumps_in, dumps_out = socket.socketpair()
        with theirs, dumps_out:
            dumps = dumps_out.fileno()
            process = subprocess.Popen(
                (*_COMMAND, str(theirs.fileno())),
                stdin=subprocess.DEVNULL,
                pass_fds=(theirs.fileno(), dumps, *peers.values()),
                start_new_session=True,  # Ctrl-C is for the coordinator, which stops us in order.
            )
        link = Link(ours.detach())
        self._processes.append(process)
        self._links.append(link)
        self._listening.add(link)

        def on_message(message: Envelope | LogLine) -> None:
            if isinstance(message, LogLine):
                message.replay()
            else:
                deliver(message)

        def tell(message: Stuck | Failed) -> None:
            deliver(Envelope(assignment.owner, assignment.worker, message))

        stacks = StackDumps(dumps_in.fileno(), NOT_USER_CODE)

        def read_stacks() -> None:
            with dumps_in:
                while stacks.read():
                    if stacks.held_s:
                        tell(Stuck(f"in worker {assignment.worker}, {stacks.holdup()}"))

        reader = threading.Thread(target=read_stacks, name="streamlet-link", daemon=True)
        reader.start()

        def on_end() -> None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
            reader.join(1)
            fate = _fate(process.returncode) + stacks.place
            tell(Failed(f"worker {assignment.worker} was lost: {fate}", True, lost=True))
            self._listening.discard(link)
            self._host.wake()

        link.listen(on_message, on_end)
        link.send((sys.path, peers, dumps))
        link.send(
            Orders(
                self._job,
                assignment,
                self._store,
                logging.getLogger("streamlet").getEffectiveLevel(),
            )
        )


def _fate(code: int | None) -> str:
    if code is None:
        return "it closed its connection"
    if code == -signal.SIGKILL:
        return "it was killed (SIGKILL), perhaps for lack of memory"
    if code < 0:
        return f"it died of signal {-code} ({signal.strsignal(-code)})"
    return f"it exited with code {code}"


def _allow_many_files() -> None:
    """Every two workers share a socket pair, which passes the usual soft limit at 32 workers."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
