"""Rules that keep a job cheap, and limits that a cheaper way must still keep."""

from tests.mutations.mutation import Mutation

MUTATIONS = [
    Mutation(
        "slow-job-sheds",
        "Fetched messages are dropped only for a job that goes on reading other partitions",
        "connectors/streamlet_kafka/_source/fetcher.py",
        "self._starved[1] - self._starved[0] >= STUCK_S / 2",
        "True",
        "tests/kafka/test_source_faults.py::test_a_job_that_is_slow_to_read_has_nothing_fetched_twice",
    ),
    Mutation(
        "small-sample-stands-for-all",
        "A large record counts towards a sink's limit, however small its neighbours are",
        "streamlet/_dataflow/sizes.py",
        "measured_later and max(sample) < SMALL_BYTES",
        "True",
        "tests/core/test_limits.py"
        "::test_a_few_large_values_among_small_ones_count_towards_the_limit",
    ),
    Mutation(
        "payload-stands-for-part",
        "A payload counts for its record only where it holds the whole record",
        "connectors/streamlet_kafka/_sink/sink.py",
        "value is None and type(format) in (Json, Text, Bytes)",
        "True",
        "tests/kafka/test_sink_resources.py::test_a_few_large_records_among_small_ones_are_limited",
    ),
    Mutation(
        "session-hooks-skipped",
        "The event hooks of a user's session hear of every GetRecords",
        "connectors/streamlet_kinesis/_aws/client.py",
        "if self._session is None:  # A user",
        "if True:  # A user",
        "tests/kinesis/test_accounts.py::test_the_hooks_of_a_session_hear_of_every_call",
    ),
]
