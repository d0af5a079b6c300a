"""The rules of tables and resources."""

from tests.mutations.mutation import Mutation

_TABLES = "tests/tables/test_tables.py::"
_RESOURCES = "tests/tables/test_resources.py::"

MUTATIONS = [
    Mutation(
        "collected-in-context",
        "A worker that the collector closes changes no context that is in use",
        "streamlet/_worker/worker.py",
        "release = partial(copy_context().run, release)",
        "pass",
        "tests/tables/test_resources.py::"
        "test_a_worker_that_the_collector_closes_leaves_the_running_context_alone",
    ),
    Mutation(
        "table-to-all",
        "Every worker gets each change of a table",
        "streamlet/_api/stream.py",
        "routing=Routing.TO_ALL",
        "routing=Routing.FORWARD",
    ),
    Mutation(
        "table-in-order",
        "A loop over a table has one order, on any worker and after a restart",
        "streamlet/_api/handles.py",
        "sorted(entries, key=_rank)",
        "entries",
        _TABLES + "test_it_is_gone_through_in_order_of_key_with_or_without_a_restart",
    ),
    Mutation(
        "table-restores-whole",
        "Every worker restores all of a table",
        "streamlet/_operators/table.py",
        "            ALL_GROUPS,",
        "            range(128),",
    ),
    Mutation(
        "table-stores-deletions",
        "A checkpoint holds a table's deletions",
        "streamlet/_operators/table.py",
        "self.state.delete(key)",
        "pass",
    ),
    Mutation(
        "new-table-first",
        "Other sources wait until a new table's have caught up",
        "streamlet/_coordinator/splits.py",
        "self._progress[split].has_caught_up for",
        "True for",
    ),
    Mutation(
        "table-stays-new",
        "A table is new, through checkpoints and restarts, until it has caught up",
        "streamlet/_coordinator/assembly.py",
        "state.is_loading and name not in loaded",
        "False",
    ),
    Mutation(
        "waiting-holds-time",
        "Time stands still for a source that waits for a table",
        "streamlet/_coordinator/splits.py",
        "        if self.waits_for:",
        "        if False:",
        _TABLES + "test_time_stands_still_for_a_source_that_waits",
    ),
    Mutation(
        "table-limit",
        "A table that outgrows its limit stops the job",
        "streamlet/_operators/table.py",
        "if self._size_bytes() > limit_bytes:",
        "if False:",
        _TABLES + "test_a_table_past_its_limit_points_to_join_latest_and_loses_nothing",
    ),
    Mutation(
        "table-loop",
        "A table that feeds itself is refused when the job is built",
        "streamlet/_plan/validation.py",
        "    check_no_table_feeds_itself(plan)\n",
        "",
        _TABLES + "test_a_table_that_feeds_itself_is_refused_before_anything_is_read",
    ),
    Mutation(
        "resource-closes",
        "A resource is closed at a failure and a restart too",
        "streamlet/_operators/resource.py",
        "        self._close(self._current)\n",
        "        self.last_barrier and self._close(self._current)\n",
        _RESOURCES + "test_it_is_closed_when_the_job_fails_and_restarts",
    ),
    Mutation(
        "resource-open-restarts",
        "A passing error in a resource's open restarts a job that has been running",
        "streamlet/_operators/resource.py",
        "Restartable if blame_function(error) is Cause.TRANSIENT else JobFailed",
        "JobFailed",
        _RESOURCES + "test_a_passing_error_in_open_restarts_a_job_that_has_been_running",
    ),
    Mutation(
        "resource-outlasts-calls",
        "A value that a refresh has replaced stays open while a call may have it",
        "streamlet/_operators/resource.py",
        "self._replaced, self._current = self._current, opened.closer",
        "self._replaced, self._current = self._close(self._current), opened.closer",
        _RESOURCES + "test_a_refresh_stops_no_record_and_closes_no_value_under_a_call",
    ),
    Mutation(
        "refresh-may-fail",
        "A refresh that fails leaves the old value",
        "streamlet/_operators/resource.py",
        'self._warn(f"could not refresh, so the old value stays: {describe(error)}")',
        "raise",
        "tests/tables/test_resources.py::"
        "test_a_refresh_replaces_the_value_and_one_that_fails_leaves_it",
    ),
    Mutation(
        "table-is-migrated",
        "Every copy of a table is migrated",
        "streamlet/_operators/table.py",
        "env.assignment.migrating.get(name, frozenset())",
        "frozenset()",
        "tests/tables/test_tables.py::test_migrate_reaches_every_copy",
    ),
]
