"""The rule alone, at its real pace, against days of a model job on the virtual clock."""

import math
from collections import deque
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise
from random import Random

import pytest

from streamlet._api.options import Options
from streamlet._coordinator.status.lag import Trends
from streamlet._deploy.scaling_rule import Sample, advise
from streamlet._scheduler.virtual import Clock
from streamlet._store.status import RescaleStatus

STEP_S, PAUSE_S, MINUTE, HOUR, DAY = 5, 10, 60, 3600, 86_400


class Model:
    """Work, in seconds of one worker, queues and is done in order. Its figures have some noise.

    `load(t)` is how much arrives each second, of which one key has the share `hot`.
    """

    def __init__(self, load, *, workers=1, most=64, splits=64, cpus=64, hot=0.0, down=(0, 0)):
        self.options = Options(parallelism=workers, parallelism_range=(1, most))
        self.load, self.splits, self.cpus, self.hot, self.down = load, splits, cpus, hot, down
        self.clock, self.random = Clock(), Random(0)
        self.queue, self.samples, self.moves = deque(), deque(maxlen=500), []
        self.done_s = self.paused_until = self.lag_s = self.worst_lag_s = self.worker_s = 0
        self.trends, self.why_not = Trends(), None
        self.clock.at(STEP_S, self._step)

    @property
    def workers(self):
        return self.options.parallelism

    @property
    def path(self):
        return [move.to_workers for move in self.moves]

    def run(self, duration_s):
        self.clock.run(deadline=self.clock.now + duration_s)
        return self

    def _step(self):
        now = self.clock.now
        self.clock.at(now + STEP_S, self._step)
        self.queue.append([now, self.load(now) * STEP_S * self.random.uniform(0.9, 1.1)])
        self.worker_s += self.workers * STEP_S
        if now <= self.paused_until:
            return
        is_down = self.down[0] <= now < self.down[1]
        share = self.hot + (1 - self.hot) * math.ceil(self.splits / self.workers) / self.splits
        done_s = 0 if is_down else self._work_off(STEP_S / share)
        self.done_s += done_s
        self.lag_s = now - self.queue[0][0] if self.queue else 0
        self.worst_lag_s = max(self.worst_lag_s, self.lag_s)
        if is_down:
            self.trends = Trends()
        trend = self.trends.update(now, self.lag_s, self.lag_s, None, is_stalled=False)
        self.samples.append(
            Sample(
                at_s=now,
                busy_s=self.done_s,
                busiest=done_s * share / STEP_S,
                is_behind=self.trends.is_behind,
                lag_s=self.lag_s,
                lag_per_s=(trend and trend.lag_per_s) or 0,
                has_outage=is_down,
                splits=self.splits,
                mean_lag_s=self.lag_s,
            )
        )
        advice = advise(list(self.samples), self.moves[-20:], self.options, self.cpus)
        if advice and advice.workers == self.workers:
            self.why_not = advice.reason
        elif advice:
            at, (workers, why) = datetime.fromtimestamp(now, UTC), advice
            move = RescaleStatus(at=at, from_workers=self.workers, to_workers=workers, reason=why)
            self.moves.append(move)
            self.options = replace(self.options, parallelism=workers)
            self.samples.clear()
            self.trends = Trends()
            self.paused_until = now + PAUSE_S

    def _work_off(self, most_s):
        left_s = most_s
        while self.queue and self.queue[0][1] <= left_s:
            left_s -= self.queue.popleft()[1]
        if self.queue:
            self.queue[0][1] -= left_s
            return most_s
        return most_s - left_s


def turns(job):
    ups = [move.to_workers > move.from_workers for move in job.moves]
    return sum(one != other for one, other in pairwise(ups))


@pytest.mark.parametrize("splits", [37, 64, 500])
@pytest.mark.parametrize("load", [1.05, 1.5, 2.5, 4, 7, 12, 25])
def test_a_step_up_settles_within_three_moves(load, splits):
    job = Model(lambda t: load if t > 5 * MINUTE else 0.3, splits=splits).run(HOUR)
    assert 1 <= len(job.moves) <= 3
    assert job.moves[-1].at.timestamp() < 30 * MINUTE
    assert job.lag_s < 5
    assert load < job.workers <= 3 * load + 1


@pytest.mark.parametrize("load", [0, 0.3, 0.9, 3, 4.5])
def test_a_step_down_waits_for_a_long_calm_and_settles_within_three_moves(load):
    job = Model(lambda t: load if t > 5 * MINUTE else 12, workers=20).run(14 * MINUTE)
    assert job.moves == []
    job.run(HOUR)
    assert 1 <= len(job.moves) <= 3
    assert (turns(job), job.worst_lag_s) == (0, pytest.approx(0, abs=2 * PAUSE_S))
    assert job.workers <= 3 * load + 1


