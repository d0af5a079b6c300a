"""The status page. It is drawn here, whole; its script only asks for it again."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from hashlib import sha256
from importlib.resources import files
from urllib.parse import quote

from streamlet._store.status import Status
from streamlet._watch.formatting import Totals
from streamlet._watch.page import panels
from streamlet._watch.page.graph import graph
from streamlet._watch.page.markup import Html, tag

_STYLE, _SCRIPT, _LOGO = (
    Html(files(__name__).joinpath(name).read_text("utf-8"))
    for name in ("style.css", "refresh.js", "logo.svg")
)
_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    f'<link rel="icon" href="data:image/svg+xml,{quote(_LOGO)}">'
)


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


POLICY = (
    f"default-src 'none'; style-src {_digest(_STYLE)}; script-src {_digest(_SCRIPT)}; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
)
"""The browser may load nothing, and run nothing but our own script."""


def render(status: Status, history: Sequence[Totals]) -> str:
    links = (tag("a", path, href=path) for path in ("metrics", "status.json"))
    legend = tag("span.legend", tag("i.busy", "busy"), tag("i.blocked", "under backpressure"))
    body = tag(
        "body",
        tag("header", _LOGO, _live("heading", panels.heading(status)), tag("nav", *links)),
        tag(
            "div.notice.bad.offline",
            tag("b", "No answer"),
            "The job has ended, or cannot be reached. This is what it said last.",
        ),
        tag(
            "main",
            _live("notices", panels.notices(status)),
            _live("tiles", panels.tiles(status, history)),
            _card("graph", [graph(status)], "Steps", legend),
            _card("splits", panels.splits(status), "Lag by split"),
            _card("checkpoints", panels.checkpoints(status), "Checkpoints"),
            _card("failures", panels.failures(status), "Recent failures"),
        ),
        tag("script", _SCRIPT),
    )
    title = tag("title", f"{status.job}: {status.phase} · Streamlet")
    head = tag("head", _HEAD, title, tag("style", _STYLE))
    return f"<!doctype html>{tag('html', head, body, lang='en')}"


def _card(id: str, parts: Iterable[Html], *title: str) -> Html:
    return tag(f"section.card.{id}", tag("h2", *title), _live(id, parts))


def _live(id: str, parts: Iterable[Html]) -> Html:
    return tag("div.live", *parts, id=id)
