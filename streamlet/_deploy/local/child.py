"""A worker process. Its one argument is the descriptor of its link to the coordinator."""

import ctypes
import faulthandler
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from streamlet._dataflow.messages import COORDINATOR, Envelope
from streamlet._deploy.interpreter import tuned_interpreter
from streamlet._deploy.links import Outbox, messages_from, pump
from streamlet._deploy.local.signals import STOP_SIGNALS, ignore
from streamlet._deploy.local.sockets import reader_of, write_to
from streamlet._deploy.local.stack_dumps import dumping_stacks
from streamlet._deploy.watchdog import WatchedWorker
from streamlet._deploy.worker_spec import WorkerSpec
from streamlet._scheduler.real import in_background

_PR_SET_PDEATHSIG = 1


def main() -> None:
    # An orchestrator may signal every process, but only the coordinator can stop in order.
    for number in STOP_SIGNALS:
        signal.signal(number, ignore)
    if sys.platform == "linux":  # Works even while native code holds the interpreter.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    coordinator = socket.socket(fileno=int(sys.argv[1]))
    received = messages_from(reader_of(coordinator))
    try:
        sys.path[:], peers, dumps = next(received)
        spec: WorkerSpec = next(received)
    except OSError:
        return
    faulthandler.enable(dumps)
    for inherited in (coordinator.fileno(), dumps, *peers.values()):
        os.set_inheritable(inherited, False)
    ends = {COORDINATOR: coordinator} | {n: socket.socket(fileno=end) for n, end in peers.items()}
    outboxes = {address: Outbox() for address in ends}
    pumps = {n: in_background(pump, outboxes[n], partial(write_to, end)) for n, end in ends.items()}
    if worker := spec.load(outboxes):
        in_background(_forward, received, worker, True)
        for peer in peers:
            in_background(_forward, messages_from(reader_of(ends[peer])), worker, False)
        with dumping_stacks(dumps):
            worker.run()
    sys.stdout.flush()
    outboxes[COORDINATOR].close()
    pumps[COORDINATOR].join(5)


def _forward(envelopes: Iterator[Envelope], worker: WatchedWorker, from_coordinator: bool) -> None:
    with suppress(OSError):
        for envelope in envelopes:
            worker.deliver(envelope)
    if from_coordinator:  # It is gone. A peer that is gone is for the coordinator to notice.
        os._exit(1)


if __name__ == "__main__":
    with tuned_interpreter():
        main()
