import json

from tests.support.processes import ROOT

EXAMPLE = ROOT / "examples" / "cloudwatch_logs.py"


def test_the_cloudwatch_example_counts_errors_by_each_events_own_minute(streamlet):
    feed = f"logs={EXAMPLE.with_suffix('.jsonl')}"
    shown = streamlet.run("submit", EXAMPLE, "--sandbox", "--feed", feed).stdout
    results = [json.loads(line[line.index("{") :]) for line in shown.splitlines() if "{" in line]
    assert sorted((r["key"], r["start"], r["value"]) for r in results) == [
        ("/shop/checkout", "2026-01-01T00:00:00Z", 2),
        ("/shop/checkout", "2026-01-01T00:01:00Z", 1),
        ("/shop/search", "2026-01-01T00:00:00Z", 1),
    ]


def test_the_cloudwatch_example_caps_what_a_record_unpacks_to(streamlet, tmp_path):
    (tmp_path / "large.jsonl").write_text(json.dumps({"logGroup": "x" * 9 * 2**20}))
    run = streamlet.run("submit", EXAMPLE, "--sandbox", "--feed", "logs=large.jsonl", code=1)
    assert "unpacks to over 8388608 bytes" in run.stderr
