from pathlib import Path

import pytest

from streamlet import Job
from tests.mutations.mutation import SIMULATION
from tests.mutations.rules import MUTATIONS
from tests.support.connectors import Log, Output

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("mutation", MUTATIONS, ids=lambda mutation: mutation.name)
def test_every_mutation_still_fits_the_source(mutation):
    compile(mutation.applied_to((ROOT / mutation.file).read_text()), mutation.file, "exec")

    if mutation.caught_by != SIMULATION:
        file, test = mutation.caught_by.partition("[")[0].split("::")
        assert f"def {test}(" in (ROOT / file).read_text()


def test_two_jobs_of_one_name_never_share_a_job_id(tmp_path):
    """Transactional ids are made from it, so the two would fence each other."""
    job_ids = []

    class Witness(Output):
        def open(self, context):
            job_ids.append(context.job_id)
            return super().open(context)

    job = Job("twin")
    job.source(Log(tmp_path / "in").append([1]), id="in").sink(Witness(tmp_path / "out"), id="out")
    for directory in ("one", "other", "one"):
        job.run(checkpoints=tmp_path / directory)

    one, other, resumed = job_ids
    assert one == resumed != other
