"""Keeps one job submitted, as an orchestrator would, and notices when it exits unasked."""

import contextlib
import json
import signal
import subprocess
import time
from pathlib import Path

import psutil

from tests.chaos.audit import Violation
from tests.support.processes import Streamlet

PATIENCE_S = 240
FLAGS = (
    *("--parallelism", 2),
    *("--on-bad-record", "dead-letter"),
    *("--checkpoint-interval", "1s"),
    *("--checkpoint-timeout", "1m"),
    *("--stop-timeout", "1m"),
    *("--state-memory", "8KiB"),
)


class Outages:
    """Remembers when something that a job needs in order to start was last away."""

    def __init__(self):
        self._ends = []

    @contextlib.contextmanager
    def during(self):
        end = [float("inf")]
        self._ends.append(end)
        try:
            yield
        finally:
            end[0] = time.monotonic()

    def any_since(self, at_s):
        return any(end_s >= at_s for (end_s,) in self._ends)


class Deployment:
    def __init__(self, guarantee, folder, checkpoints, lake, endpoints, chance):
        self.run = None
        self.scratch = folder / "scratch"
        """Its temporary folder, for state that has left memory and files that are still open."""
        self.scratch.mkdir()
        self.outages = Outages()
        self.submits = self.refused_starts = 0
        self._guarantee, self._checkpoints, self._chance = guarantee, checkpoints, chance
        self._lake = lake
        self._command = Streamlet(folder)
        # As threads come and go, each of glibc's arenas grows to its own peak, like a slow leak.
        self._env = {**endpoints, "TMPDIR": str(self.scratch), "MALLOC_ARENA_MAX": "1"}

    def submit(self):
        self.submits += 1
        self._submitted_at = time.monotonic()
        self._earlier_runs = set(self._checkpoints.glob("runs/*"))
        arguments = self._guarantee, self._chance.choice(["polling", "fan-out"]), self._lake
        job = Path(__file__).with_name("job.py")
        self.run = self._command.start(
            "submit", job, "--checkpoints", self._checkpoints, *FLAGS, "--", *arguments,
            env=self._env,
        )  # fmt: skip

    def keep_up(self):
        """A job may refuse to start during an outage. Once it runs, it has to outlast any."""
        if self.run is None or self.run.code is None:
            return
        log = self.run.stderr
        has_run = "nothing is lost: the job resumes" in log
        if self.run.code != 1 or has_run or not self.outages.any_since(self._submitted_at):
            raise Violation(f"the job exited {self.run.code} unasked:\n{log[-2000:]}")
        self.refused_starts += 1
        self.submit()

    def running_status(self):
        """It is empty unless the current run is in the phase `running`."""
        for folder in set(self._checkpoints.glob("runs/*")) - self._earlier_runs:
            with contextlib.suppress(FileNotFoundError):
                status = json.loads((folder / "status.json").read_bytes())
                return status if status["phase"] == "running" else {}
        return {}

    def ask_to_rescale(self, workers):
        return self._command.start("rescale", self._checkpoints, "--parallelism", workers)

    def processes(self):
        """The coordinator, and then its workers."""
        if run := self.run:
            with contextlib.suppress(psutil.NoSuchProcess):
                coordinator = psutil.Process(run.process.pid)
                return [coordinator, *coordinator.children()]
        return []

    def abandon(self):
        """Give up the current run, whose exit is no surprise from now on."""
        self.keep_up()
        run, self.run = self.run, None
        return run

    def stop(self):
        run = self.abandon()
        # A Python that is still starting handles no signal. Once it has logged, it does.
        run.wait_until(lambda: run.stderr, "the job's first log line", PATIENCE_S)
        return await_exit(run.signal(signal.SIGTERM), "a job that was told to stop")

    def close(self):
        self._command.kill_all()


def await_exit(run, who):
    try:
        return run.wait(timeout_s=PATIENCE_S)
    except subprocess.TimeoutExpired:
        raise Violation(f"{who} hangs:\n{run.stderr[-2000:]}") from None
