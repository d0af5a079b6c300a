"""`--sandbox`: loopback servers take the place of a job's real ones while it runs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib.metadata import entry_points

from streamlet._api.console import Console, write_out
from streamlet._api.errors import ConnectorError, InvalidJob, JobFailed, describe, log, printable
from streamlet._api.stand_ins import Connector, StandIn
from streamlet._deploy.sandbox.feeds import load_feed, match_feeds


@contextmanager
def sandbox(connectors: Sequence[Connector], feeds: Mapping[str, str]) -> Iterator[list[StandIn]]:
    """Redirect the connectors and load `feeds`, a file for each input. At the end, show the output.

    The redirection is by environment variables, so that it reaches the workers spawned inside.
    """
    stand_ins = [stand_in for stand_in in _installed() if any(map(stand_in.serves, connectors))]
    matched_feeds = match_feeds(stand_ins, connectors, feeds)
    _warn_of_what_is_real(stand_ins, connectors)
    with ExitStack() as running:
        # For formats, which have no stand-in, and must leave their schema registries alone.
        running.enter_context(_variable("STREAMLET_SANDBOX_ACTIVE", "1"))
        try:
            for stand_in in stand_ins:
                running.enter_context(closing(stand_in))
                variables = stand_in.start(list(filter(stand_in.serves, connectors)))
                for name, value in variables.items():
                    running.enter_context(_variable(name, value))
                    log.info("sandbox: %s=%s", name, value)
            for feed in matched_feeds:
                load_feed(feed)
        except ConnectorError as error:
            raise InvalidJob(describe(error)) from None
        try:
            yield stand_ins
        except JobFailed:
            _show_output(stand_ins)
            raise
        _show_output(stand_ins)


def _installed() -> Iterator[StandIn]:
    for entry in sorted(entry_points(group="streamlet.stand_ins"), key=lambda entry: entry.name):
        try:
            stand_in = entry.load()()
        except Exception as error:
            # Going on without it could send a rehearsal's records to the real server.
            raise InvalidJob(
                f'the sandbox cannot load its stand-in "{entry.name}" ({describe(error)}): '
                f"reinstall or remove the package that holds {entry.module}"
            ) from None
        yield stand_in


def _warn_of_what_is_real(stand_ins: Sequence[StandIn], connectors: Sequence[Connector]) -> None:
    real = {
        type(connector).__name__
        for connector in connectors
        if not isinstance(connector, Console) and not any(s.serves(connector) for s in stand_ins)
    }
    if real:
        log.warning("sandbox: not redirected, and so real: %s", ", ".join(sorted(real)))
    log.warning("sandbox: any call that the job's own code makes is real")


@contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = before


def _show_output(stand_ins: Sequence[StandIn]) -> None:
    for stand_in in stand_ins:
        for line in stand_in.summary():
            write_out(f"{printable(line)}\n")
