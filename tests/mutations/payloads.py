"""The rules of taking over from KCL, of the framings, and of models as state."""

from tests.mutations.mutation import Mutation

KCL = "tests/kinesis/test_kcl.py"
LEASES = "connectors/streamlet_kinesis/_kcl.py"
TAKEOVER = "connectors/streamlet_kinesis/_source/takeover.py"
GLUE = "tests/payloads/test_glue.py"
MODELS = "tests/payloads/test_model_state.py"

MUTATIONS = [
    Mutation(
        "kcl-has-stopped",
        "A lease table that is still being renewed is refused",
        LEASES,
        "if self._leases(client, stream) != leases:",
        "if False:",
        f"{KCL}::test_a_table_is_refused_until_its_leases_stand_still",
    ),
    Mutation(
        "kcl-own-stream",
        "Another stream's leases are not taken for this one's",
        LEASES,
        'if key["stream"] in (None, wanted):',
        "if True:",
        f"{KCL}::test_only_this_streams_leases_count_in_a_table_of_several",
    ),
    Mutation(
        "kcl-inside-an-aggregate",
        "The rest of an aggregate that KCL had begun is read",
        TAKEOVER,
        "lease.sub if has_more else None",
        "None",
        f"{KCL}::test_a_checkpoint_may_be_inside_an_aggregate",
    ),
    Mutation(
        "kcl-child-with-no-lease",
        "A shard that KCL had not reached is read from its start",
        TAKEOVER,
        "elif id in begun and all(",
        "elif all(",
        f"{KCL}::test_each_record_that_kcl_had_not_checkpointed_is_read_in_order",
    ),
    Mutation(
        "kcl-gap",
        "A checkpoint of KCL's that has aged out is a gap",
        TAKEOVER,
        "        if lost:\n",
        "        if False:\n",
        f"{KCL}::test_a_checkpoint_that_has_aged_out_is_a_gap",
    ),
    Mutation(
        "protobuf-other-type",
        "A framed message of another type is not parsed as this one",
        "connectors/streamlet_kafka/_protobuf.py",
        "self._names_by_indexes.get(indexes, self._name)",
        "self._name",
        "tests/payloads/test_protobuf.py::test_another_type_of_the_same_file_is_a_bad_record",
    ),
    Mutation(
        "protobuf-maps-uncounted",
        "A nested type is read whether or not its producer counted the maps before it",
        "connectors/streamlet_kafka/_protobuf.py",
        "count_maps=False",
        "count_maps=True",
        "tests/payloads/test_protobuf.py::"
        "test_a_nested_type_is_read_where_the_producer_does_not_count_maps",
    ),
    Mutation(
        "msk-session-name",
        "Every token of an assumed role is for the same principal",
        "connectors/streamlet_kafka/_msk.py",
        'profile.setdefault("role_session_name", "streamlet")',
        "pass",
        "tests/kafka/test_msk.py::test_a_role_is_always_assumed_under_one_name",
    ),
    Mutation(
        "glue-version-accepted",
        "No record names a schema version that Glue has yet to accept",
        "connectors/streamlet_kafka/_glue/registry.py",
        'if status != "AVAILABLE":',
        "if False:",
        f"{GLUE}::test_a_new_version_is_written_only_once_glue_has_accepted_it",
    ),
    Mutation(
        "model-private-attributes",
        "A model's private attributes are not lost in silence",
        "streamlet/_state/records.py",
        "[*type(value).model_fields, *MODEL_EXTRAS]",
        "[*type(value).model_fields]",
        f"{MODELS}::test_a_model_that_would_not_come_back_is_the_fault_of_its_record",
    ),
    Mutation(
        "model-is-mutable",
        "A change in place to a model is saved",
        "streamlet/_plan/state_types.py",
        'yield path, "Model"',
        'yield path, "Int"',
        f"{MODELS}::test_a_change_in_place_is_saved_though_every_field_is_a_number",
    ),
    Mutation(
        "glue-unpack-limit",
        "A Glue payload is not unpacked past the limit",
        "connectors/streamlet_kafka/_glue/format.py",
        "decompress(body, MAX_UNPACKED_BYTES + 1)",
        "decompress(body)",
        "tests/payloads/test_glue.py::test_a_payload_is_not_unpacked_past_the_limit",
    ),
]
