"""Runs the `streamlet` command as a user would."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]


class Run:
    """One command, with its output in files so that it never blocks on a pipe."""

    def __init__(self, arguments, folder, log_stem, env):
        self._stdout = log_stem.with_suffix(".out")
        self._stderr = log_stem.with_suffix(".err")
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "streamlet", *map(str, arguments)],
                cwd=folder,
                env={**os.environ, "PYTHONPATH": f"{ROOT}:{ROOT}/connectors", **env},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )

    @property
    def stdout(self):
        return self._stdout.read_text()

    @property
    def stderr(self):
        return self._stderr.read_text()

    @property
    def code(self):
        return self.process.poll()

    def wait(self, code=None, timeout_s=120):
        self.process.wait(timeout_s)
        assert code in (None, self.code), f"exit {self.code}, not {code}:\n{self.stderr}"
        return self

    def wait_until(self, condition, what="the condition", timeout_s=60):
        """Like `wait_until`, but fails at once, with the log, if the command exits first."""

        def holds():
            exited = self.code is not None
            value = condition()
            assert value or not exited, f"exit {self.code} before {what}:\n{self.stderr}"
            return value

        return wait_until(holds, what, timeout_s)

    def wait_for_log(self, text):
        self.wait_until(lambda: text in self.stderr, f"{text!r} in the log")

    def signal(self, number):
        self.process.send_signal(number)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()


class Streamlet:
    def __init__(self, folder):
        self.folder = folder
        self._runs = []

    def write(self, source, name="job.py"):
        (self.folder / name).write_text(textwrap.dedent(source))
        return name

    def start(self, *arguments, env=None):
        logs = self.folder / "logs"
        logs.mkdir(exist_ok=True)
        self._runs.append(Run(arguments, self.folder, logs / str(len(self._runs)), env or {}))
        return self._runs[-1]

    def run(self, *arguments, code=0, env=None):
        return self.start(*arguments, env=env).wait(code)

    def dead_letters(self, directory):
        lines = self.run("dead-letters", directory, "--json").stdout.splitlines()
        return [json.loads(line) for line in lines]

    def kill_all(self):
        for run in self._runs:
            run.kill()
