"""The rules of the Kinesis connector and the S3 store."""

from tests.mutations.mutation import Mutation

MUTATIONS = [
    Mutation(
        "s3-condition",
        "The head in S3 changes only by a conditional write",
        "connectors/streamlet_s3/_store.py",
        "return self._swap(HEAD, data, expected) is not None",
        "return self.write(HEAD, data) is None",
        "tests/stores/test_contract.py::test_of_writers_that_race_for_the_head_one_wins",
    ),
]
