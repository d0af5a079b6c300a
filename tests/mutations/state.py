"""The rules of keyed state."""

from tests.mutations.mutation import Mutation

_EQUAL = "tests/state/test_equality.py::"
_LAYERS = "tests/state/test_layers.py::"
_MAP = "tests/state/test_map_state.py::"
_MIGRATING = "tests/state/test_migrating.py::"
_SPILLING = "tests/state/test_spilling.py::"

MUTATIONS = [
    Mutation(
        "spilled-changes",
        "A change that leaves memory is still in the next checkpoint",
        "streamlet/_state/cache.py",
        "self.changed.pop(key, None) is not None for",
        "self.changed.pop(key, None) is ... for",
    ),
    Mutation(
        "spilled-entries",
        "So is a change to a map's entry",
        "streamlet/_state/entries.py",
        "for id in self._changed)",
        "for id in ())",
    ),
    Mutation(
        "spilled-timers",
        "A timer fires though its key is on the disk",
        "streamlet/_state/cache.py",
        "in sorted(self.timers.get(key, ()), reverse=True):",
        "in ():",
    ),
    Mutation(
        "spilled-ttl",
        "A key on the disk expires",
        "streamlet/_state/cache.py",
        "and self.fetches_to_expire and",
        "and False and",
        _SPILLING + "test_it_is_shown_survives_a_kill_and_a_rescale_and_expires",
    ),
    Mutation(
        "newest-row-wins",
        "Of two rows with one id, the newer layer's wins",
        "streamlet/_state/checkpoint_files.py",
        "for layer in state.layers]",
        "for layer in state.layers[::-1]]",
    ),
    Mutation(
        "deletions-are-saved",
        "A key that a checkpoint holds is deleted by a later one",
        "streamlet/_state/state.py",
        "if not cache.changed.get(key, True):",
        "if key in cache.changed:",
    ),
    Mutation(
        "merges-keep-deletions",
        "A merge keeps deletions while older layers remain",
        "streamlet/_coordinator/merging.py",
        "with_deletions=merge.first > 0",
        "with_deletions=False",
        _LAYERS + "test_merges_keep_the_directory_small_and_a_deleted_key_deleted",
    ),
    Mutation(
        "merges-are-not-swept",
        "A sweep spares the files of a merge in progress",
        "streamlet/_store/checkpoints.py",
        " and not file.startswith(in_progress)",
        "",
    ),
    Mutation(
        "merges-are-numbered-ahead",
        "A merge's files are numbered above what an earlier owner may sweep",
        "streamlet/_coordinator/merging.py",
        "file_name(newest.number + 1,",
        "file_name(0,",
    ),
    Mutation(
        "merges-replace-their-own",
        "A merge replaces only the layers that it read",
        "streamlet/_coordinator/merging.py",
        "if layers[merge.first : end] != merge.layers:",
        "if False:",
    ),
    Mutation(
        "whole-on-every-worker",
        "Older layers go only when every worker has written all it has",
        "streamlet/_coordinator/assembly.py",
        "if all(share.is_whole",
        "if any(share.is_whole",
    ),
    Mutation(
        "read-resumes",
        "A read that failed goes on from its last row",
        "streamlet/_state/checkpoint_files.py",
        "stream, self._stream = self._stream or self._open(after=self._after), None",
        "stream = self._stream = self._stream or self._open(after=self._after)",
    ),
    Mutation(
        "comes-back-equal",
        "A value is saved only if it loads as an equal one",
        "streamlet/_state/values.py",
        "if loaded == values and (",
        "if (",
        _EQUAL + "test_a_value_that_would_not_come_back_is_the_fault_of_its_record",
    ),
    Mutation(
        "offsets-are-kept",
        "Equal instants in different zones are different values",
        "streamlet/_state/values.py",
        "repr(loaded) == repr(values)",
        "True",
        _EQUAL + "test_a_time_keeps_its_offset_and_its_zone",
    ),
    Mutation(
        "misfit-is-undone",
        "A call that makes unfit state is undone",
        "streamlet/_operators/keyed.py",
        "self.state.reset_key(key, before)",
        "pass",
        _EQUAL + "test_the_key_is_as_it_was_before_that_record_though_no_restart_is_allowed",
    ),
    Mutation(
        "failed-call-is-saved",
        "What a failed call changed in place is saved",
        "streamlet/_operators/keyed.py",
        "self.state.edit(key)",
        "pass",
        _EQUAL + "test_a_change_in_place_before_an_error_stays_through_a_restart",
    ),
    Mutation(
        "state-is-not-shared",
        "State shares nothing with a record",
        "streamlet/_state/copies.py",
        "        return _copied(value, copy_other)\n    except",
        "        return value\n    except",
        _EQUAL + "test_a_record_that_becomes_a_windows_state_is_not_shared",
    ),
    Mutation(
        "looking-stores-nothing",
        "Fresh state that is unchanged is not stored",
        "streamlet/_operators/process.py",
        "context._assigned or not self._is_fresh(value)",
        "True",
        _EQUAL + "test_state_that_is_only_looked_at_is_not_stored",
    ),
    Mutation(
        "migration-is-whole",
        "The first checkpoint after a migration rewrites every key",
        "streamlet/_state/snapshots.py",
        "= migrate or not stored.layers",
        "= not stored.layers",
        _MIGRATING + "test_each_value_is_migrated_once_whether_or_not_its_key_is_used",
    ),
    Mutation(
        "rollback",
        "A restore keeps what it drops until a checkpoint completes",
        "streamlet/_coordinator/restore.py",
        "before_deploy=before_deploy)",
        "before_deploy={})",
        _MIGRATING + "test_a_deploy_that_completed_no_checkpoint_can_be_rolled_back",
    ),
]
