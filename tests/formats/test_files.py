"""The stored files open without their job, and those of a newer release are refused."""

import json
import re
from pathlib import Path

import msgspec
import pytest

from streamlet import Bytes, DeadLetterSource, Job, JobFailed
from streamlet._state.keys import key_group
from streamlet_files import FileSink
from streamlet_kinesis import KinesisSource
from tests.formats.job import KEYS, build
from tests.formats.sealing import body_of, manifests, rewrite

NEWER = "has format version {}, and this release reads up to {}: upgrade Streamlet"


def test_each_kind_of_key_stays_in_its_group():
    assert {name: key_group(key) for name, key in KEYS.items()} == {
        "none": 61,
        "text": 86,
        "bytes": 174,
        "int": 53,
        "large int": 82,
        "uuid": 109,
        "date": 19,
        "datetime": 33,
        "tuple": 159,
    }


def test_a_position_inside_an_aggregate_opens():
    horizon = {"stream_created_ms": 1, "unread_since_s": 2.5, "retention_s": 86400}
    position = {"kind": "after", "horizon": horizon, "sequence": "49", "sub": 3}
    opened = msgspec.convert(position, KinesisSource("events").position_type)
    assert msgspec.to_builtins(opened) == position


@pytest.mark.parametrize(("directory", "seconds"), [("checkpoints", [1, 3]), ("savepoint", [1])])
def test_inspect_shows_the_state(stored, streamlet, directory, seconds):
    shown = streamlet.run("inspect", directory, "--step", "tally", "--key=-7", "--json").stdout
    assert json.loads(shown)["states"][0]["entries"] == [
        {"key": -7, "state": {"seconds": seconds}, "timers": ["2026-01-01T00:08:21Z"]}
    ]


def test_dead_letters_show_in_every_encoding(stored, streamlet):
    shown = streamlet.dead_letters("checkpoints")
    assert [(letter["step"], letter["encoding"], letter["payload"]) for letter in shown] == [
        ("events", "text", "not JSON"),
        ("events", "base64", "//4="),
        ("map:known", "json", {"key": "unknown", "second": 1}),
        ("map:known", "repr", "<opaque>"),
        ("events", "text", "not JSON either"),
    ]
    assert {letter["origin"]["source"] for letter in shown} == {"events"}


def replayed(step):
    job = Job("replay")
    source = DeadLetterSource("checkpoints", step=step, format=Bytes())
    job.source(source, id="in").sink(FileSink("replayed", format=Bytes()), id="out")
    job.run(checkpoints="replay")
    return b"".join(file.read_bytes() for file in sorted(Path("replayed").glob("part-*")))


def test_dead_letters_replay_byte_for_byte(stored):
    assert replayed("events") == b"not JSON\n\xff\xfe\nnot JSON either\n"


def test_a_newer_dead_letter_is_refused(stored):
    file = min(Path("checkpoints/dead-letters").iterdir())
    file.write_text('{"version":2,"laid out":"in some other way"}\n')
    with pytest.raises(JobFailed, match=re.escape(f"{file}, line 1, {NEWER.format(2, 1)}")):
        replayed("events")


@pytest.mark.parametrize("kind", ["head", "manifest"])
@pytest.mark.parametrize("directory", ["checkpoints", "savepoint"])
def test_a_newer_head_or_manifest_is_refused_and_left_as_it_is(stored, directory, kind):
    file = Path(directory, "head.json") if kind == "head" else manifests(directory)[0]
    rewrite(file, newer := {"laid out": "in some other way"}, version=3)
    seeded = {"checkpoints": "new", "from_savepoint": directory}
    with pytest.raises(JobFailed, match=re.escape(f"{file} {NEWER.format(3, 2)}")):
        build().run(**(seeded if directory == "savepoint" else {"checkpoints": directory}))
    assert body_of(file) == newer


def test_no_stored_file_names_the_machine_that_made_it(stored):
    files = [file for file in stored.rglob("*") if file.is_file()]
    assert files
    assert not [file for file in files if re.search(rb"/(tmp|home|Users|var)/", file.read_bytes())]
