import json
import random
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from streamlet import Bytes, Cause, Drop, Fail, FailurePolicy, Job, JobFailed, Retry, TransientError
from streamlet_kinesis import KinesisSink, KinesisSource
from streamlet_kinesis._sandbox import Fault, Rewrite
from tests.kinesis.streams import by_key, keyed, payloads
from tests.support.scale import scaled

ENTRY = "PutRecordsEntry"
THROTTLED = "ProvisionedThroughputExceededException"
MIB = 2**20


def sink(stream="clicks", **options):
    return KinesisSink(stream, **{"key": lambda value: value[0]} | options)


def written(server):
    return [json.loads(record.data) for record in server.records("clicks")]


def is_number(number):
    return lambda call: json.loads(call.request["Data"])[1] == number


class Deciding(list):
    """A handler that remembers its failures."""

    def __init__(self, decision):
        self.decision = decision

    def __call__(self, failure):
        self.append(failure)
        return self.decision

    def __bool__(self):
        return True


def test_only_failed_entries_are_sent_again_and_each_key_keeps_its_order(jobs, server):
    server.settings.reorder_puts = True
    chance = random.Random(1)
    server.inject(ENTRY, THROTTLED, times=None, where=lambda call: chance.random() < 0.2)
    values, handler = keyed(range(600), keys=50), Deciding(Retry())
    jobs.write(values, sink(), on_failure=handler)
    assert by_key(written(server)) == by_key(values)
    assert len(handler) > 50
    assert len(server.calls(ENTRY)) == len(values) + len(handler)
    assert {(f.cause, f.maybe_written) for f in handler} == {(Cause.TRANSIENT, False)}


def test_a_failed_record_holds_up_its_own_key_and_no_other(jobs, server):
    values = [["a", 0], ["a", 1], ["b", 2], ["b", 3], ["b", 4]]
    first = is_number(0)
    server.inject(
        ENTRY, THROTTLED, times=None, where=lambda c: first(c) and len(written(server)) < 3
    )
    jobs.write(values, sink(), on_failure=Deciding(Retry(after=0.02)))
    assert [number for _, number in written(server)] == [2, 3, 4, 0, 1]


def test_a_record_that_is_given_up_lets_its_key_go_on(jobs, server):
    server.inject(ENTRY, "InternalFailure", where=is_number(1))
    handler = Deciding(Drop())
    jobs.write(keyed(range(4), keys=1), sink(), on_failure=handler)
    assert [number for _, number in written(server)] == [0, 2, 3]
    assert [failure.record for failure in handler] == [["key-0", 1]]


def test_no_checkpoint_passes_an_entry_that_failed(jobs, server):
    server.inject(ENTRY, THROTTLED, where=is_number(1))
    with pytest.raises(JobFailed, match=THROTTLED):
        jobs.write(keyed(range(3)), sink(), on_failure=Deciding(Fail()))
    jobs.write(keyed(range(3)), sink())
    assert {number for _, number in written(server)} == {0, 1, 2}


def test_a_record_that_failed_to_encode_keeps_its_place(jobs, server):
    tries = Counter()

    def flaky(value):
        tries[value[1]] += 1
        if value[1] == 3 and tries[3] < 3:
            raise TransientError("not yet")
        return value

    values = keyed(range(8), keys=1)
    jobs.write(values, sink(value=flaky), on_failure=Deciding(Retry(after=0.1)))
    assert written(server) == values
    assert tries.total() == 10


def test_a_retry_may_change_the_key(jobs, server):
    server.inject(ENTRY, THROTTLED, where=is_number(0))
    jobs.write([["a", 0], ["a", 1]], sink(), on_failure=Deciding(Retry(record=["b", 9])))
    assert sorted(record.key for record in server.records("clicks")) == ["a", "b"]


