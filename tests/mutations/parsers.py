"""The rules for input that is damaged, or that a few bytes make huge."""

from tests.mutations.mutation import Mutation

FILES = "connectors/streamlet_files"
FINDINGS = "tests/fuzz/test_findings.py"

MUTATIONS = [
    Mutation(
        "file-journal-checksum",
        "A recovery publishes nothing from a journal that has changed",
        f"{FILES}/_sink/journal.py",
        "not header and found_crc == crc",
        "not header",
        f"{FINDINGS}::test_a_damaged_journal_publishes_nothing_until_it_is_put_back",
    ),
    Mutation(
        "parquet-repeated-text",
        "A batch of Parquet rows is sized by its text as unpacked",
        f"{FILES}/_parquet/reading.py",
        "min(rows, MAX_BATCH_BYTES // most_bytes)",
        "rows",
        f"{FINDINGS}::test_a_text_that_parquet_stores_once_is_unpacked_a_few_rows_at_a_time",
    ),
    Mutation(
        "avro-bounds",
        "An Avro payload that could ask for any amount is looked over first",
        "connectors/streamlet_kafka/_avro/reading.py",
        "check_bounds(data, writer)",
        "pass",
        f"{FINDINGS}::test_an_avro_array_cannot_count_endless_items_of_no_size",
    ),
    Mutation(
        "avro-decimal",
        "An Avro decimal that would take long to read is refused",
        "connectors/streamlet_kafka/_avro/schema.py",
        'self.has_decimals |= node.logical_type == "decimal"',
        "pass",
        f"{FINDINGS}::test_an_avro_decimal_has_a_largest_size",
    ),
    Mutation(
        "file-block-edge",
        "A block never ends between the two bytes of a line end",
        f"{FILES}/_source/layout.py",
        'data.rfind(b"\\r", 0, -1)',
        'data.rfind(b"\\r")',
        f"{FINDINGS}::test_the_file_targets_cross_the_edges_of_blocks",
    ),
]
