"""What `make bench` runs: each workload's rows, by their labels."""

from dataclasses import replace

from benchmarks.lab import Entry

NAMES = {
    "streamlet": "Streamlet",
    "tuned": "tuned loop",
    "plain": "plain loop",
    "bytewax": "Bytewax",
    "quix": "Quix Streams",
    "flink": "Flink",
}
IN_PYTHON = ("streamlet", "tuned", "plain", "bytewax", "quix")
STREAMLET = Entry("streamlet")
WINDOW = replace(STREAMLET, options=("window",))
KEYED = replace(WINDOW, system="kafka", share=0.5)
BUSY = replace(STREAMLET, options=("busy",), share=0.05)


def _field(*contenders, **job):
    return {NAMES[contender]: Entry(contender, **job) for contender in contenders}


_WINDOWED = {"system": "kafka", "options": ("window",)}
THROUGHPUT = {
    "kinesis": _field(*IN_PYTHON),
    "small-pages": _field(*IN_PYTHON, page_records=200, share=0.25),
    "kafka": _field(*IN_PYTHON, "flink", system="kafka", share=0.5),
    "kafka-3m": _field("streamlet", "tuned", system="kafka", share=3),
    "kafka-10m": _field("streamlet", "flink", system="kafka", share=10),
    "window": _field("streamlet", "bytewax", "quix", "flink", **_WINDOWED, share=0.5),
    "window-3m": _field("streamlet", "flink", **_WINDOWED, share=3),
    "keyed": {
        "Streamlet, no window": replace(STREAMLET, options=("no-window",)),
        "Streamlet, tumbling": WINDOW,
        "Streamlet, sliding": replace(STREAMLET, options=("sliding",)),
        "Streamlet, tumbling on two workers": replace(WINDOW, workers=2),
    },
    "state": {
        "Streamlet, state in memory": KEYED,
        # A tenth of the most that the job holds in memory.
        "Streamlet, in 2.5 MiB": replace(KEYED, flags=("--state-memory", "2560KiB")),
        "Quix Streams": replace(KEYED, contender="quix"),
    },
    "variants": {
        "stateless": STREAMLET,
        "stateless, a tenth of the records": replace(STREAMLET, share=0.1),
        "stateless, with --http": replace(STREAMLET, flags=("--http", "0")),
        "stateless, exactly once": replace(STREAMLET, options=("exactly-once",)),
        "stateless, exactly once, 4m interval": replace(
            STREAMLET, options=("exactly-once",), checkpoint_interval="4m"
        ),
        "stateless, two workers": replace(STREAMLET, workers=2),
    },
}
LONGER = {"kafka-3m": "kafka", "kafka-10m": "kafka", "window-3m": "window"}
"""Workloads that are another one with more records."""
RATIOS = [
    ("Streamlet", "tuned loop"),
    ("Streamlet", "Flink"),
    ("Streamlet, tumbling", "Streamlet, no window"),
    ("Streamlet, sliding", "Streamlet, no window"),
    ("Streamlet, tumbling on two workers", "Streamlet, tumbling"),
]
"""The rows that are compared, wherever a workload has both."""

_LIVE = {"system": "kafka", "options": ("endless",), "checkpoint_interval": "1s"}
LATENCY = {
    **_field("streamlet", "plain", "bytewax", "quix", **_LIVE),
    "Streamlet, Kinesis fan-out": Entry(
        "streamlet", "kinesis", ("endless", "fan-out"), checkpoint_interval="1s"
    ),
}
START_UP = _field("streamlet", "plain", share=0.1)
