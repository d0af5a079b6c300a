import pytest

from tests.iceberg.lake import Lake


@pytest.fixture
def lake(in_tmp_path):
    with Lake() as lake:
        yield lake
