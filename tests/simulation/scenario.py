"""One seed, from the first submit until the job has finished and every process is gone."""

import logging
import re
import traceback
from contextlib import contextmanager
from functools import partial

from tests.simulation.deployment import Deployment
from tests.simulation.files import PREFIX
from tests.simulation.runs import Run
from tests.simulation.setting import Setting
from tests.simulation.world import A_WHILE_S, Violation, World

TIMEOUTS_TO_FINISH = 12
TIMED_OUT = re.compile("did not complete in|has been silent for")
REFUSED_AFTER_DRAIN = re.compile("fired windows or timers early")
FELL_BACK = re.compile("going back to [0-9]+ worker")
REFUSED_GAP = re.compile("would skip records")
BROKEN_MIGRATION = re.compile("the migration is broken")
EXITED = re.compile("(?:stopped|finished) at checkpoint ([0-9]+)")
MET_A_RIVAL = re.compile(
    "another run (has )?taken (the job )?over|already running|may have been replaced"
)
EXPECTED = re.compile("injected|the head keeps changing|stopped without a last checkpoint")
READ_TOOK_LONG = "for a read of"
REAL_PATH = re.compile(rf"\S*{PREFIX}\S*")


class Scenario(logging.Handler):
    """Acts as the job's operator, who submits it again whenever it is down, and may change it."""

    def __init__(self, seed, *, verbose=False):
        super().__init__()
        self.seed = seed
        self.world = World(seed, verbose=verbose)
        self.violation = None
        self._setting = setting = Setting(self.world)
        self._deployment = deployment = Deployment(setting, self._drain)
        self._runs = []
        self._submits = 0
        self._finished = False
        methods = {
            "savepoint": deployment.move_to_savepoint,
            "deploy": deployment.deploy,
            "gap": deployment.lose_records,
            "rewind": deployment.rewind,
        }
        self._changes = [methods[change] for change in setting.changes]
        self._is_changing = False
        self._when_down = None
        """While there is a change here, nothing is submitted."""
        self._reads_until_change = 0
        for name in setting.names:
            setting.sources[name].on_read = self._count_reads

    def play(self):
        world = self.world
        try:
            with _logging_to(self), world.cleanup:
                self._resume()
                world.clock.run(deadline=world.calm_at + TIMEOUTS_TO_FINISH * world.timeout_s)
                if self._runs or not self._finished:
                    raise Violation("the job did not finish once the faults had stopped")
                # Again, now that every stale process has had its chance.
                self._deployment.audit.finished()
        except Violation as violation:
            self.violation = str(violation)
        except Exception:
            self.violation = traceback.format_exc()
        return self

    def story(self):
        """The job, its input, and everything that happened."""
        setting = self._setting
        kind = "live, then drained" if setting.live else "finite"
        yield f"seed {self.seed}: {kind}; bad records: {setting.failures.fate}"
        for step in self._deployment.plan.steps:
            inputs = ", ".join(edge.label for edge in step.inputs)
            detail = getattr(step, "window", None) or type(getattr(step, "sink", "")).__name__
            detail = f"{step.shape} {step.within or ''}" if step.kind == "join" else detail
            yield f"  step {step.name}({inputs}) {'' if detail == 'str' else detail}".rstrip()
        for history in setting.histories.values():
            yield from (f"  {line}" for line in history.describe())
        for time, process, text in self.world.trace:
            text = REAL_PATH.sub("FILE", text).replace("\n", "\n" + " " * 22)
            yield f"{time:8.3f} {process:<12} {text}"
        yield f"VIOLATION: {self.violation}" if self.violation else "every check passed"

    def emit(self, record):
        message = record.getMessage()
        self.world.note(message)
        if "going back to the last checkpoint" in message:
            self.world.reach("a restart")
            self._explain(message)
        elif FELL_BACK.search(message):
            self._explain(message)
        elif message.startswith("rescaled to"):
            self.world.reach("a rescale by itself" if self._setting.scales_itself else "a rescale")
        elif exited := EXITED.search(message):
            self._deployment.audit.exited_at(int(exited[1]))

    def _submit(self):
        if not (self._finished or self._when_down):
            self._submits += 1
            name = f"run{self._submits}"
            hooks = {"on_end": self._ended, "on_pause": self._submit_rival}
            self._runs.append(Run(self._setting, name, self._deployment, **hooks))
            if self.world.strikes("second copy of the job"):
                self._submit_rival(40 * self.world.pace_s)

    def _submit_rival(self, within_s):
        world = self.world
        world.may_duplicate = True
        world.clock.at(world.clock.now + within_s * world.random.random() ** 3, self._submit)

    def _drain(self, run):
        if not self._is_changing:
            self._deployment.request_drain(run)

    def _count_reads(self, records):
        if self._setting.rescales and self.world.random.random() < 0.25:
            self._deployment.request_rescale(self.world.random.randint(1, 3))
        self._reads_until_change -= records
        if self._changes and self._reads_until_change <= 0 and not self._is_changing:
            self._is_changing = True
            world, change = self.world, self._changes.pop(0)
            stop = partial(self._stop_for, change)
            if change == self._deployment.move_to_savepoint and self._setting.live:
                stop = partial(self._deployment.request_savepoint, stop)
            turns = world.random.uniform(0, 30 if self._setting.live else 10)
            world.clock.at(world.clock.now + turns * world.pace_s, stop)

    def _stop_for(self, change):
        self._when_down, kills = change, self.world.random.random() < 0.25
        for run in self._runs:
            run.kill() if kills else run.signal()

    def _once_quiet(self, action):
        """End every process that was left behind, and wait for the writes that are on their way."""
        for process in self.world.processes:
            process.halt()
        self.world.clock.at(self.world.clock.now + A_WHILE_S, action)

    def _change(self):
        steps = self._deployment.audit.newest.steps.values()
        if any(getattr(step, "fired_early", False) for step in steps):
            self._resume()
        else:
            self._when_down(partial(self._once_quiet, self._resume))

    def _resume(self):
        records = sum(len(self._setting.histories[name].events) for name in self._setting.names)
        self._reads_until_change = self.world.random.uniform(0.3, 1) * records
        self._reads_until_change /= len(self._setting.changes) or 1
        self._is_changing, self._when_down = False, None
        self._submit()

    def _ended(self, run):
        self._runs.remove(run)
        if not run.outcome.done():
            self.world.may_duplicate = True
        elif error := run.outcome.exception():
            self.world.note(f"{run.name} EXITS 1: {error}")
            self._failed(run, str(error))
        else:
            self.world.note(f"{run.name} EXITS 0")
            if not run.signalled:
                self._finish()
        if not (self._runs or self._finished):
            self._once_quiet(self._change) if self._when_down else self._submit()

    def _failed(self, run, error):
        if REFUSED_AFTER_DRAIN.search(error) and not run.cluster.starts:
            self._finish()
        elif REFUSED_GAP.search(error):
            self._deployment.accept_gap()
        else:
            self._explain(error)
            if BROKEN_MIGRATION.search(error):
                self._is_changing = True
                self._stop_for(self._deployment.roll_back)

    def _finish(self):
        self._finished = True
        self._deployment.audit.finished()

    def _allow_more_time(self):
        """All that a drain fires is ahead of one barrier, so only a longer timeout helps."""
        world = self.world
        self._deployment.timeout_s = 4 * world.timeout_s
        world.calm_at = world.clock.now
        for run in self._runs:
            world.clock.at(0, run.kill)

    def _explain(self, failure):
        """A restart would hide a deadlock or a crash of our own, so each needs a fault as cause."""
        world = self.world
        world.may_duplicate = True
        if Violation.__name__ in failure:  # Raised in a function, and reported as the step's.
            raise Violation(failure)
        if TIMED_OUT.search(failure):
            if world.clock.now > world.disturbed_until + 1.5 * world.timeout_s:
                if world.clock.now > world.bad_row_at + 2 * A_WHILE_S:
                    raise Violation(f"a checkpoint hung with no fault to blame: {failure}")
                self._allow_more_time()
        elif READ_TOOK_LONG in failure and world.reached & {"read hangs", "call hangs"}:
            return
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
