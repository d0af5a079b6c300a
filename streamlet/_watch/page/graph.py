"""The job's graph, as SVG."""

from streamlet._store.status import Status, StepStatus
from streamlet._watch import formatting
from streamlet._watch.page.layout import Box, Place, lay_out
from streamlet._watch.page.markup import Html, tag

NODE_WIDTH, NODE_HEIGHT = 164, 78
COLUMN, ROW = 212, 126
BOX_SIDE, BOX_TOP, BOX_BOTTOM = 13, 27, 12
INSET = 12
MAX_NAME_CHARS = 18
READABLE_COLUMNS = 8
"""A wider graph scrolls, and does not shrink to fit."""
NOTABLE_SHARE = 0.5


def graph(status: Status) -> Html:
    places, boxes = lay_out(status.steps)
    steps = {step.name: step for step in status.steps}
    # A holdup quotes the step at fault before any other.
    at_fault = {name for holdup in status.holdups for name in holdup.split('"')[1:2]}
    columns, rows = max(b.columns.stop for b in boxes), max(b.rows.stop for b in boxes)
    width, height = _box_size(columns, rows)
    return tag(
        "svg.graph.restorable_state" if columns <= READABLE_COLUMNS else "svg.graph",
        *map(_chain, boxes),
        *(_edge(steps[name], step, places) for step in status.steps for name in step.inputs),
        *(_node(step, places[step.name], step.name in at_fault) for step in status.steps),
        viewBox=f"{-BOX_SIDE - 1} {-BOX_TOP - 1} {width + 2} {height + 2}",
        width=width + 2,
        height=height + 2,
        role="img",
        aria_label="The job's steps, from its sources to its sinks",
    )


def _box_size(columns: int, rows: int) -> tuple[int, int]:
    return (
        (columns - 1) * COLUMN + NODE_WIDTH + 2 * BOX_SIDE,
        (rows - 1) * ROW + NODE_HEIGHT + BOX_TOP + BOX_BOTTOM,
    )


def _chain(box: Box) -> Html:
    x, y = box.columns.start * COLUMN, box.rows.start * ROW
    width, height = _box_size(len(box.columns), len(box.rows))
    return tag(
        "g.chain",
        tag("rect", x=x - BOX_SIDE, y=y - BOX_TOP, width=width, height=height, rx=14),
        tag("text", f"chain {box.chain}", x=x + 2, y=y - 9),
    )


def _edge(sender: StepStatus, reader: StepStatus, places: dict[str, Place]) -> Html:
    start, end = places[sender.name], places[reader.name]
    lane = end.row if sender.chain == reader.chain else start.exit_row
    y0, y1, y2 = (row * ROW + NODE_HEIGHT // 2 for row in (start.row, lane, end.row))
    x0, x3, bend = start.column * COLUMN + NODE_WIDTH, end.column * COLUMN - 6, 42
    if x3 - x0 > bend:
        line = (
            f"M{x0} {y0}{_curve(x0, y0, x0 + bend, y1)}H{x3 - bend}{_curve(x3 - bend, y1, x3, y2)}"
        )
    else:
        line = f"M{x0} {y0}{_curve(x0, y0, x3, y2)}"
    state = "blocked" if sender.blocked >= NOTABLE_SHARE else "flowing" * bool(sender.out_per_s)
    arrow = tag("polygon", points=f"{x3 - 1},{y2 - 4} {x3 + 6},{y2} {x3 - 1},{y2 + 4}")
    return tag(f"g.edge.{state}", tag("path", d=line), arrow)


def _curve(x0: int, y0: int, x1: int, y1: int) -> str:
    middle = (x0 + x1) // 2
    return f"C{middle} {y0} {middle} {y1} {x1} {y1}"


def _node(step: StepStatus, place: Place, is_at_fault: bool) -> Html:
    name, right, bar = step.name, NODE_WIDTH - INSET, NODE_WIDTH - 2 * INSET
    if len(name) > MAX_NAME_CHARS:
        name = f"{name[: MAX_NAME_CHARS - 1]}…"
    bad = step.counts.dead_letters + step.counts.dropped
    if step.blocked >= NOTABLE_SHARE:
        note = tag("tspan.blocked", f"{formatting.percent(step.blocked)} blocked")
    elif step.pending and is_at_fault:
        note = tag("tspan.bad", f"{formatting.short(step.pending)} pending")
    else:
        note = tag("tspan", f"{formatting.percent(step.busy)} busy")
    busy, blocked = round(bar * step.busy), round(bar * min(step.blocked, 1 - step.busy))
    per_s = step.out_per_s if step.kind == "sink" else step.in_per_s
    return tag(
        "g.step.at-fault" if is_at_fault else "g.step",
        tag("title", _facts(step)),
        tag("rect.body", width=NODE_WIDTH, height=NODE_HEIGHT, rx=9),
        tag("text.kind", step.kind, x=INSET, y=18),
        tag("text.note.bad", f"{formatting.short(bad)} bad", x=right, y=18) if bad else None,
        tag("text.name", name, x=INSET, y=36),
        tag("text.rate", formatting.rate(per_s), x=INSET, y=56),
        tag("text.note", note, x=right, y=56),
        tag("rect.track", x=INSET, y=64, width=bar, height=4, rx=2),
        tag("rect.busy", x=INSET, y=64, width=busy, height=4, rx=2),
        tag("rect.blocked", x=INSET + busy, y=64, width=blocked, height=4, rx=2),
        transform=f"translate({place.column * COLUMN} {place.row * ROW})",
    )


def _facts(step: StepStatus) -> str:
    counts = step.counts
    return (
        f"{step.name}\n{counts.records_in:,} in, {counts.records_out:,} out, "
        f"{step.pending:,} pending\n{counts.retries:,} retries, {counts.dropped:,} dropped, "
        f"{counts.dead_letters:,} dead letters, {counts.late:,} late, {counts.ahead:,} ahead"
    )
