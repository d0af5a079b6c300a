"""The rules of `Rejected`, of commits in the coordinator, and of the Iceberg sink."""

from tests.mutations.mutation import Mutation

COMMITS = "tests/services/test_sink_commits.py"
REJECTED = "tests/services/test_rejected.py"

MUTATIONS = [
    Mutation(
        "rejected-stays-pending",
        "A rejected record is not delivered with the rest of its batch",
        "streamlet/_api/batch_sink.py",
        "return _rejections(rejected, size)",
        "return {}",
        f"{REJECTED}::test_no_checkpoint_passes_a_rejected_record",
    ),
    Mutation(
        "rejected-makes-sense",
        "A Rejected that names no record of the batch settles nothing",
        "streamlet/_api/batch_sink.py",
        "return _misuse(message, maybe_written=True)",
        "return {}",
        f"{REJECTED}::test_a_rejection_that_makes_no_sense_fails_the_job_and_settles_nothing",
    ),
    Mutation(
        "wait-for-commit-all",
        "The next checkpoint, and a clean exit, wait for the coordinator's commit",
        "streamlet/_coordinator/coordinator.py",
        "yield from self._sink_commits.commit(manifest)",
        "yield from race(self._sink_commits.commit(manifest), sleep(self._host, 0.2))",
        f"{COMMITS}::test_a_commit_that_hangs_holds_the_exit_and_is_named",
    ),
    Mutation(
        "final-prepare",
        "The last checkpoint of a run leaves no output open",
        "streamlet/_operators/sink.py",
        "self._writer.prepare_final if",
        "self._writer.prepare if",
        f"{COMMITS}::test_the_last_checkpoint_closes_what_writers_kept_open_in_one_commit_for_all",
    ),
]
