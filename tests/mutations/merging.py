"""The rules of panes, and of folding before the exchange."""

from tests.mutations.mutation import Mutation

_WINDOWS = "streamlet/_operators/windows/"
_MERGING = "tests/windows/test_merging.py::"
_PROPERTIES = "tests/windows/test_properties.py::test_windows"

MUTATIONS = [
    Mutation(
        "parts-before-barrier",
        "What was folded before the exchange goes on before the barrier",
        _WINDOWS + "pre_fold.py",
        "        yield from self._send_parts(END_OF_TIME)\n        return Snapshot()",
        "        yield from ()\n        return Snapshot()",
        _MERGING + "test_stored_windows_and_panes_add_up_through_deploys",
    ),
    Mutation(
        "parts-before-watermark",
        "And before a watermark that closes its pane",
        _WINDOWS + "pre_fold.py",
        "yield from self._send_parts(watermark.time)",
        "pass",
        _MERGING + "test_a_window_has_the_parts_of_every_worker_when_it_fires",
    ),
    Mutation(
        "letters-after-barrier",
        "A record that fails before the exchange is a dead letter of no earlier checkpoint",
        _WINDOWS + "pre_fold.py",
        "self._windows.last_barrier == self.last_barrier",
        "True",
        _MERGING + "test_a_record_that_fails_before_the_exchange_is_in_no_earlier_checkpoint",
    ),
    Mutation(
        "parts-start-empty",
        "A fresh state that is not empty is not folded in parts",
        _WINDOWS + "fixed.py",
        " and self._starts_empty()",
        "",
        _MERGING + "test_a_fresh_state_that_is_not_empty_counts_once",
    ),
    Mutation(
        "panes-are-copied",
        "A merge cannot change a pane that other windows hold",
        _WINDOWS + "panes.py",
        "parts = list(map(detached, parts))",
        "pass",
        _MERGING + "test_a_merge_that_changes_its_arguments_leaves_other_windows_alone",
    ),
    Mutation(
        "panes-need-merge",
        "A deploy that could not merge the stored panes is refused",
        "streamlet/_coordinator/compatibility.py",
        "if MERGE in stored and MERGE not in schema:",
        "if False:",
        _MERGING + "test_panes_are_not_lost_with_their_merge",
    ),
]
