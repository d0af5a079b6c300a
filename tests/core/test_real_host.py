"""The loop that drives every worker. In a job, its races are too rare for a test to meet."""

import signal
import threading
import time

from streamlet._deploy.local.signals import handled
from streamlet._scheduler.real import RealHost, in_background
from streamlet._scheduler.tasks import result_of, sleep


def test_a_sleep_ends_though_its_time_ran_out_while_the_thread_was_held_up():
    host, here = RealHost(), threading.get_ident()
    hold_up = threading.Timer(0.05, signal.pthread_kill, (here, signal.SIGUSR2))
    rescue = threading.Timer(20, host.wake)
    with handled(signal.SIGUSR2, lambda *_: time.sleep(0.4)):
        hold_up.start()
        rescue.start()
        host.run(sleep(host, 0.3))
        hold_up.join()
    assert not rescue.finished.wait(0.05)
    rescue.cancel()


def test_no_wake_from_another_thread_is_missed():
    host = RealHost()
    threads, results = host.threads(), []

    def calls():
        for _ in range(2000):
            for future in [threads.call(int) for _ in range(3)]:
                results.append((yield from result_of(future)))

    in_background(host.run, calls()).join(30)
    assert results == [0] * 6000
