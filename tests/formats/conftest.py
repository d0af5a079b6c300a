import shutil
from pathlib import Path

import pytest

from tests.servers.kafka import broker  # noqa: F401
from tests.servers.s3 import moto  # noqa: F401


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of the files of format version 1, as the working directory."""
    shutil.copytree(Path(__file__).with_name("v1"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path
