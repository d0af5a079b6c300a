"""The rules of the Kafka sink."""

from tests.mutations.mutation import Mutation

_CRASHES = "tests/kafka/test_exactly_once_crashes.py::"
_MARKERS = "tests/kafka/test_exactly_once_markers.py::"
_DOUBT = "tests/kafka/test_exactly_once_doubt.py::"
_LOGIN = "tests/kafka/test_sink_login.py::"
_BLAME = "tests/kafka/test_sink_blame.py::"
_FAULTS = "tests/kafka/test_sink_faults.py::"
_RESOURCES = "tests/kafka/test_sink_resources.py::"
_CLUSTER = "tests/cluster/test_sink.py::"

MUTATIONS = [
    Mutation(
        "gathered-are-sent",
        "Records that were gathered for a round trip are sent, though no other follows them",
        "connectors/streamlet_kafka/_sink/writer.py",
        "            self._to_resend.clear()\n            self._send()\n",
        "            self._to_resend.clear()\n",
        _FAULTS + "test_records_gathered_for_a_distant_broker_all_arrive_in_order",
    ),
    Mutation(
        "unreadable-statistics",
        "Statistics that are not JSON do not fail the job",
        "connectors/streamlet_kafka/_sink/statistics.py",
        "suppress(msgspec.DecodeError)",
        "suppress()",
        _FAULTS + "test_a_client_id_that_spoils_the_statistics_does_no_harm",
    ),
    Mutation(
        "login-has-worked",
        "Only a connector's first login ends the job by being refused",
        "connectors/streamlet_kafka/_client.py",
        "if not self._cluster.login_has_worked:",
        "if True:",
        _LOGIN + "test_a_source_that_connects_again_waits_out_a_refusal",
    ),
    Mutation(
        "login-after-restart",
        "A new worker's refused login restarts a job that has run",
        "connectors/streamlet_kafka/_sink/sink.py",
        "first_refusal=TransientError",
        "first_refusal=RuntimeError",
        _LOGIN + "test_a_sink_outlasts_a_refusal_at_a_restart",
    ),
    Mutation(
        "ask-again",
        "A commit with an unknown outcome may only be asked again",
        "connectors/streamlet_kafka/_sink/transactions.py",
        "if not unknown or waited_s > self._retry_for_s:",
        "if verb == 'commit' or not unknown or waited_s > self._retry_for_s:",
        _DOUBT + "test_a_commit_that_times_out_is_asked_again_with_no_restart",
    ),
    Mutation(
        "failed-commit-restores",
        "Any other commit failure goes through restore",
        "connectors/streamlet_kafka/_sink/exactly_once.py",
        "self._transactions.commit(marker)",
        "try:\n"
        "            self._transactions.commit(marker)\n"
        "        except TransientError:\n"
        "            self._transactions.abort_and_begin()\n"
        "            self._transactions.write(batches(self._log))\n"
        "            self._transactions.commit(marker)",
        _DOUBT + "test_a_writer_that_is_fenced_at_its_commit_leaves_the_output_to_a_restore",
    ),
    Mutation(
        "marker-zero",
        "A writer with no marker commits marker 0 before its first checkpoint",
        "connectors/streamlet_kafka/_sink/exactly_once.py",
        "transactions.commit(self._previous)",
        "pass",
        _CRASHES + "test_a_transaction_that_expired_while_the_job_was_down",
    ),
    Mutation(
        "fence-all",
        "Restore fences every transactional id ever used",
        "connectors/streamlet_kafka/_sink/recovery.py",
        "range(recovery.workers_ever)",
        "range(len(epochs))",
        _CRASHES + "test_fewer_workers_fence_every_transaction_left_open",
    ),
    Mutation(
        "confirm-ownership",
        "Restore confirms that it owns the directory before it reads the markers",
        "connectors/streamlet_kafka/_sink/recovery.py",
        "recovery.confirm_ownership()",
        "pass",
        _DOUBT + "test_a_restore_that_has_lost_the_directory_writes_nothing",
    ),
    Mutation(
        "original-marker",
        "Restore writes the log again under the marker of the writer that made it",
        "connectors/streamlet_kafka/_sink/recovery.py",
        "if not rejections:\n        transactions.commit(epoch.marker)",
        "if not rejections:\n        transactions.commit(\n"
        "            Marker(epoch.marker.topic, epoch.marker.checkpoint, recovery.context.owner)\n"
        "        )",
        _CRASHES + "test_a_kill_at_each_step_of_recovery",
    ),
    Mutation(
        "unknown-marker",
        "Restore stops at any other marker",
        "connectors/streamlet_kafka/_sink/recovery.py",
        "if found != epoch.previous or recovery.committed:",
        "if False:",
        _MARKERS + "test_a_missing_marker_stops_the_job_until_someone_sets_it",
    ),
    Mutation(
        "topic-stays-missing",
        "A topic is missing only once it stays missing",
        "connectors/streamlet_kafka/_sink/missing_topics.py",
        "if now - since >= self._sender.propagation_s:",
        "if True:",
        _BLAME + "test_a_known_topic_that_is_denied_for_a_moment_is_not_missing",
    ),
    Mutation(
        "topic-asked-again",
        "No record is blamed for a missing topic without a fresh answer",
        "connectors/streamlet_kafka/_sink/writer.py",
        "self._missing_topics.hold(rejection)",
        "self._fail(rejection)",
        _BLAME + "test_a_known_topic_that_is_denied_for_a_moment_is_not_missing",
    ),
    Mutation(
        "topic-at-restart",
        "A topic that is denied at a restart does not end the job",
        "connectors/streamlet_kafka/_sink/sink.py",
        "raise TransientError(\n                f'Kafka at",
        "raise RuntimeError(\n                f'Kafka at",
        _BLAME + "test_a_topic_that_is_denied_at_a_restart_is_asked_for_again",
    ),
    Mutation(
        "invalid-alone",
        "An invalid record is blamed only if it was singled out or sent alone",
        "connectors/streamlet_kafka/_sink/batch_limits.py",
        "invalid and not rejection.singled_out and self._batch_messages() > 1",
        "False",
        _BLAME + "test_a_batch_that_is_invalid_as_a_whole_costs_only_its_culprits",
    ),
    Mutation(
        "isolation-ends",
        "Batches are long again once the invalid record is found",
        "connectors/streamlet_kafka/_sink/batch_limits.py",
        'return "batch.num.messages" in self.settings',
        "return False",
        _BLAME + "test_batches_are_long_again_once_the_culprit_is_found",
    ),
    Mutation(
        "error-must-last",
        "An error that may pass reaches the handler only if it lasts",
        "connectors/streamlet_kafka/_sink/writer.py",
        "code in MAY_PASS and not self._has_lasted(rejection)",
        "False",
        _BLAME + "test_an_error_that_passes_reaches_no_handler",
    ),
    Mutation(
        "timestamp-not-the-records",
        "An invalid timestamp is never the record's fault",
        "connectors/streamlet_kafka/_sink/rejections.py",
        "or code == KafkaError.INVALID_RECORD:",
        "or code in (KafkaError.INVALID_RECORD, KafkaError.INVALID_TIMESTAMP):",
        _BLAME + "test_an_error_that_lasts_is_retried_within_bounds_and_drops_nothing",
    ),
    Mutation(
        "throttle-is-transient",
        "POLICY_VIOLATION is retried",
        "connectors/streamlet_kafka/_sink/rejections.py",
        "KafkaError.INVALID_REQUIRED_ACKS,",
        "KafkaError.INVALID_REQUIRED_ACKS, KafkaError.POLICY_VIOLATION,",
        _BLAME + "test_an_error_that_lasts_is_retried_within_bounds_and_drops_nothing",
    ),
    Mutation(
        "two-size-errors",
        "One size error condemns no record that was not sent",
        "connectors/streamlet_kafka/_sink/exactly_once.py",
        "dict(self._too_large), self._too_large_before",
        "dict(self._too_large), self._too_large",
        _BLAME + "test_one_size_error_condemns_no_other_record",
    ),
    Mutation(
        "restore-confirms",
        "A restore stops only at an error that comes twice",
        "connectors/streamlet_kafka/_sink/recovery.py",
        "time.sleep(CONFIRM_AFTER_S)",
        "raise",
        _BLAME + "test_a_restore_does_not_stop_at_one_refusal",
    ),
    Mutation(
        "denial-restarts",
        "One denial of a commit restarts a job that has run",
        "connectors/streamlet_kafka/_sink/transactions.py",
        'return TransientError(\n                f"{what}; exactly',
        'return ConnectorError(\n                f"{what}; exactly',
        _BLAME + "test_one_denial_of_a_commit_restarts_the_job",
    ),
    Mutation(
        "kafka-held-bytes",
        "What a Kafka writer holds encoded is bounded in bytes",
        "connectors/streamlet_kafka/_sink/writer.py",
        "self._unencoded and self._sender.held_bytes < MAX_HELD_BYTES",
        "self._unencoded",
        _RESOURCES + "test_small_records_with_large_payloads_wait_unencoded",
    ),
    Mutation(
        "client-ends",
        "A closed connection lets go of its client",
        "connectors/streamlet_kafka/_client.py",
        "client, self._client = self._client, None",
        "client = self._client",
        _RESOURCES + "test_a_recovery_that_reaches_no_broker_leaves_no_client",
    ),
    Mutation(
        "silent-broker-named",
        "A stall names the broker that does not answer",
        "connectors/streamlet_kafka/_sink/statistics.py",
        "if then.rx == now.rx",
        "if False",
        _FAULTS + "test_a_stall_names_the_broker_that_does_not_answer",
    ),
    Mutation(
        "frozen-broker-left",
        "A producer leaves a frozen broker within a minute",
        "connectors/streamlet_kafka/_sink/sender.py",
        "SOCKET_TIMEOUT_MS = 15_000",
        "SOCKET_TIMEOUT_MS = 300_000",
        _CLUSTER + "test_a_frozen_broker_is_named_and_left_within_a_minute",
    ),
    Mutation(
        "hung-marker-ends",
        "A marker that hangs does not keep its producer for ever",
        "connectors/streamlet_kafka/_sink/transactions.py",
        '"connections.max.idle.ms": SOCKET_TIMEOUT_MS',
        '"connections.max.idle.ms": 0',
        _CLUSTER + "test_a_marker_that_hangs_on_a_lost_broker_leaves_no_client",
    ),
    Mutation(
        "rewrite-backs-off",
        "A log that is refused with an error that may pass is written again after a pause",
        "connectors/streamlet_kafka/_sink/transactions.py",
        "if not may_pass or ",
        "if True or ",
        _BLAME + "test_a_throttled_rewrite_or_restore_costs_no_restart",
    ),
    Mutation(
        "alone-is-not-shared",
        "A record that was alone in a refused batch is blamed at once",
        "connectors/streamlet_kafka/_sink/sender.py",
        "len(codes) == 1 or ",
        "",
        "tests/kafka/test_exactly_once.py::"
        "test_a_record_that_is_refused_alone_in_its_batch_is_not_tried_again",
    ),
    Mutation(
        "delivery-clears-missing",
        "A topic that has taken a record is no longer remembered as missing",
        "connectors/streamlet_kafka/_sink/sender.py",
        "self.missing.pop(topic, None)",
        "pass",
        _BLAME + "test_a_topic_that_has_taken_a_record_is_no_longer_remembered_as_missing",
    ),
]
