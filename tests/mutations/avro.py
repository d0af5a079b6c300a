"""Avro keeps each union's branch, and blames no record for its registry."""

from tests.mutations.mutation import Mutation

AVRO = "connectors/streamlet_kafka/_avro"
REGISTRY_TESTS, UNION_TESTS = "tests/kafka/test_avro.py", "tests/kafka/test_avro_unions.py"

MUTATIONS = [
    Mutation(
        "avro-branch-forgotten",
        "A value that is read from a union remembers its branch",
        f"{AVRO}/reading.py",
        "branch = node.name",
        "branch = None",
        f"{UNION_TESTS}::test_an_untyped_copy_is_the_same_bytes",
    ),
    Mutation(
        "avro-class-ignored",
        "A value's tag or class chooses its branch",
        f"{AVRO}/writing.py",
        "return names_of(type(original))",
        "return []",
        f"{UNION_TESTS}::test_a_value_names_its_branch",
    ),
    Mutation(
        "avro-lossy-branch",
        "A scalar is written to a branch that gives it back as it was",
        f"{AVRO}/writing.py",
        "lossless or fitting",
        "fitting",
        f"{UNION_TESTS}::test_an_untyped_copy_is_the_same_bytes",
    ),
    Mutation(
        "avro-schema-believed",
        "A schema is fetched again before a record is blamed for not fitting it",
        f"{AVRO}/format.py",
        "self._registry.confirm(schema_id)",
        "pass",
        f"{REGISTRY_TESTS}::test_one_untrue_schema_blames_no_record",
    ),
    Mutation(
        "avro-outage-counts-as-unknown",
        "An outage of the registry is no evidence that an id is unknown",
        f"{AVRO}/registry.py",
        "self._unknown.pop(schema_id, ",
        "self._unknown.get(schema_id, ",
        f"{REGISTRY_TESTS}::test_an_outage_does_not_count_as_time_in_which_an_id_was_unknown",
    ),
    Mutation(
        "avro-refusal-believed",
        "One refusal of a registry login that has worked does not stop the job",
        f"{AVRO}/registry.py",
        "if trouble is Trouble.LOGIN and self._has_answered:",
        "if False:",
        f"{REGISTRY_TESTS}::test_a_login_that_has_worked_fails_the_job_only_once_it_stays_refused",
    ),
]
