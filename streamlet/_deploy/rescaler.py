"""Changes the number of workers between two attempts: on request, or to follow the load."""

import re
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import msgspec

from streamlet._api.errors import JobFailed, log, report
from streamlet._api.options import MAX_PARALLELISM
from streamlet._api.times import format_duration
from streamlet._coordinator.submission import Submission
from streamlet._deploy.cluster import Cluster
from streamlet._deploy.scaling_rule import MAX_PATIENCE, SAMPLES_A_WINDOW, Sample, advise
from streamlet._scheduler.tasks import WHEN_WOKEN, Task, sleep, until, wall_datetime
from streamlet._store.status import RESCALE, RescaleStatus, Status
from streamlet._watch.formatting import counted

KEPT_MOVES = 20
_REQUEST = re.compile(rf"{RESCALE}([0-9]{{1,9}})-.*")


def out_of_range(workers: int, allowed: tuple[int, int] | None) -> str | None:
    least, most = allowed or (1, MAX_PARALLELISM)
    if least <= workers <= most:
        return None
    if not allowed:
        return f"--parallelism must be from {least} to {most}, not {workers}"
    return (
        f"the job scales by itself within --parallelism {least}..{most}, and {workers} is outside "
        "that: give a number in the range, or submit the job again with another range"
    )


class Rescaler:
    """One for each submit. It makes one move at a time.

    `run` begins a move by asking the coordinator for a last checkpoint. The supervisor calls
    `apply` before each attempt, and then `started`, or `fall_back` if the attempt fails.
    """

    def __init__(self, submit: Submission, cluster: Cluster) -> None:
        self._submit = submit
        self._host = submit.host
        self._cluster = cluster
        self._answers: dict[str, str | None] = {}
        """For each request in the store: None until it is dealt with, then its error or ""."""
        self._moves: deque[RescaleStatus] = deque(maxlen=KEPT_MOVES)
        self._move: RescaleStatus | None = None
        self._began_at = 0.0
        self._done = self._failed = 0
        options = submit.options
        self._sample_every_s = options.scale_up_after_s / SAMPLES_A_WINDOW
        longest_calm = MAX_PATIENCE * options.scale_down_after_s / self._sample_every_s
        self._samples: deque[Sample] = deque(maxlen=round(longest_calm) + SAMPLES_A_WINDOW)
        self._next_warning_at = 0.0

    def hear(self, requests: set[str]) -> None:
        names = filter(_REQUEST.fullmatch, sorted(requests))
        self._answers = {name: self._answers.get(name) for name in names}

    def describe(self, status: Status) -> None:
        status.rescales = [msgspec.structs.replace(move) for move in self._moves]
        status.rescales_done, status.rescales_failed = self._done, self._failed
        status.rescale_answers = {n: a for n, a in self._answers.items() if a is not None}

    def resume(self, last: Status | None) -> Task[None]:
        """A job that scales by itself begins with the workers that its last run had.

        Unless that run failed: their number may be the cause, and would fail every submit.
        """
        if last and last.phase != "failed" and (allowed := self._submit.options.parallelism_range):
            had, cpus = _last_started(last), (yield from self._cluster.cpus())
            self._set_workers(max(allowed[0], min(had, allowed[1], cpus)))
            if (workers := self._submit.options.parallelism) > allowed[0]:
                log.info("beginning with %d workers, after a run with %d", workers, had)

    def run(self, status: Callable[[], Status]) -> Task[None]:
        every_s = self._sample_every_s if self._submit.options.parallelism_range else WHEN_WOKEN
        while True:
            yield from sleep(self._host, every_s, unless=self._next_request)
            if request := self._next_request():
                self._answers[request[0]] = yield from self._serve(int(request[1]))
            else:
                yield from self._follow_load(status())

    def apply(self) -> None:
        self._samples.clear()
        if self._move:
            self._set_workers(self._move.to_workers)
        self._submit.rescale = False

    def is_applied(self) -> bool:
        """Whether this attempt is the first with a move's number of workers."""
        return self._move is not None and not self._submit.rescale

    def started(self) -> None:
        if self.is_applied():
            move = self._end(None)
            took = format_duration(move.duration_s or 0)
            log.info("rescaled to %s in %s", _counted(move.to_workers), took)

    def fall_back(self, error: Exception) -> None:
        move = self._end(str(error))
        self._set_workers(move.from_workers)
        headline = f"cannot rescale to {_counted(move.to_workers)}: {error}"
        log.warning("%s", report(headline, f"going back to {_counted(move.from_workers)}"))

    def abandon(self) -> None:
        if self._move:
            self._end("the job ended first")

    def _next_request(self) -> re.Match[str] | None:
        waiting = (name for name, answer in self._answers.items() if answer is None)
        return _REQUEST.fullmatch(next(waiting, ""))

    def _serve(self, workers: int) -> Task[str]:
        if refusal := out_of_range(workers, self._submit.options.parallelism_range):
            return refusal
        if workers == self._submit.options.parallelism:
            return ""
        return (yield from self._move_to(workers, "asked for with `streamlet rescale`"))

    def _follow_load(self, status: Status) -> Task[None]:
        if status.phase != "running":
            return
        self._samples.append(Sample.of(status))
        cpus = yield from self._cluster.cpus()
        options = self._submit.options
        advice = advise(list(self._samples), list(self._moves), options, cpus)
        if advice and advice.workers != options.parallelism:
            yield from self._move_to(*advice)
        elif advice and self._host.now() >= self._next_warning_at:
            self._next_warning_at = self._host.now() + options.scale_down_after_s
            log.warning("staying at %s: %s", _counted(advice.workers), advice.reason)

    def _move_to(self, workers: int, reason: str) -> Task[str]:
        """Return the error, or "" once the new workers run."""
        before, refusal = self._submit.options.parallelism, None
        try:
            yield from self._cluster.check_room(workers)
        except JobFailed as error:
            refusal = str(error)
        if self._submit.stop:
            return "the job is stopping"
        at = wall_datetime(self._host)
        move = RescaleStatus(at=at, from_workers=before, to_workers=workers, reason=reason)
        self._move, self._began_at = move, self._host.now()
        self._moves.append(move)
        if refusal:
            log.warning("cannot rescale to %s: %s", _counted(workers), refusal)
            self._end(refusal)
        else:
            log.info("rescaling from %d to %s: %s", before, _counted(workers), reason)
            self._submit.rescale = True
            self._host.wake()
            yield from until(lambda: not self._move)
        return move.error or ""

    def _end(self, error: str | None) -> RescaleStatus:
        move, self._move = self._move, None
        assert move
        move.duration_s, move.error = round(self._host.now() - self._began_at, 3), error
        if error is None:
            self._done += 1
        else:
            self._failed += 1
        self._host.wake()
        return move

    def _set_workers(self, workers: int) -> None:
        self._submit.options = replace(self._submit.options, parallelism=workers)


def _last_started(status: Status) -> int:
    """A run that ends in the middle of a move already shows the new number."""
    move = status.rescales[-1] if status.rescales else None
    is_unfinished = move and (move.duration_s is None or move.error is not None)
    return move.from_workers if move and is_unfinished else status.parallelism


def _counted(workers: int) -> str:
    return counted(workers, "worker")
