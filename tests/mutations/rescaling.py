"""Rules of a rescale, and of a job that scales by itself."""

from tests.mutations.mutation import Mutation

_SUPERVISOR = "streamlet/_deploy/supervisor.py"
_RESCALER = "streamlet/_deploy/rescaler.py"
_RULE = "streamlet/_deploy/scaling_rule.py"
_MOVES = "tests/rescaling/test_supervisor.py::"
_MODEL = "tests/rescaling/test_rule.py::"
_LOAD = "tests/rescaling/test_following_load.py::"
_EXACT = _MOVES + "test_nothing_is_lost_or_written_twice_and_no_restart_is_counted"

MUTATIONS = [
    Mutation(
        "rescale-reads-no-further",
        "The old workers read nothing after the checkpoint of a rescale",
        "streamlet/_coordinator/coordinator.py",
        "Barrier(self._newest.number + 1, last,",
        "Barrier(self._newest.number + 1, ends_job,",
        _EXACT,
    ),
    Mutation(
        "workers-start-together",
        "No worker writes until all have started, since the attempt may yet be given up",
        "streamlet/_worker/worker.py",
        "until(lambda: self._may_start)",
        "()",
        _MOVES + "test_no_timer_fires_until_all_of_the_new_workers_have_started",
    ),
    Mutation(
        "rescale-is-no-restart",
        "A rescale is not counted as a restart",
        _SUPERVISOR,
        "self._monitor.rescaling()",
        'self._monitor.restarting("")',
        _EXACT,
    ),
    Mutation(
        "rescale-falls-back",
        "If the new workers cannot start, the job goes back to the old number",
        _RESCALER,
        "self._set_workers(move.from_workers)",
        "pass",
        _MOVES + "test_workers_that_cannot_start_give_way_to_the_old_number",
    ),
    Mutation(
        "replaced-run-blames-no-rescale",
        "A run that was replaced during a rescale says that, and not what followed from it",
        _SUPERVISOR,
        "if (yield from self._is_superseded()):  #",
        "if False:  #",
        _MOVES + "test_a_run_that_was_replaced_meanwhile_does_not_blame_the_rescale",
    ),
    Mutation(
        "rescale-keeps-to-range",
        "A request outside the job's range is refused",
        _RESCALER,
        "out_of_range(workers, self._submit.options.parallelism_range)",
        "out_of_range(workers, None)",
        _MOVES + "test_the_present_number_and_a_wrong_one_change_nothing",
    ),
    Mutation(
        "rescale-serves-stop",
        "A stop between the two attempts needs no new worker",
        _SUPERVISOR,
        "return  # It has its last checkpoint already.",
        "pass",
        _MOVES + "test_a_stop_between_the_attempts_does_not_wait_for_the_new_workers",
    ),
    Mutation(
        "rescale-then-drain",
        "A drain that comes during a rescale still fires every window",
        _SUPERVISOR,
        "return self._submit.stop and not self._submit.drain",
        "return self._submit.stop",
        _MOVES + "test_a_drain_during_a_rescale_still_drains",
    ),
    Mutation(
        "resume-not-untried",
        "A job does not resume with the workers of a move that it never finished",
        _RESCALER,
        "_last_started(last)",
        "last.parallelism",
        _MOVES + "test_a_job_does_not_resume_with_workers_that_never_ran",
    ),
    Mutation(
        "resume-not-failed",
        "A job that failed begins again at the low end of its range",
        _RESCALER,
        ' and last.phase != "failed"',
        "",
        _MOVES + "test_a_job_does_not_resume_with_workers_that_it_failed_with",
    ),
    Mutation(
        "outage-is-no-load",
        "A job does not scale because a sink or a service is down",
        _RULE,
        "any(sample.has_outage for sample in window)",
        "False",
        _LOAD + "test_retries_that_keep_a_backfill_busy_are_no_load",
    ),
    Mutation(
        "recovery-is-no-load",
        "A job that is catching up gets no more workers, though its lag wavers",
        _RULE,
        "min(last.lag_per_s, _slope(",
        "min(0, _slope(",
        _MODEL + "test_lag_that_is_level_for_a_while_does_not_outweigh_the_trend",
    ),
    Mutation(
        "turns-are-no-load",
        "A job that is catching up gets no more workers, though a split waits for its turn",
        _RULE,
        "[s.mean_lag_s for s in window]",
        "[0 for s in window]",
        _MODEL + "test_a_split_that_waits_its_turn_is_no_load_before_the_trend_shows_it",
    ),
    Mutation(
        "outage-is-no-calm",
        "The idleness of an outage does not count towards a move down",
        _RULE,
        " if not sample.has_outage]",
        "]",
        _MODEL + "test_an_outage_counts_for_none_of_the_calm",
    ),
    Mutation(
        "up-needs-busy",
        "Lag alone gets a job no more workers",
        _RULE,
        " or fmean(sample.busiest for sample in window) < BUSY",
        "",
        _MODEL + "test_lag_without_busy_workers_gets_none",
    ),
    Mutation(
        "hot-key-stays",
        "A hot key gets a job no more workers",
        _RULE,
        "if busy < BUSY * last.splits / (workers * splits_each):",
        "if False:",
        _MODEL + "test_a_hot_key_draws_no_endless_growth",
    ),
    Mutation(
        "scaling-ceiling",
        "A job never scales past its range, its splits or the CPUs",
        _RULE,
        "MAX_GROWTH * workers, ceiling)",
        "MAX_GROWTH * workers)",
        _MODEL + "test_it_never_passes_the_range_the_splits_or_the_cpus",
    ),
    Mutation(
        "down-needs-calm",
        "A job scales down only after a long calm",
        _RULE,
        "if len(shares) < count:",
        "if False:",
        _MODEL + "test_it_never_goes_below_the_range_nor_down_in_haste",
    ),
    Mutation(
        "scaling-does-not-flap",
        "A move down that was undone makes the next one wait longer",
        _RULE,
        "_patience_s(options, _undone(moves, options))",
        "_patience_s(options, 0)",
        _MODEL + "test_bursts_that_keep_coming_teach_it_to_stay",
    ),
    Mutation(
        "failed-move-waits",
        "A move that failed is not tried again at once",
        _RULE,
        "if moves and moves[-1].error:",
        "if False:",
        _LOAD + "test_a_move_that_failed_is_tried_again_only_after_a_while",
    ),
]
