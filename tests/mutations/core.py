"""The rules of the core."""

from tests.mutations.mutation import Mutation

_BLAME = "tests/core/test_blame.py::"
_LIMITS = "tests/core/test_limits.py::"
_HELD = "tests/core/test_held_interpreter.py::"
_RAY = "tests/ray/test_workers.py::"
_OWN = "tests/mutations/test_rules.py::"

MUTATIONS = [
    Mutation(
        "checkpoint-zero",
        "Checkpoint 0 is written before any record is read",
        "streamlet/_coordinator/restore.py",
        "if manifest != stored:",
        "if stored is None:\n"
        "            publisher.newest = replace(manifest, number=-1)\n"
        "        elif manifest != stored:",
    ),
    Mutation(
        "pinned-start",
        'Checkpoint 0 pins start_at="latest"',
        "streamlet/_coordinator/restore.py",
        "known = steps.get(step.name)",
        "known = steps.get(step.name) if start.number else None",
    ),
    Mutation(
        "random-job-id",
        "Each new directory gets a random job id",
        "streamlet/_coordinator/restore.py",
        'job_id = f"{self._submit.host.random.getrandbits(128):032x}"',
        "job_id = job",
        _OWN + "test_two_jobs_of_one_name_never_share_a_job_id",
    ),
    Mutation(
        "emitted-position",
        "A source saves the position of what it emitted, not of what it fetched",
        "streamlet/_operators/source/operator.py",
        "head.chunk.details(head.emitted - 1).after",
        "head.chunk.position",
    ),
    Mutation(
        "emitted-end",
        "A split's end travels in the same queue as its records",
        "streamlet/_operators/source/fetcher.py",
        "split.queued += 1",
        "split.queued += 1; split.ended = chunk.ended",
    ),
    Mutation(
        "aligned-barriers",
        "An input that has brought the barrier is not read until all have",
        "streamlet/_dataflow/channels.py",
        "if channel in self._aligned or (element",
        "if (element",
    ),
    Mutation(
        "barrier-behind-retries",
        "A step forwards a barrier only once its retries are settled",
        "streamlet/_operators/operator.py",
        "return [self._consume()]",
        "return [self._consume(), self._barriers_while_retrying()]\n\n"
        "    def _barriers_while_retrying(self):\n"
        "        while True:\n"
        "            waiting = getattr(self.input, '_elements', None)\n"
        "            if self._retrying and waiting and isinstance(waiting[0], Barrier):\n"
        "                yield from self._handle(self.input.take())\n"
        "            yield WHEN_WOKEN",
    ),
    Mutation(
        "barrier-behind-decoding",
        "A source forwards a barrier only once its decoding is settled",
        "streamlet/_operators/source/operator.py",
        "self._consume()]",
        "self._consume(), self._control_while_retrying()]\n\n"
        "    def _control_while_retrying(self):\n"
        "        while True:\n"
        "            retrying = any(member._retrying for member in self._members)\n"
        "            if retrying and (element := self.input.take()):\n"
        "                yield from self._handle(element)\n"
        "            yield WHEN_WOKEN",
    ),
    Mutation(
        "barrier-behind-calls",
        "map_batch forwards a barrier only once its calls are settled",
        "streamlet/_operators/map_batch.py",
        "yield from until(lambda: not self._calls)",
        "yield from ()",
    ),
    Mutation(
        "letters-in-checkpoint",
        "Dead letters are stored with the checkpoint that passes their records",
        "streamlet/_operators/operator.py",
        "self.snapshot.letters = self.failures.take_letters()",
        "self.snapshot.letters = getattr(self, 'held', [])\n"
        "        self.held = self.failures.take_letters()",
    ),
    Mutation(
        "nothing-pending",
        "A sink acknowledges only with nothing pending",
        "streamlet/_operators/sink.py",
        "if self._pending == 0:\n                break",
        "break",
    ),
    Mutation(
        "no-async-error",
        "A sink acknowledges only with no error from its client",
        "streamlet/_operators/sink.py",
        "self._writer.poll()",
        "with __import__('contextlib').suppress(Exception): self._writer.poll()",
    ),
    Mutation(
        "failed-stays-pending",
        "A failed send stays pending until the handler settles it",
        "streamlet/_operators/sink.py",
        "if self._pending == 0:\n                break",
        "if self._pending == len(self._retries):\n                break",
    ),
    Mutation(
        "sticky-failure",
        "No later batch, end or stop checkpoints past a failure",
        "streamlet/_operators/failure_handling.py",
        "raise self._job_failure(failure, decision) from error",
        "log.error('%s', self._job_failure(failure, decision))",
    ),
    Mutation(
        "read-back",
        "A write that reported failure is read back",
        "streamlet/_store/ownership.py",
        "if changed == head and self._owns(replace(head, released=False)):",
        "if False:",
    ),
    Mutation(
        "keep-files",
        "A write that reported failure keeps its files",
        "streamlet/_store/ownership.py",
        "return self._change(with_manifest, may=self._owns)",
        "try:\n"
        "            return self._change(with_manifest, may=self._owns)\n"
        "        except TransientError:\n"
        "            self.store.delete(manifest_file)\n"
        "            raise",
    ),
    Mutation(
        "only-owner-publishes",
        "Only the owner changes the head",
        "streamlet/_store/ownership.py",
        "return self._change(with_manifest, may=self._owns)",
        "return self._change(with_manifest, may=bool)",
    ),
    Mutation(
        "new-token",
        "Every start and restart takes a new owner token",
        "streamlet/_coordinator/lease.py",
        "self._attempts += 1",
        "self._attempts = 1",
    ),
    Mutation(
        "stale-messages",
        "Messages from an earlier start are ignored",
        "streamlet/_dataflow/mailbox.py",
        "if envelope.owner == self.owner:",
        "if True:",
    ),
    Mutation(
        "parents-first",
        "A child split starts once a checkpoint holds the end of all its parents",
        "streamlet/_coordinator/lineage.py",
        "return all(parent is None or parent.ended for parent in parents)",
        "return any(p is None or p.ended for p in parents) or not self.splits[split].parents",
    ),
    Mutation(
        "later-records-wait",
        "Later records stay out of a transaction until it commits",
        "streamlet/_operators/sink.py",
        "yield from until(lambda: not self._is_prepared)",
        "pass",
    ),
    Mutation(
        "commit-after-checkpoint",
        "A writer commits only once the checkpoint is complete",
        "streamlet/_worker/checkpoint.py",
        "yield from until(lambda: self.phase >= Phase.COMMITTING)",
        "pass",
    ),
    Mutation(
        "wait-for-commits",
        "The next checkpoint, and a clean exit, wait for every commit",
        "streamlet/_coordinator/coordinator.py",
        "yield from until(lambda: len(self._committed) == len(self._workers))",
        "pass",
    ),
    Mutation(
        "remember-workers",
        "A checkpoint remembers every writer that was ever opened",
        "streamlet/_coordinator/restore.py",
        "max(start.workers_ever, self._submit.options.parallelism)",
        "self._submit.options.parallelism",
    ),
    Mutation(
        "ownership-is-read",
        "Confirming ownership reads the head",
        "streamlet/_coordinator/restore.py",
        "publisher.owner.confirm()",
        "pass",
    ),
    Mutation(
        "finish-is-not-kept",
        "A job that restarts during its last checkpoint reads to the end again",
        "streamlet/_coordinator/coordinator.py",
        "finished = self._is_finished()",
        "finished = self._monitor.finished = self._monitor.finished or self._is_finished()",
    ),
    Mutation(
        "drain-waits-for-start",
        "A drain that comes during the start still fires the restored windows",
        "streamlet/_deploy/supervisor.py",
        "not submit.drain or monitor.has_run or self._signals",
        "True",
    ),
    Mutation(
        "restored-watermark",
        "A restored watermark is sent to the workers, though it has not moved",
        "streamlet/_coordinator/event_time.py",
        "self._sent: dict[str, Watermark] = {}",
        "self._sent = {name: s.watermark for name, s in self._sources.items()}",
        "tests/state/test_watermarks.py::"
        "test_after_a_restart_a_source_with_nothing_new_holds_time_only_where_it_was",
    ),
    Mutation(
        "slow-branch",
        "An idle input holds time back if it shares a source with an active one",
        "streamlet/_dataflow/channels.py",
        "time = slowest_of(active) if active else",
        "time = min(m.time for m in marks.values() if m.active) if active else",
        "tests/state/test_watermarks.py::"
        "test_a_branch_that_is_slow_to_hear_that_its_source_woke_still_holds_time",
    ),
    Mutation(
        "ray-whole-stream",
        "A message that is cut to suit Ray's calls arrives whole",
        "streamlet/_deploy/links.py",
        "del self._queued[:most_bytes]",
        "del self._queued[:]",
        _RAY + "test_records_of_any_size_cross_nodes_whole_and_in_order",
    ),
    Mutation(
        "ray-lost-actor",
        "A lost actor restarts the job",
        "streamlet/_deploy/ray/faults.py",
        "return isinstance(error, RayError) and not is_ours",
        "return False",
        _RAY + "test_a_killed_actor_restarts_the_job_and_a_signal_stops_it",
    ),
    Mutation(
        "memory-is-no-record",
        "No handler is asked about a lack of memory",
        "streamlet/_operators/failure_handling.py",
        "if is_out_of_memory(error):",
        "if False:",
        _BLAME + "test_running_out_of_memory_drops_nothing_whatever_the_handler",
    ),
    Mutation(
        "job-fault-is-no-record",
        "A fault of the machine or of the job is not the record's",
        "streamlet/_api/failures.py",
        "return _not_the_record(error) or Cause.RECORD",
        "return Cause.RECORD",
        _BLAME + "test_a_fault_of_the_machine_or_of_the_job_drops_nothing",
    ),
    Mutation(
        "nesting-at-source",
        "A payload that nests too deeply is a bad record",
        "streamlet/_operators/source/operator.py",
        "else check_nesting(self.step",
        "else (self.step",
        _BLAME + "test_a_payload_may_nest_200_deep_at_any_parallelism",
    ),
    Mutation(
        "nesting-at-key-by",
        "A record that nests too deeply is bad before it has to cross processes",
        "streamlet/_operators/key_by.py",
        "if nests_too_deeply(batch.values):",
        "if False:",
        _BLAME + "test_a_record_that_a_function_nests_too_deeply_is_a_dead_letter",
    ),
    Mutation(
        "nesting-in-quick-json",
        "Only JSON that cannot nest too deeply goes unchecked",
        "streamlet/_api/formats.py",
        "<= 2 * MAX_NESTING or all(",
        ">= 0 or all(",
        "tests/core/test_chains.py::"
        "test_json_of_any_depth_is_checked_though_most_is_decoded_the_quick_way",
    ),
    Mutation(
        "chain-resumes",
        "A record that is retried in a chain goes on from its own step",
        "streamlet/_operators/chain.py",
        "self._run_from(place + 1, going_on, batch)",
        "self._run_from(len(self.stages), going_on, batch)",
        "tests/core/test_chains.py::test_only_the_call_that_failed_is_made_again",
    ),
    Mutation(
        "columns-together",
        "A batch's columns travel together",
        "streamlet/_dataflow/elements.py",
        "origin, size_bytes, keys, indexes, self.chunk, self.is_folded)",
        "origin, size_bytes)",
        _BLAME + "test_the_columns_of_a_batch_travel_together",
    ),
    Mutation(
        "drain-time",
        "A sink is given no more than it can settle in a few seconds",
        "streamlet/_operators/sink.py",
        "step.sink._least_pending)",
        "10**6)",
        "tests/core/test_limits.py::test_checkpoints_complete_behind_a_slow_sink",
    ),
    Mutation(
        "pending-bytes",
        "What a sink holds is measured at the sink",
        "streamlet/_operators/sink.py",
        "max(part.size_bytes, bytes_before[end] - bytes_before[start])",
        "part.size_bytes",
        _LIMITS + "test_large_values_from_small_records_count_towards_the_limit",
    ),
    Mutation(
        "slow-reads-aside",
        "Slow reads keep no other read waiting",
        "streamlet/_operators/source/read_budget.py",
        "SLOW_READ_S = 0.5",
        "SLOW_READ_S = 5000",
        _LIMITS + "test_slow_reads_do_not_hold_a_healthy_split_up",
    ),
    Mutation(
        "silence-is-not-idle",
        "A split is idle only on recent word from its reader",
        "streamlet/_operators/source/fetcher.py",
        "if now > split.answer_by:",
        "if False:",
        _LIMITS + "test_a_split_whose_read_hangs_stops_being_idle",
    ),
    Mutation(
        "stop-timeout-holds",
        "The stop timeout holds while a call holds the interpreter",
        "streamlet/_deploy/local/sentinel.py",
        "must_stop = stop_by is not None and",
        "must_stop = False and",
        _HELD + "test_the_stop_timeout_holds_and_the_line_is_shown",
    ),
    Mutation(
        "held-is-alive",
        "A worker whose interpreter is held does not count as lost",
        "streamlet/_deploy/local/processes.py",
        "if stacks.held_s > told_s:",
        "if False:",
        _HELD + "test_a_live_worker_gets_the_checkpoint_timeout_and_is_named_meanwhile",
    ),
    Mutation(
        "cautious-restart",
        "After a timeout, little is put ahead of the next barrier",
        "streamlet/_operators/operator.py",
        "return start.after_timeout and",
        "return False and",
        _LIMITS + "test_a_sink_that_turns_slow_at_once_costs_one_restart",
    ),
    Mutation(
        "flush-at-the-limit",
        "A writer is flushed while new records wait for it",
        "streamlet/_operators/sink.py",
        "FLUSH_AFTER_S = 0.05",
        "FLUSH_AFTER_S = 5000",
        _LIMITS + "test_a_writer_that_waits_for_a_full_buffer_does_not_wait_for_a_checkpoint",
    ),
    Mutation(
        "host-wakes",
        "A call that returns on another thread wakes its host",
        "streamlet/_scheduler/real.py",
        "if self._bell.locked():",
        "if False:",
        "tests/core/test_real_host.py::test_no_wake_from_another_thread_is_missed",
    ),
]
