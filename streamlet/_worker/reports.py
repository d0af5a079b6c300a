"""What a worker tells the coordinator about its steps and splits."""

from collections.abc import Iterator

from msgspec.structs import replace

from streamlet._api.times import BEFORE_TIME, to_datetime
from streamlet._dataflow.messages import Moved, Report, Standing
from streamlet._operators.source.fetcher import Feed, Fetched
from streamlet._operators.source.operator import SourceOperator
from streamlet._store.status import Activity, SplitStatus
from streamlet._worker.wiring import Wiring

MAX_ERROR_CHARS = 500
PROMPT_S = 1.0
"""A split is no longer caught up once what it fetched has waited this long."""


def report_of(wiring: Wiring, worker: int, now: float, store_holdup: str | None) -> Report:
    report = Report({}, {}, [store_holdup] if store_holdup else [], [], [])
    for name, operator in wiring.operators.items():
        blocked_s = 0 if operator.blocked_since is None else now - operator.blocked_since
        report.counts[name] = replace(
            operator.counts, blocked_s=operator.counts.blocked_s + blocked_s
        )
        report.pending[name] = operator.pending()
        if holdup := operator.holdup():
            report.holdups.append(holdup)
        report.incidents.extend(operator.decisions.incidents)
        operator.decisions.incidents.clear()
    for source in wiring.sources.values():
        oldest = {fetched.feed: fetched for fetched in reversed(source.queue)}
        for feed in source.feeds.values():
            # There may be any number that are not open, and the coordinator knows of those.
            if not feed.done and (feed.caught_up or source.is_reading(feed)):
                report.splits.append(_status(source, feed, oldest.get(feed), worker, now))
    return report


def moves_of(wiring: Wiring) -> Iterator[Moved]:
    for name, source in wiring.sources.items():
        moved, source.moved, source.has_finished_split = source.moved, {}, False
        standings = {
            split: Standing(
                feed.watermark, feed.idle, source.is_reading(feed), feed.done, feed.ended
            )
            for split, feed in moved.items()
        }
        if standings:
            yield Moved(name, standings)


def _status(
    source: SourceOperator, feed: Feed, oldest: Fetched | None, worker: int, now: float
) -> SplitStatus:
    # Only a read measures lag, so one that is held up or failing would leave it frozen.
    lag_s = oldest.chunk.lag_s if oldest else feed.lag_s
    waited_s = now - oldest.at if oldest else max(feed.failing_for_s, now - feed.answer_by)
    return SplitStatus(
        source=source.name,
        id=feed.split.id,
        worker=worker,
        state=_activity(source, feed, waited_s),
        records=feed.records,
        lag_s=None if lag_s is None else round(lag_s + waited_s, 3),
        progress=feed.progress,
        watermark=to_datetime(feed.watermark) if feed.watermark > BEFORE_TIME else None,
        error=feed.error and feed.error[:MAX_ERROR_CHARS],
    )


def _activity(source: SourceOperator, feed: Feed, waited_s: float) -> Activity:
    if feed.error:
        return "failing"
    if source.is_ahead(feed):
        return "paused"
    if not feed.caught_up or waited_s >= PROMPT_S:
        return "reading"
    return "idle" if feed.idle else "caught up"
