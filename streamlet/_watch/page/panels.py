"""The parts of the page, but for the graph."""

from collections.abc import Iterator, Sequence

from streamlet._store.status import Incident, SplitStatus, Status
from streamlet._watch import formatting
from streamlet._watch.page.markup import Html, tag

CHECKPOINT_BARS = 50
SHOWN_CHECKPOINTS = 3
FULL_LAG_BAR_S = 5.0
"""At least, so that a lag of milliseconds does not look long."""


def heading(status: Status) -> Iterator[Html]:
    yield tag("h1", status.job)
    yield tag(f"span.phase.{status.phase}", status.phase)
    yield tag("span.muted", formatting.run_line(status, status.at))


def notices(status: Status) -> Iterator[Html]:
    errors = [("bad", "Error", status.error)] if status.error else []
    for tone, label, text in (*errors, *(("warn", "Held up", text) for text in status.holdups)):
        headline, _, details = text.partition("\n")
        detail = tag("div.muted", details.replace("\n  ", "\n").strip()) if details else None
        yield tag(f"div.notice.{tone}", tag("b", label), tag("div", headline, detail))
    if (progress := formatting.totals_of(status).progress) is not None:
        yield tag("div.notice", tag("b", f"{formatting.percent(progress)} read"), _bar(progress))


def tiles(status: Status, history: Sequence[formatting.Totals]) -> Iterator[Html]:
    now = formatting.totals_of(status)
    troubles = f"{formatting.counted(now.retries, 'retry', 'retries')}, {now.dropped:,} dropped"
    for label, field, figure, note in (
        ("Records in", "in_per_s", formatting.rate(now.in_per_s), f"{now.records_in:,} in all"),
        ("Records out", "out_per_s", formatting.rate(now.out_per_s), f"{now.records_out:,} in all"),
        ("Lag", "lag_s", formatting.duration(now.lag_s), "of the slowest split"),
        ("Pending", "pending", f"{now.pending:,}", "sent, not yet settled"),
        ("Dead letters", "dead_letters", f"{now.dead_letters:,}", troubles),
    ):
        yield tag(
            f"div.card.tile.{field}",
            tag("h2", label),
            tag("div.figure", figure),
            tag("div.muted", note),
            _sparkline([getattr(totals, field) or 0 for totals in history]),
        )


def splits(status: Status) -> Iterator[Html]:
    longest_s = max(FULL_LAG_BAR_S, formatting.totals_of(status).lag_s or 0)
    for source in status.sources:
        yield tag(
            "p", tag("b", source.name), " ", tag("span.muted", formatting.source_line(source))
        )
        own = (split for split in status.splits if split.source == source.name)
        worst_first = sorted(own, key=lambda s: (s.state != "failing", -round(s.lag_s or 0)))
        rows = (_split_row(split, split.id == source.held_by, longest_s) for split in worst_first)
        if worst_first:
            yield _table(["split", "state", "records", "lag", ""], *rows)
    if unlisted := formatting.unlisted_splits(status):
        yield tag("p.muted", f"and {unlisted:,} more, none further behind than these")
    if not status.sources:
        yield tag("p.empty", "No split is being read.")


def checkpoints(status: Status) -> Iterator[Html]:
    if not status.checkpoints:
        yield tag("p.empty", "No checkpoint has completed in this run yet.")
        return
    shown = status.checkpoints[-CHECKPOINT_BARS:]
    longest_s = max(checkpoint.duration_s or 0 for checkpoint in shown)
    bars = []
    for slot, checkpoint in enumerate(shown, CHECKPOINT_BARS - len(shown)):
        height = max(1.5, round(60 * (checkpoint.duration_s or 0) / (longest_s or 1), 1))
        label = tag("title", f"{checkpoint.number}: {formatting.duration(checkpoint.duration_s)}")
        bars.append(tag("rect", label, x=slot * 10, y=60 - height, width=7, height=height, rx=1))
    summary = f"{formatting.duration(longest_s)} was the longest of the last {len(shown)}"
    yield tag("p.muted", summary)
    yield _stretched("svg.bars", CHECKPOINT_BARS * 10 - 3, 60, *bars)
    rows = (
        _row(
            f"{c.number}",
            formatting.ago(c.at, status.at),
            formatting.duration(c.duration_s),
            formatting.size(c.size_bytes),
        )
        for c in reversed(shown[-SHOWN_CHECKPOINTS:])
    )
    yield _table(["number", "completed", "took", "wrote"], *rows)


def failures(status: Status) -> Iterator[Html]:
    if status.incidents:
        yield tag("table", *(_failure_row(i, status) for i in reversed(status.incidents)))
    else:
        yield tag("p.empty", "Nothing has failed in this run.")


def _failure_row(incident: Incident, status: Status) -> Html:
    return _row(
        tag(
            "span.muted",
            formatting.ago(incident.at, status.at),
            title=formatting.instant(incident.at),
        ),
        tag(f"span.chip.{'warn' if incident.outcome == 'retry' else 'bad'}", incident.outcome),
        tag("b", incident.step),
        tag("code", incident.message),
    )


def _split_row(split: SplitStatus, holds_time: bool, longest_s: float) -> Html:
    holder = tag("span.chip", "watermark", title="This split holds the watermark")
    return _row(
        tag("span", tag("code", split.id), holder if holds_time else None),
        tag(f"span.state.{split.state.replace(' ', '-')}", split.state, title=split.error),
        f"{split.records:,}",
        formatting.duration(split.lag_s),
        _bar((split.lag_s or 0) / longest_s),
    )


def _table(headings: Sequence[str], *rows: Html) -> Html:
    return tag("table", tag("tr", *(tag("th", heading) for heading in headings)), *rows)


def _row(*cells: str) -> Html:
    return tag("tr", *(tag("td", cell) for cell in cells))


def _bar(share: float) -> Html:
    return tag("progress", value=round(share, 3), max=1)


def _sparkline(values: Sequence[float]) -> Html:
    values = values if len(values) > 1 else [0, 0]
    top, last = max(values) or 1, len(values) - 1
    line = " ".join(f"{x},{39 - 35 * value / top:.1f}" for x, value in enumerate(values))
    area = tag("polygon", points=f"0,40 {line} {last},40")
    return _stretched("svg.spark", last, 40, area, tag("polyline", points=line))


def _stretched(name: str, width: int, height: int, *shapes: Html) -> Html:
    return tag(name, *shapes, viewBox=f"0 0 {width} {height}", preserveAspectRatio="none")
