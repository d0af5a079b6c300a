"""The branch of an Avro union survives a copy, and a value's class chooses it."""

import copy
import enum
import io
import json
import pickle
from dataclasses import asdict, dataclass
from datetime import UTC, date, datetime
from typing import Any

import fastavro
import msgspec
import pytest

from streamlet import Json
from streamlet_kafka import Avro
from tests.kafka.registry import registry

__all__ = ["registry"]


def record(name, /, **fields):
    described = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": described}


def array(items):
    return {"type": "array", "items": items}


def mapping(values):
    return {"type": "map", "values": values}


def symbols(name):
    return {"type": "enum", "name": name, "symbols": ["LOW", "HIGH"]}


def event(change):
    return record("shop.Event", change=change)


CHANGE = [record("shop.Opened", by="string"), record("shop.Closed", by="string")]
REFERENCES = ["null", "shop.Opened", "shop.Closed"]
ANN = {"by": "ann"}
OPENED, CLOSED = ("shop.Opened", ANN), ("shop.Closed", ANN)
DAY = {"type": "int", "logicalType": "date"}
INSTANT = {"type": "long", "logicalType": "timestamp-micros"}
NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)


class Opened(msgspec.Struct, tag=True):
    by: str


class Closed(msgspec.Struct, tag=True):
    by: str


class Ended(msgspec.Struct, tag="shop.Closed"):
    by: str


@pytest.fixture
def framed(registry):
    """Another producer's payload. A (name, value) pair names a branch."""

    def framed(schema, datum):
        body = io.BytesIO()
        fastavro.schemaless_writer(body, schema, datum)
        return registry.register("in", schema).to_bytes(5) + body.getvalue()

    return framed


def writer(schema):
    return Avro(schema=json.dumps(schema), subject="out")


COPIES = {
    "a field": (event(CHANGE), {"change": CLOSED}),
    "the whole payload": (CHANGE, CLOSED),
    "an array": (event(array(CHANGE)), {"change": [CLOSED, OPENED, CLOSED]}),
    "a map": (event(mapping(CHANGE)), {"change": {"a": OPENED, "b": CLOSED}}),
    "an optional array": (event(["null", array(CHANGE)]), {"change": ("array", [CLOSED])}),
    "references": (
        record("shop.Event", first=CHANGE, then=REFERENCES, last=REFERENCES),
        {"first": OPENED, "then": CLOSED, "last": None},
    ),
    "unions in a branch": (
        event([record("A", inner=CHANGE), record("B", inner=REFERENCES)]),
        {"change": ("shop.B", {"inner": CLOSED})},
    ),
    "a recursive type": (
        record("Link", change=CHANGE, next=["null", "Link"]),
        {"change": OPENED, "next": ("Link", {"change": CLOSED, "next": None})},
    ),
    "a recursive type whose choice comes last": (
        record("Link", next=["null", record("Via", to="Link")], change=CHANGE),
        {"next": ("Via", {"to": {"next": None, "change": CLOSED}}), "change": OPENED},
    ),
    "no fields": (event([record("On"), record("Off")]), {"change": ("shop.Off", {})}),
    "two namespaces": (event([record("a.E"), record("b.E")]), {"change": ("b.E", {})}),
    "a record beside a map": (
        event(array([CHANGE[1], mapping("string")])),
        {"change": [CLOSED, ("map", ANN)]},
    ),
    "two enums": (event([symbols("Old"), symbols("New")]), {"change": ("shop.New", "LOW")}),
    "an enum and a string": (
        event(array([symbols("Level"), "string"])),
        {"change": [("string", "LOW"), ("shop.Level", "LOW")]},
    ),
    "bytes and a fixed": (
        event(["bytes", {"type": "fixed", "name": "Id", "size": 2}]),
        {"change": ("shop.Id", b"ab")},
    ),
    "a long after a double": (event(["double", "long"]), {"change": ("long", 2**60 + 1)}),
    "an instant after a date": (event([DAY, INSTANT]), {"change": ("long", NOON)}),
    "a string after a date": (event([DAY, "string"]), {"change": ("string", "2024-05-01")}),
}


@pytest.mark.parametrize(("schema", "datum"), COPIES.values(), ids=COPIES)
def test_an_untyped_copy_is_the_same_bytes(framed, schema, datum):
    payload = framed(schema, datum)
    assert writer(schema).encode(Avro().decode(payload)) == payload


@pytest.mark.parametrize(("schema", "datum"), COPIES.values(), ids=COPIES)
def test_what_is_read_passes_for_plain_values(framed, schema, datum):
    payload = framed(schema, datum)
    read, plain = (
        Avro().decode(payload),
        fastavro.schemaless_reader(io.BytesIO(payload[5:]), schema),
    )
    assert read == plain
    assert repr(read) == repr(plain)
    assert Json().encode(read) == Json().encode(plain)


@pytest.mark.parametrize(
    "passed_on",
    [
        lambda value: pickle.loads(pickle.dumps(value)),  # As between workers.
        copy.deepcopy,  # As out of a step with mutable state.
        lambda value: {"change": value["change"].copy()},
        lambda value: {"change": value["change"] | {"by": "ann"}},
    ],
    ids=["pickled", "deep copy", "copy", "merged"],
)
def test_the_branch_follows_its_record(framed, passed_on):
    payload = framed(event(CHANGE), {"change": CLOSED})
    assert writer(event(CHANGE)).encode(passed_on(Avro().decode(payload))) == payload


