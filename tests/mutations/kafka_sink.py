"""The rules of the Kafka sink."""

from tests.mutations.mutation import Mutation

_CRASHES = "tests/kafka/test_exactly_once_crashes.py::"
_MARKERS = "tests/kafka/test_exactly_once_markers.py::"
_DOUBT = "tests/kafka/test_exactly_once_doubt.py::"
_LOGIN = "tests/kafka/test_sink_login.py::"

MUTATIONS = [
    Mutation(
        "login-has-worked",
        "Only a connector's first login ends the job by being refused",
        "connectors/streamlet_kafka/_client.py",
        "self.last_error if self._is_first_login else None",
        "self.last_error",
        _LOGIN + "test_a_source_outlasts_a_refusal_of_a_login_that_has_worked",
    ),
    Mutation(
        "login-after-restart",
        "A new worker's refused login restarts a job that has run",
        "connectors/streamlet_kafka/_sink.py",
        "first_refusal=TransientError",
        "first_refusal=ConnectorError",
        _LOGIN + "test_a_sink_outlasts_a_refusal_at_a_restart",
    ),
    Mutation(
        "ask-again",
        "A commit with an unknown outcome may only be asked again",
        "connectors/streamlet_kafka/_transactions.py",
        "if not unknown or waited_s > self._patience_s:",
        "if verb == 'commit' or not unknown or waited_s > self._patience_s:",
        _DOUBT + "test_a_commit_that_times_out_is_asked_again_with_no_restart",
    ),
    Mutation(
        "failed-commit-restores",
        "Any other commit failure goes through restore",
        "connectors/streamlet_kafka/_exactly_once.py",
        "self._transactions.commit(marker)",
        "try:\n"
        "            self._transactions.commit(marker)\n"
        "        except TransientError:\n"
        "            self._transactions.start_over()\n"
        "            self._transactions.write(batches(self._log))\n"
        "            self._transactions.commit(marker)",
        _DOUBT + "test_a_writer_that_is_fenced_at_its_commit_leaves_the_output_to_a_restore",
    ),
    Mutation(
        "marker-zero",
        "A writer with no marker commits marker 0 before its first checkpoint",
        "connectors/streamlet_kafka/_exactly_once.py",
        "transactions.commit(self._previous)",
        "pass",
        _CRASHES + "test_a_transaction_that_expired_while_the_job_was_down",
    ),
    Mutation(
        "fence-all",
        "Restore fences every transactional id ever used",
        "connectors/streamlet_kafka/_recovery.py",
        "range(recovery.workers_ever)",
        "range(len(epochs))",
        _CRASHES + "test_fewer_workers_fence_every_transaction_left_open",
    ),
    Mutation(
        "confirm-ownership",
        "Restore confirms that it owns the directory before it reads the markers",
        "connectors/streamlet_kafka/_recovery.py",
        "recovery.confirm_ownership()",
        "pass",
        _DOUBT + "test_a_restore_that_has_lost_the_directory_writes_nothing",
    ),
    Mutation(
        "original-marker",
        "Restore writes the log again under the marker of the writer that made it",
        "connectors/streamlet_kafka/_recovery.py",
        "if not rejections:\n        transactions.commit(epoch.marker)",
        "if not rejections:\n        transactions.commit(\n"
        "            Marker(epoch.marker.topic, epoch.marker.checkpoint, recovery.context.owner)\n"
        "        )",
        _CRASHES + "test_a_kill_at_each_step_of_recovery",
    ),
    Mutation(
        "unknown-marker",
        "Restore stops at any other marker",
        "connectors/streamlet_kafka/_recovery.py",
        "if found != epoch.previous or recovery.committed:",
        "if False:",
        _MARKERS + "test_a_missing_marker_stops_the_job_until_someone_sets_it",
    ),
]
