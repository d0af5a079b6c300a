"""One seed, from the first submit until the job has finished and every process is gone."""

import logging
import re
import traceback
from contextlib import contextmanager

from streamlet._plan.validation import plan_of
from streamlet._store.status import DRAIN, request_file
from streamlet._testing.memory_store import MemoryStore
from tests.simulation.audit import Audit
from tests.simulation.jobs import RandomJob
from tests.simulation.runs import Run
from tests.simulation.store import FaultyStore
from tests.simulation.world import Violation, World

TIMEOUTS_TO_FINISH = 12
TIMED_OUT = re.compile("did not complete in|has been silent for")
REFUSED_AFTER_DRAIN = re.compile("fired windows or timers early")
EXITED = re.compile("(?:stopped|finished) at checkpoint ([0-9]+)")
MET_A_RIVAL = re.compile("another run has taken over|already running|may have been replaced")
EXPECTED = re.compile("injected|the head keeps changing|stopped without a last checkpoint")


class Scenario(logging.Handler):
    """Acts as the job's operator, who submits it again whenever it is down."""

    def __init__(self, seed, *, verbose=False):
        super().__init__()
        self.seed = seed
        self.world = world = World(seed, verbose=verbose)
        self.violation = None
        self._model = RandomJob(world)
        self._plan = plan_of(self._model.job)
        self._disk = MemoryStore()
        self._audit = Audit(world, self._model, self._plan, self._disk, self._drain)
        self._store = FaultyStore(world, self._disk, self._audit)
        self._runs = []
        self._submits = 0
        self._finished = False

    def play(self):
        world = self.world
        try:
            with _logging_to(self):
                self._submit()
                world.clock.run(deadline=world.calm_at + TIMEOUTS_TO_FINISH * world.timeout_s)
            if self._runs or not self._finished:
                raise Violation("the job did not finish once the faults had stopped")
            self._audit.finished()  # Again, now that every stale process has had its chance.
        except Violation as violation:
            self.violation = str(violation)
        except Exception:
            self.violation = traceback.format_exc()
        return self

    def story(self):
        """The job, its input, and everything that happened."""
        model = self._model
        kind = "live, then drained" if model.live else "finite"
        yield f"seed {self.seed}: {kind}; bad records: {model.failures.fate}"
        for step in self._plan.steps:
            inputs = ", ".join(edge.label for edge in step.inputs)
            detail = getattr(step, "window", None) or type(getattr(step, "sink", "")).__name__
            detail = f"{step.shape} {step.within or ''}" if step.kind == "join" else detail
            yield f"  step {step.name}({inputs}) {'' if detail == 'str' else detail}".rstrip()
        for history in model.histories.values():
            yield from (f"  {line}" for line in history.describe())
        for time, process, text in self.world.trace:
            yield f"{time:8.3f} {process:<12} {text}".replace("\n", "\n" + " " * 22)
        yield f"VIOLATION: {self.violation}" if self.violation else "every check passed"

    def emit(self, record):
        message = record.getMessage()
        self.world.note(message)
        if "going back to the last checkpoint" in message:
            self._explain(message)
        elif exited := EXITED.search(message):
            self._audit.exited_at(int(exited[1]))

    def _submit(self):
        if not self._finished:
            self._submits += 1
            self._runs.append(
                Run(
                    self.world,
                    f"run{self._submits}",
                    self._plan,
                    self._store,
                    on_end=self._ended,
                    on_pause=self._submit_rival,
                )
            )
            if self.world.strikes("second copy of the job"):
                self._submit_rival(40 * self.world.pace_s)

    def _submit_rival(self, within_s):
        world = self.world
        world.may_duplicate = True
        world.clock.at(world.clock.now + within_s * world.random.random() ** 3, self._submit)

    def _drain(self, run):
        self._disk.write(request_file(run, DRAIN), b"")

    def _ended(self, run):
        self._runs.remove(run)
        if not run.outcome.done():
            self.world.may_duplicate = True
        elif error := run.outcome.exception():
            self.world.note(f"{run.name} EXITS 1: {error}")
            if REFUSED_AFTER_DRAIN.search(str(error)) and not run.cluster.starts:
                self._finish()
            else:
                self._explain(str(error))
        else:
            self.world.note(f"{run.name} EXITS 0")
            if not run.signalled:
                self._finish()
        if not self._runs:
            self._submit()

    def _finish(self):
        self._finished = True
        self._audit.finished()

    def _explain(self, failure):
        """A restart would hide a deadlock or a crash of our own, so each needs a fault as cause."""
        world = self.world
        world.may_duplicate = True
        if Violation.__name__ in failure:  # Raised in a function, and reported as the step's.
            raise Violation(failure)
        if TIMED_OUT.search(failure):
            if world.clock.now > world.disturbed_until + 1.5 * world.timeout_s:
                raise Violation(f"a checkpoint hung with no fault to blame: {failure}")
        elif not (EXPECTED.search(failure) or (self._submits > 1 and MET_A_RIVAL.search(failure))):
            raise Violation(f"a failure that no fault explains: {failure}")


@contextmanager
def _logging_to(handler):
    log = logging.getLogger("streamlet")
    before = log.handlers, log.propagate, log.level
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.handlers, log.propagate, level = before
        log.setLevel(level)
