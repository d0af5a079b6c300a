"""The rules of event time at a source."""

from tests.mutations.mutation import Mutation

_SOURCE = "streamlet/_operators/source/"
_TIME = "tests/state/test_event_time.py::"

MUTATIONS = [
    Mutation(
        "time-to-arrival",
        "A record moves time no further than the server's stamp",
        _SOURCE + "stamping.py",
        "newest = max(map(min, times, limits))",
        "pass",
        "tests/kinesis/test_arrival.py::"
        "test_a_record_moves_time_no_further_than_its_stamp_though_our_clock_is_past_it",
    ),
    Mutation(
        "time-to-clock",
        "No record moves time past our clock",
        _SOURCE + "stamping.py",
        "elif newest > now:",
        "elif False:",
        _TIME + "test_a_record_from_a_fast_clock_makes_no_other_late",
    ),
    Mutation(
        "clock-after-backlog",
        "A record that is ahead of our clock moves time only once its split is caught up",
        _SOURCE + "operator.py",
        "if chunk.caught_up and split.ahead_at is not None:",
        "if split.ahead_at is not None:",
        _TIME + "test_a_fast_clock_makes_no_backlog_late_and_moves_time_once_that_is_read",
    ),
    Mutation(
        "split-through-calls",
        "A record keeps its split through map_batch",
        "streamlet/_operators/map_batch.py",
        "lambda item: item.batch.chunk",
        "lambda item: None",
        _TIME + "test_a_checkpoint_has_the_time_of_records_that_were_still_in_a_call",
    ),
    Mutation(
        "saved-watermarks",
        "A checkpoint has the time of every record before its barrier",
        _SOURCE + "event_time.py",
        "self.source.update_saved_watermarks()",
        "pass",
        _TIME + "test_a_checkpoint_has_the_time_of_records_that_were_still_in_a_call",
    ),
    Mutation(
        "filtered-is-quiet",
        "A split whose records are all filtered out falls idle",
        _SOURCE + "operator.py",
        "            split.records += len(payloads)\n",
        "            split.records += len(payloads)\n"
        "            split.last_record_at = queued.fetched_at\n",
        _TIME + "test_a_busy_split_whose_records_are_all_filtered_out_stops_holding_time",
    ),
    Mutation(
        "in-flight-is-not-quiet",
        "A split is not idle while its records are on their way to event_time",
        _SOURCE + "operator.py",
        "until = min(until, batch.chunk.fetched_at)",
        "pass",
        _TIME + "test_a_split_whose_records_wait_in_a_slow_call_is_not_idle",
    ),
    Mutation(
        "waiting-files-hold-time",
        "A file that waits holds time where it begins",
        _SOURCE + "peek.py",
        "return min(times) - source.max_delay_micros",
        "return now",
        _TIME + "test_files_that_wait_hold_time_only_where_they_begin",
    ),
    Mutation(
        "peek-skips-a-failure",
        "A waiting file whose first record fails holds all time back",
        _SOURCE + "peek.py",
        "    with suppress(Exception):\n"
        "        for decode in islice(records, MAX_PEEKED_RECORDS):\n",
        "    for decode in islice(records, MAX_PEEKED_RECORDS):\n"
        "        with suppress(Exception):\n",
        _TIME + "test_a_waiting_files_first_record_is_on_time_though_it_needs_mending",
    ),
    Mutation(
        "no-split-holds-time",
        "An endless source with no split to read holds time back until idle_after",
        "streamlet/_coordinator/splits.py",
        "if holding or self.awaits_split else",
        "if holding else",
        "tests/joins/test_watched_folders.py::"
        "test_a_join_waits_for_the_other_folder_until_that_is_idle",
    ),
    Mutation(
        "time-follows-clock",
        "With follow_clock, a quiet source's time moves on",
        "streamlet/_coordinator/splits.py",
        "if step.follow_clock and not",
        "if False and not",
    ),
]
