"""A worker process. Its one argument is the descriptor of its link to the coordinator."""

import ctypes
import faulthandler
import os
import signal
import sys

from streamlet._dataflow.messages import COORDINATOR
from streamlet._deploy.links import Link
from streamlet._deploy.local.main_thread import STOP_SIGNALS, ignore
from streamlet._deploy.remote import Orders
from streamlet._deploy.watchdog import dumping_stacks, tuned_interpreter

_PR_SET_PDEATHSIG = 1


def main() -> None:
    # An orchestrator may signal every process, but only the coordinator can stop in order.
    for number in STOP_SIGNALS:
        signal.signal(number, ignore)
    if sys.platform == "linux":  # Works even while native code holds the interpreter.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    descriptor = int(sys.argv[1])
    coordinator = Link(descriptor)
    try:
        sys.path[:], peers, dumps = coordinator.receive()
        orders: Orders = coordinator.receive()
    except (EOFError, OSError):
        return
    for inherited in (descriptor, dumps, *peers.values()):
        os.set_inheritable(inherited, False)
    faulthandler.enable(dumps)
    links = {peer: Link(end) for peer, end in peers.items()}
    everyone = {COORDINATOR: coordinator, **links}
    if worker := orders.worker(lambda to, sent: everyone[to].send(sent), coordinator.send):
        coordinator.listen(worker.deliver, on_end=lambda: os._exit(1))
        for link in links.values():
            link.listen(worker.deliver, on_end=lambda: None)
        with tuned_interpreter(), dumping_stacks(dumps):
            worker.run()
    sys.stdout.flush()
    coordinator.finish(timeout_s=5)


if __name__ == "__main__":
    main()
