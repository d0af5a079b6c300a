"""The faults of the Kafka cluster. Every trial shares it, so they strike from one thread."""

import contextlib
import random
import threading
import time
from collections import Counter

import psutil

from tests.servers.kafka_cluster import BROKERS

PAUSE_S = (10, 50)
LONGEST_DOWN_S = 15
LONGEST_RECOVERY_S = 45
LONGEST_FREEZE_S = 75
"""Longer than a client's socket timeout, and than the jobs' checkpoint timeout."""
SHORTEST_RUN_WITH_RESTARTS_S = 60


class BrokerFaults:
    def __init__(self, cluster, duration_s, *, seed, say, abandoned):
        self.struck = Counter()
        self.calm = threading.Lock()
        """Whoever holds this has three brokers in sync, until they release it."""
        self.over = threading.Event()
        self._cluster, self._duration_s = cluster, duration_s
        self._chance = random.Random(f"{seed} brokers")
        self._say, self._abandoned = say, abandoned

    def play(self, trials):
        """Strike from when every trial is under way until the time is up."""
        self._trials = trials
        while not all(trial.has_begun for trial in trials):
            if self._abandoned.wait(0.1):
                return
        ends_at = time.monotonic() + self._duration_s
        for fault in self._deal():
            pause_s = min(self._chance.uniform(*PAUSE_S), self._duration_s / 10)
            if time.monotonic() + pause_s > ends_at or self._abandoned.wait(pause_s):
                break
            with self.calm, contextlib.ExitStack() as outage:
                for trial in trials:
                    outage.enter_context(trial.job.outages.during())
                self._say(f"kafka: {fault.__name__}")
                fault()
                self._cluster.heal()
                self._say("kafka: every broker is in sync")
            self.struck[fault.__name__] += 1
        self.over.set()

    def freeze_a_broker(self):
        self._cluster.freeze(self._chance.choice(BROKERS))
        self._hold(LONGEST_FREEZE_S)

    def kill_a_broker(self):
        self._cluster.kill(self._chance.choice(BROKERS))
        self._hold(LONGEST_DOWN_S)

    def kill_every_broker(self):
        self._cluster.kill(*BROKERS)
        self._hold(LONGEST_DOWN_S)

    def recover_with_no_broker(self):
        """A job outlasts a short outage without a restart, unless it also loses a worker."""
        self._cluster.kill(*BROKERS)
        for trial in self._trials:
            for worker in trial.job.processes()[1:2]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    worker.kill()
        self._hold(LONGEST_RECOVERY_S)

    def roll_the_brokers(self):
        for broker in self._chance.sample(BROKERS, len(BROKERS)):
            self._cluster.stop(broker)
            self._cluster.heal()

    def _hold(self, longest_s):
        longest_s = min(longest_s, self._duration_s / 2)
        self._abandoned.wait(self._chance.uniform(longest_s / 5, longest_s))

    def _deal(self):
        pack = [self.freeze_a_broker] * 2
        if self._duration_s >= SHORTEST_RUN_WITH_RESTARTS_S:
            pack += [self.kill_a_broker, self.kill_every_broker, self.roll_the_brokers]
            pack += [self.recover_with_no_broker]
        while True:
            yield from self._chance.sample(pack, len(pack))