def test_a_changed_string_forgets_its_branch(framed):
    schema = event([symbols("Level"), "string"])
    read = Avro().decode(framed(schema, {"change": ("shop.Level", "LOW")}))
    read["change"] = "other"
    assert writer(schema).encode(read) == framed(schema, {"change": "other"})


def test_the_branch_is_kept_through_a_readers_schema_that_renames_things(framed):
    old = record("shop.Event", first=CHANGE, change=REFERENCES)
    new = record("shop.Event", latest=[CHANGE[0], record("shop.Ended", by="string")])
    new["fields"][0]["aliases"], new["fields"][0]["type"][1]["aliases"] = ["change"], ["Closed"]
    read = Avro(schema=new).decode(framed(old, {"first": OPENED, "change": CLOSED}))
    assert writer(new).encode(read) == framed(new, {"latest": ("shop.Ended", ANN)})


def test_the_branches_may_be_defined_in_other_subjects(registry):
    for branch in CHANGE:
        registry.register(branch["name"], branch)
    schema_id = registry.register("in", REFERENCES, references=REFERENCES[1:])
    payload = schema_id.to_bytes(5) + b"\x04\x06ann"
    assert Avro(Opened | Closed).decode(payload) == Closed("ann")
    assert writer(["null", *CHANGE]).encode(Avro().decode(payload))[5:] == payload[5:]


def test_tagged_structs_are_read_from_their_branches_and_written_to_them(framed):
    class Event(msgspec.Struct, rename="camel"):
        last_change: Opened | Closed
        history: list[Opened | Closed | None]
        by_door: dict[str, Opened | Ended] | None
        untyped: Any

    schema = record(
        "shop.Event",
        lastChange=CHANGE,
        history=array(REFERENCES),
        byDoor=["null", mapping(REFERENCES)],
        untyped=REFERENCES,
    )
    datum = {"lastChange": CLOSED, "history": [OPENED, None, CLOSED], "untyped": CLOSED}
    payload = framed(schema, datum | {"byDoor": ("map", {"a": CLOSED})})
    typed = Event(Closed("ann"), [Opened("ann"), None, Closed("ann")], {"a": Ended("ann")}, ANN)

    assert Avro(Event).decode(payload) == typed
    assert writer(schema).encode(Avro(Event).decode(payload)) == payload


def test_a_topic_with_a_schema_for_each_event_is_read_into_tagged_structs(framed):
    changes = Avro(Opened | Closed)
    read = [changes.decode(framed(schema, ANN)) for schema in CHANGE]
    assert read == [Opened("ann"), Closed("ann")]


def test_a_tag_that_is_a_field_of_the_record_is_read_from_that_field(framed):
    payload = framed(record("Opened", type="string", by="string"), ANN | {"type": "Closed"})
    assert Avro(Opened | Closed).decode(payload) == Closed("ann")


@pytest.mark.parametrize(
    "value",
    [
        Closed("ann"),
        Ended("ann"),
        msgspec.defstruct("Closed", ["by"])("ann"),
        dataclass(type("Closed", (), {"__annotations__": {"by": str}}))("ann"),
        ANN | {"-type": "shop.Closed"},
        CLOSED,
    ],
    ids=["tag", "full tag", "struct", "dataclass", "-type", "pair"],
)
def test_a_value_names_its_branch(framed, value):
    schema = event(array(CHANGE))
    assert writer(schema).encode({"change": (value,)}) == framed(schema, {"change": [CLOSED]})


def test_an_enum_names_its_branch(framed):
    schema, new = event([symbols("Old"), symbols("New")]), enum.Enum("New", {"LOW": "LOW"})
    payload = framed(schema, {"change": ("shop.New", "LOW")})
    assert writer(schema).encode({"change": new.LOW}) == payload


def test_a_value_that_does_not_fit_its_branch_is_not_written_as_another(registry):
    with pytest.raises(ValueError, match=r"is a shop\.Closed, and does not fit"):
        writer([CHANGE[0], record("shop.Closed", by="long")]).encode(Closed("ann"))


@pytest.mark.parametrize("change", [{"by": 1}, 2**40, date(2024, 5, 1)], ids=str)
def test_a_value_that_fits_no_branch_is_at_fault(registry, change):
    with pytest.raises(ValueError, match="do not match"):
        writer(event([*CHANGE, "int"])).encode({"change": change})


def test_a_plain_dict_that_fits_two_branches_takes_the_first_with_one_warning(framed, caplog):
    changes = writer(CHANGE)
    assert [changes.encode(ANN) for _ in range(2)] == [framed(CHANGE, OPENED)] * 2
    assert caplog.text.count("fits shop.Opened and shop.Closed alike") == 1


@pytest.mark.parametrize(
    "again",
    [
        lambda v: v,
        lambda v: v.copy(),
        copy.deepcopy,
        lambda v: pickle.loads(pickle.dumps(v.copy())),
    ],
)
def test_a_value_that_asdict_rebuilt_can_be_written(framed, again):
    @dataclass
    class Holder:
        value: Any

    schema = record("Levels", one=[symbols("Level"), "string"], many=array(["Level", "string"]))
    payload = framed(schema, {"one": ("string", "other"), "many": [("string", "other")]})
    rebuilt = asdict(Holder(Avro().decode(payload)))["value"]
    assert writer(schema).encode(again(rebuilt))[5:] == payload[5:]


def test_a_member_that_its_enum_branch_lacks_is_written_as_a_string(framed):
    schema = event([symbols("Level"), "string"])
    level = enum.Enum("Level", {"OTHER": "OTHER"})
    expected = framed(schema, {"change": ("string", "OTHER")})
    assert writer(schema).encode({"change": level.OTHER})[5:] == expected[5:]
