"""A worker on a real thread, with a watchdog beside it."""

import sys
import threading

from streamlet._api.errors import is_user_code
from streamlet._api.stores import Store
from streamlet._api.times import format_duration
from streamlet._dataflow.messages import COORDINATOR, Assignment, Send, Stuck
from streamlet._deploy.interpreter import tuned_interpreter
from streamlet._plan.plan import Plan
from streamlet._scheduler.real import RealHost, in_background
from streamlet._worker.worker import Worker

STUCK_AFTER_S = 1.0


class WatchedWorker:
    """While a step keeps the thread, the worker cannot report, so a second thread does."""

    def __init__(self, plan: Plan, assignment: Assignment, store: Store, send: Send) -> None:
        self._host = RealHost()
        self._worker = Worker(plan, assignment, self._host, store, send)
        self._stuck_after_s = min(STUCK_AFTER_S, assignment.options.checkpoint_timeout_s / 4)
        self.deliver = self._worker.mailbox.deliver

    def run(self) -> None:
        """Run the user's code on this thread, until the worker is shut down or fails."""
        ended = threading.Event()
        in_background(self._watch, threading.get_ident(), ended)
        try:
            with tuned_interpreter():
                self._host.run(self._worker.run())
        finally:
            ended.set()

    def _watch(self, thread: int, ended: threading.Event) -> None:
        while not ended.wait(self._stuck_after_s / 2):
            operator, since = self._worker.running or (None, self._host.now())
            if operator and (took_s := self._host.now() - since) >= self._stuck_after_s:
                step, took = operator.running_step(), format_duration(took_s)
                holdup = f'"{step}" has not returned for {took}{_line_of(thread)}'
                self._worker.mailbox.send(COORDINATOR, Stuck(holdup))


def _line_of(thread: int) -> str:
    frame = sys._current_frames().get(thread)
    while frame and not is_user_code(frame.f_code.co_filename):
        frame = frame.f_back
    return f", at {frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""
