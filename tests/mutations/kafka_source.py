"""The Kafka source's rules."""

from tests.mutations.mutation import Mutation

SOURCE = "connectors/streamlet_kafka/_source"
REPLIES = "tests/kafka/test_source_replies.py"
CLUSTER = "tests/cluster/test_source.py"

MUTATIONS = [
    Mutation(
        "kafka-unconfirmed-topic",
        "A record is handed over only once its topic's id has been confirmed after the fetch",
        f"{SOURCE}/inbox.py",
        "return bool(self._runs) and self._runs[0].fetched_at < self.confirmed_at",
        "return bool(self._runs)",
        f"{REPLIES}::test_no_record_of_a_topic_that_was_made_again_is_handed_over",
    ),
    Mutation(
        "kafka-reader-ignores-cut",
        "A reader accepts a later leader's records only after a check that the log was not cut",
        f"{SOURCE}/consumer.py",
        "if epoch is None or epoch_so_far is None:",
        "if True:",
        f"{REPLIES}::test_a_reader_does_not_go_on_in_a_log_that_was_cut",
    ),
    Mutation(
        "kafka-restore-ignores-cut",
        "A restore looks for a cut wherever the leader has changed",
        f"{SOURCE}/gaps.py",
        "elif partition in cuts:",
        "elif False:",
        f"{REPLIES}::test_a_listing_resumes_a_cut_log_where_the_logs_part",
    ),
    Mutation(
        "kafka-cut-resumes-at-start",
        "After a cut, --allow-gap goes on from where the logs part",
        f"{SOURCE}/listing.py",
        "for partition, gap in gaps.items() if gap.resume_at}",
        "for partition, gap in gaps.items() if False}",
        f"{REPLIES}::test_a_listing_resumes_a_cut_log_where_the_logs_part",
    ),
    Mutation(
        "kafka-marker-keeps-old-epoch",
        "A position past a transaction's marker has the marker's leader epoch",
        f"{SOURCE}/consumer.py",
        "epoch = reached.leader_epoch if reached.offset >= offset else None",
        "pass",
        f"{CLUSTER}::test_a_change_of_leader_is_no_gap_to_a_running_job_or_a_stopped_one",
    ),
    Mutation(
        "kafka-waits-for-cut-stop",
        "A stop that a cut log no longer reaches is given up",
        f"{SOURCE}/leader_check.py",
        "inbox.stop = end",
        "pass",
        f"{REPLIES}::test_a_stop_that_a_cut_log_no_longer_reaches_ends_the_run",
    ),
    Mutation(
        "kafka-source-believes-missing-topic",
        "A topic that the source knew is missing only once it stays missing",
        f"{SOURCE}/topics.py",
        "self._doubts[topic].weigh(fatal) if topic in self.seen else fatal",
        "fatal",
        f"{REPLIES}::test_a_known_topic_that_is_missing_for_a_moment_does_not_stop_the_job",
    ),
    Mutation(
        "kafka-believes-one-fetch",
        "One refused fetch does not stop the job",
        f"{SOURCE}/consumer.py",
        "return inbox.doubt.weigh(fatal)",
        "return fatal",
        f"{REPLIES}::test_one_fetch_that_is_refused_does_not_stop_the_job",
    ),
    Mutation(
        "kafka-believes-one-listing",
        "A gap is reported only if a second look finds it too",
        f"{SOURCE}/listing.py",
        "if gaps.keys() <= suspected:",
        "if True:",
        f"{REPLIES}::test_one_listing_that_lacks_a_partition_is_no_gap",
    ),
    Mutation(
        "kafka-caught-up-on-old-word",
        "A partition is caught up only on recent word from its leader",
        f"{SOURCE}/inbox.py",
        "is_recent = time.monotonic() - self.heard_at < RECENT_S",
        "is_recent = True",
        f"{REPLIES}::test_a_broker_that_hangs_is_named_and_its_partition_is_not_caught_up",
    ),
    Mutation(
        "kafka-caught-up-without-fetches",
        "A leader's word counts only while the consumer's fetches are served",
        f"{SOURCE}/inbox.py",
        "if self._is_served and self.fetched_to.offset",
        "if self.fetched_to.offset",
        f"{REPLIES}::test_a_leader_that_answers_but_serves_no_fetch_is_named",
    ),
    Mutation(
        "kafka-report-waits-for-ever",
        "Reporting offsets to a coordinator that hangs is given up",
        f"{SOURCE}/group.py",
        "COMMIT_TIMEOUT_S = 6.0",
        "COMMIT_TIMEOUT_S = 3600.0",
        f"{REPLIES}::test_a_coordinator_that_hangs_does_not_hold_up_the_stop",
    ),
    Mutation(
        "kafka-report-keeps-client",
        "A report that is given up lets go of its client",
        f"{SOURCE}/group.py",
        "connection.close(wait=False)",
        "pass",
        f"{REPLIES}::test_a_report_that_is_given_up_leaves_no_client",
    ),
    Mutation(
        "kafka-keeps-to-old-leader",
        "The consumer is replaced when a partition gets a new leader",
        f"{SOURCE}/fetcher.py",
        "if self._monitor.leaders.has_moved:",
        "if False:",
        f"{CLUSTER}::test_a_partition_whose_leader_is_frozen_is_not_idle",
    ),
]