def test_a_daily_wave_is_climbed_and_descended_once():
    job = Model(lambda t: 3.2 - 3 * math.cos(2 * math.pi * t / DAY)).run(DAY)
    assert (turns(job), job.workers) == (1, 1)
    assert len(job.moves) <= 8
    assert job.worst_lag_s < 60
    assert job.worker_s < 0.8 * max(job.path) * DAY


def test_bursts_that_keep_coming_teach_it_to_stay():
    job = Model(lambda t: 3 if t % (20 * MINUTE) < 4 * MINUTE else 0.2).run(4 * HOUR)
    assert job.moves[-1].at.timestamp() < HOUR
    assert turns(job) <= 2


def test_a_short_spike_is_sat_out():
    assert Model(lambda t: 3 if 60 <= t < 75 else 0.3).run(20 * MINUTE).moves == []


@pytest.mark.parametrize("hot", [0.4, 0.7, 1.0])
def test_a_hot_key_draws_no_endless_growth(hot):
    job = Model(lambda t: 3, hot=hot).run(HOUR)
    assert len(job.moves) <= 2
    assert (turns(job), job.workers <= 8) == (0, True)
    assert "hot key" in job.why_not


@pytest.mark.parametrize("duration_s", [20, 3 * MINUTE, 40 * MINUTE])
def test_a_sinks_outage_moves_nothing(duration_s):
    job = Model(lambda t: 2.2, workers=4, down=(100, 100 + duration_s)).run(3 * duration_s + 900)
    assert (job.moves, job.lag_s) == ([], 0)


def test_an_outage_counts_for_none_of_the_calm():
    job = Model(lambda t: 0, workers=4, down=(MINUTE, 30 * MINUTE))
    assert job.run(38 * MINUTE).path == []
    assert job.run(10 * MINUTE).path[-1] == 1


@pytest.mark.parametrize("stall_s", [5, 10, 15])
def test_a_stall_while_it_catches_up_is_no_trend(stall_s):
    job = Model(lambda t: 2.8, workers=4, down=(0, 300)).run(400)
    job.down = (410, 410 + stall_s)
    assert job.run(200).moves == []


@pytest.mark.parametrize(("lag_per_s", "workers"), [(-0.3, None), (0, 2)])
def test_lag_that_is_level_for_a_while_does_not_outweigh_the_trend(lag_per_s, workers):
    options = Options(parallelism=1, parallelism_range=(1, 8))
    level = [Sample(t, t, 1, True, 60, lag_per_s, False, 8, 60) for t in range(0, 35, 5)]
    advice = advise(level, [], options, 8)
    assert (advice and advice.workers) == workers


def test_a_backlog_without_an_age_gets_workers():
    options = Options(parallelism=1, parallelism_range=(1, 8))
    files = [Sample(t, t, 1, True, None, 0, False, 100) for t in range(0, 35, 5)]
    reason = "a backlog has lasted 30s, with the worker 100% busy"
    assert advise(files, [], options, 8) == (4, reason)


def test_lag_without_busy_workers_gets_none():
    options = Options(parallelism=1, parallelism_range=(1, 8))
    throttled = [Sample(t, t / 2, 0.5, True, 60 + t, 1, False, 8) for t in range(0, 35, 5)]
    assert advise(throttled, [], options, 8) is None


@pytest.mark.parametrize(("mean_per_s", "gets_workers"), [(-0.5, False), (0.5, True)])
def test_a_split_that_waits_its_turn_is_no_load_before_the_trend_shows_it(mean_per_s, gets_workers):
    options = Options(parallelism=1, parallelism_range=(1, 8))
    samples = [
        Sample(t, t, 1, True, 100 + t, 0, False, 2, mean_lag_s=100 + mean_per_s * t)
        for t in range(0, 35, 5)
    ]
    assert (advise(samples, [], options, 8) is not None) == gets_workers


def test_splits_that_do_not_divide_evenly_are_no_hot_key():
    job = Model(lambda t: 3, workers=4, splits=5).run(5 * MINUTE)
    assert (job.path, job.lag_s) == ([5], 0)


@pytest.mark.parametrize(
    ("limit", "why"), [("most", "--parallelism"), ("splits", "no split"), ("cpus", "no CPU")]
)
def test_it_never_passes_the_range_the_splits_or_the_cpus(limit, why):
    job = Model(lambda t: 20, **{limit: 6}).run(10 * MINUTE)
    assert job.path == [4, 6]
    assert why in job.why_not


def test_it_never_goes_below_the_range_nor_down_in_haste():
    job = Model(lambda t: 0, workers=8)
    job.options = replace(job.options, parallelism_range=(3, 8))
    assert job.run(9 * MINUTE).path == []
    assert job.run(HOUR).path == [3]
