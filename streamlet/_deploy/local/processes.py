"""Workers as processes on this machine, joined by socket pairs."""

import resource
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import combinations

from streamlet._api.errors import NOT_USER_CODE, JobFailed, WorkerLost, describe
from streamlet._api.stores import Store
from streamlet._dataflow.messages import Assignment, Envelope, Failed, Stuck
from streamlet._deploy.loader import JobReference
from streamlet._deploy.local.sentinel import StackDumps
from streamlet._deploy.local.sockets import reader_of, socket_pair, write_to
from streamlet._deploy.remote_worker import RemoteCluster, RemoteWorker
from streamlet._deploy.worker_spec import WorkerSpec
from streamlet._scheduler.real import in_background
from streamlet._scheduler.tasks import Host, Task

# -P keeps the working directory from shadowing what the worker imports before the job.
_COMMAND = (sys.executable, "-P", "-m", "streamlet._deploy.local.child")


class ProcessCluster(RemoteCluster):
    """Each worker has a link to the coordinator, one to each peer, and a socket for stack dumps."""

    def __init__(self, job: JobReference, store: Store, host: Host) -> None:
        super().__init__(host)
        self._job = job
        self._store = store
        self._cleanup = ExitStack()

    def start(
        self, assignments: Sequence[Assignment], deliver: Callable[[Envelope], None]
    ) -> Task[None]:
        _allow_many_files()
        ends: list[dict[int, socket.socket]] = [{} for _ in assignments]
        try:
            for one, other in combinations(range(len(assignments)), 2):
                ends[one][other], ends[other][one] = socket_pair()
            for assignment in assignments:
                peers = {peer: end.fileno() for peer, end in ends[assignment.worker].items()}
                self._spawn(RemoteWorker(assignment, deliver, self._host.wake), peers)
        except OSError as error:
            raise JobFailed(
                f"cannot start {len(assignments)} workers ({describe(error)}): "
                "lower --parallelism, or raise this user's limits on files and processes"
            ) from None
        finally:
            for end in (end for peers_of_one in ends for end in peers_of_one.values()):
                end.close()
        yield from ()

    def stop(self) -> Task[None]:
        yield from self._await_exit()
        self._workers = []
        self._cleanup.close()

    def _spawn(self, worker: RemoteWorker, peers: dict[int, int]) -> None:
        (ours, theirs), (dumps_in, dumps_out) = socket_pair(), socket_pair()
        with theirs, dumps_out:
            process = subprocess.Popen(
                (*_COMMAND, str(theirs.fileno())),
                stdin=subprocess.DEVNULL,
                pass_fds=(theirs.fileno(), dumps_out.fileno(), *peers.values()),
                start_new_session=True,  # Ctrl-C is for the coordinator, which stops us in order.
            )
            worker.outbox.send((sys.path, peers, dumps_out.fileno()))
        name = f"worker {worker.assignment.worker}"
        stacks = StackDumps(dumps_in.fileno(), process.pid, NOT_USER_CODE)

        def read_stacks() -> None:
            told_s = 0.0
            with suppress(OSError):
                while stacks.watch():
                    if stacks.held_s > told_s:  # Only a new dump shows that it is still alive.
                        worker.speak_for(Stuck(f"in {name}, {stacks.holdup()}"))
                    told_s = stacks.held_s

        def explain(_: Exception) -> Failed:
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
            reader.join(1)
            return Failed(f"{name} was lost: {_fate(process.returncode)}{stacks.place}", WorkerLost)

        def kill() -> None:
            process.kill()
            process.wait()
            with ours, dumps_in:
                for end in (ours, dumps_in):  # A child that it forked may hold the other ends.
                    with suppress(OSError):
                        end.shutdown(socket.SHUT_RDWR)
                worker.close()
                reader.join()

        reader = in_background(read_stacks)
        worker.listen(reader_of(ours), partial(write_to, ours), explain)
        self._workers.append(worker)
        self._cleanup.callback(kill)
        worker.outbox.send(WorkerSpec(self._job, worker.assignment, self._store))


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