def test_calls_keep_to_500_records_and_5_mib(jobs, server):
    values = [(f"big-{n}", bytes(MIB - 100)) for n in range(12)]
    values += [(f"small-{n}", b"x") for n in range(3000)]
    jobs.write(values, sink(format=Bytes(), value=lambda value: value[1]))
    calls = [call.request["Records"] for call in server.calls("PutRecords")]
    assert max(map(len, calls)) == 500
    assert max(sum(len(entry["Data"]) * 3 // 4 for entry in call) for call in calls) <= 5 * MIB
    assert server.count("clicks") == len(values)


@pytest.mark.parametrize("limit_mib", [1, 8])
def test_only_an_oversize_record_reaches_the_handler(jobs, server, limit_mib):
    server.request(
        "CreateStream", StreamName="s", ShardCount=1, MaxRecordSizeInKiB=limit_mib * 1024
    )
    fits, too_large = bytes(limit_mib * MIB - 1), bytes(limit_mib * MIB)
    handler = Deciding(Drop())
    out = sink("s", key=lambda _: "k", format=Bytes())
    jobs.write([b"a", too_large, fits, b"z"], out, on_failure=handler)
    assert [record.data for record in server.records("s")] == [b"a", fits, b"z"]
    assert [(f.record, f.cause) for f in handler] == [(too_large, Cause.RECORD)]


def test_keys_are_text_and_a_key_that_kinesis_would_refuse_is_a_bad_record(jobs, server):
    good = ["ключ", b"bytes", 7, ("a", 1), uuid.UUID(int=0), "k" * 256]
    bad = [None, "", "k" * 257, b"\xff", "\ud800", object()]
    handler = Deciding(Drop())
    jobs.write([[key] for key in good + bad], sink(value=lambda _: 0), on_failure=handler)
    expected = {"ключ", "bytes", "7", '["a",1]', f'"{uuid.UUID(int=0)}"', "k" * 256}
    assert {record.key for record in server.records("clicks")} == expected
    assert [(f.record, f.cause) for f in handler] == [([key], Cause.RECORD) for key in bad]


@pytest.mark.parametrize(
    ("fault", "maybe_written", "copies"),
    [
        (THROTTLED, False, 1),
        ("InternalFailureException", True, 1),
        (Fault.LOSE_REPLY, True, 2),
        (Fault.GARBLE, True, 1),
    ],
)
def test_a_failed_call_goes_to_the_handler_and_is_not_resent_behind_it(
    jobs, server, fault, maybe_written, copies
):
    server.inject("PutRecords", fault)
    handler = Deciding(Retry())
    jobs.write(keyed([0]), sink(), on_failure=handler)
    assert [(f.cause, f.maybe_written) for f in handler] == [(Cause.TRANSIENT, maybe_written)]
    assert len(server.calls("PutRecords")) == 2
    assert server.count("clicks") >= copies


@pytest.mark.parametrize(
    ("point", "code", "cause"),
    [
        ("PutRecords", "AccessDeniedException", "IAM policy"),
        ("PutRecords", "ResourceNotFoundException", "does not exist"),
        (ENTRY, "KMSDisabledException", "KMS key"),
    ],
)
def test_a_refusal_of_every_record_drops_none(jobs, server, point, code, cause):
    server.inject(point, code, times=None)
    with pytest.raises(JobFailed, match=cause):
        jobs.write(keyed(range(3)), sink(), on_failure=FailurePolicy(Drop(), attempts=1))


def test_a_missing_stream_fails_before_any_record(jobs):
    with pytest.raises(JobFailed, match='"nowhere" does not exist'):
        jobs.write([], sink("nowhere"))


def test_a_throttled_call_is_followed_by_a_pause_in_which_the_shard_can_catch_up(jobs, server):
    server.inject("PutRecords", THROTTLED)
    out = sink(key=lambda _: "k", format=Bytes())
    jobs.write([bytes(500_000)], out, on_failure=Deciding(Retry()))
    first, second = server.calls("PutRecords")
    assert second.at_s - first.at_s >= 0.5


def test_a_backfill_slows_to_the_streams_rate_without_running_out_of_attempts(jobs, server):
    server.settings.enforce_rates = True
    values = keyed(range(scaled(3000, soak=40_000)), keys=40_000)
    jobs.write(values, sink())
    assert sorted(written(server)) == sorted(values)


def test_backfills_slow_to_the_rate_of_a_shard_that_they_share(jobs, server, tmp_path):
    server.settings.enforce_rates = True
    values = keyed(range(scaled(6000, soak=40_000)), keys=40_000)
    few_attempts = FailurePolicy(attempts=5)

    def write(part):
        options = {"checkpoints": tmp_path / str(part), "checkpoint_interval": 10}
        jobs.write(values[part::4], sink(), on_failure=few_attempts, **options)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(4)))
    assert sorted(written(server)) == sorted(values)


