"""Folding before the exchange is seen neither in a result nor in the step that is named."""

from tests.mutations.mutation import Mutation

_PRE_FOLD = "streamlet/_operators/windows/pre_fold.py"
_TESTS = "tests/windows/test_folding_early.py::"

MUTATIONS = [
    Mutation(
        "parts-do-not-round",
        "State whose sums round is not folded in parts",
        _PRE_FOLD,
        '"Float", "Decimal", ',
        '"Float", ',
        _TESTS + "test_decimals_add_up_alike_at_any_parallelism",
    ),
    Mutation(
        "parts-name-their-step",
        "A function that runs before the exchange is named for its own step",
        _PRE_FOLD,
        "self._windows.name if self._is_folding else self.name",
        "self.name",
        _TESTS + "test_a_function_that_ends_the_worker_is_blamed_on_its_own_step",
    ),
    Mutation(
        "parts-charge-their-step",
        "And its time is that step's",
        _PRE_FOLD,
        "self._folding_s += self._host.now() - began_at",
        "pass",
        _TESTS + "test_the_time_of_a_slow_function_is_charged_to_its_own_step",
    ),
    Mutation(
        "parts-limit",
        "No more than so many parts wait before the exchange",
        _PRE_FOLD,
        "sum(map(len, parts.values())) >= MAX_PARTS",
        "False",
        _TESTS + "test_parts_go_on_at_100_000_keys_or_16_mib[many keys]",
    ),
    Mutation(
        "parts-bytes-limit",
        "Nor more than so many bytes, where a state can grow",
        _PRE_FOLD,
        "self._folded_bytes >= MAX_FOLDED_BYTES",
        "False",
        _TESTS + "test_parts_go_on_at_100_000_keys_or_16_mib[many bytes]",
    ),
]