def test_a_throttle_here_and_there_does_not_slow_the_sink_down(jobs, server):
    server.inject(ENTRY, THROTTLED, times=None, where=lambda call: next(entries) % 100 == 99)
    entries, values = count(), keyed(range(8000), keys=8000)
    jobs.write(values, sink(), on_failure=Deciding(Retry()), checkpoint_interval=60)
    assert sorted(written(server)) == sorted(values)
    assert len(server.calls("PutRecords")) < 60  # Only a sink at full speed fills its calls.


def test_a_stream_that_keeps_no_order_is_warned_of(jobs, server, caplog):
    server.request("CreateStream", StreamName="s", ShardCount=1, RecordDistributionStrategy="AUTO")
    jobs.write(keyed([0]), sink("s"))
    assert "keeps no order by key" in caplog.text


def test_a_throttle_or_a_fault_at_the_start_does_not_end_the_job(jobs, server):
    server.inject("DescribeStreamSummary", "LimitExceededException")
    server.inject("DescribeStreamSummary", "InternalFailure")
    jobs.write([["a", 0]], sink())
    assert written(server) == [["a", 0]]
    assert len(server.calls("DescribeStreamSummary")) == 3


def test_a_record_is_too_large_only_by_the_limit_that_the_stream_has_now(jobs, server):
    server.request("CreateStream", StreamName="s", ShardCount=1, MaxRecordSizeInKiB=2048)
    before_it_was_raised = Rewrite(
        lambda reply: reply["StreamDescriptionSummary"].update(MaxRecordSizeInKiB=1024)
    )
    server.inject("DescribeStreamSummary", before_it_was_raised)
    server.inject("PutRecords", lambda call: time.sleep(1.1))  # A description is kept for 1 s.
    out = sink("s", key=lambda _: "k", format=Bytes())
    jobs.write([b"a", bytes(MIB + 1)], out, on_bad_record="drop")
    assert [len(record.data) for record in server.records("s")] == [1, MIB + 1]


def test_a_batch_of_records_that_grow_is_encoded_only_as_there_is_room(jobs, server):
    small, large = 2000, 70
    held = []

    def grow(number):
        if number < small:
            return b"x"
        held.append(number - max(small, server.count("clicks")))
        return bytes(MIB - 100)

    out = sink(key=str, format=Bytes(), value=grow)
    jobs.write(range(small + large), out)
    assert server.count("clicks") == small + large
    assert max(held) <= 33


def test_one_hot_key_is_slow_but_restarts_nothing_and_repeats_nothing(jobs, server):
    server.inject("PutRecords", lambda call: time.sleep(0.03), times=None)
    values = keyed(range(200), keys=1)  # Over 6 s of calls, one after another.
    server.create_stream("input")
    server.put("input", payloads(values))
    source = KinesisSource("input", stop_at="latest")
    job = Job("hot")
    job.source(source, id="in").sink(sink(), id="out")
    job.run(
        checkpoints=jobs.checkpoints, checkpoint_interval=0.5, checkpoint_timeout=4, max_restarts=0
    )
    assert written(server) == values


def test_running_out_of_memory_while_encoding_drops_no_record(jobs):
    def exhausted(value):
        raise MemoryError

    with pytest.raises(JobFailed, match=r"(?i)memory"):
        jobs.write(keyed([0]), sink(value=exhausted), on_failure=FailurePolicy(Drop(), attempts=1))
