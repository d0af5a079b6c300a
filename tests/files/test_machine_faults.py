"""What goes wrong with the machine is not taken for a fault of a file, or of a record."""

import os
import resource
from contextlib import closing, contextmanager

import pytest

from streamlet import TransientError
from streamlet_files import FileSource
from tests.files.jobs import json_lines
from tests.kinesis.jobs import first_listing


@contextmanager
def no_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "a").write_text(json_lines([1, 2]))
    return FileSource(tmp_path)


def test_a_read_that_fails_in_passing_is_tried_again_from_the_same_place(source):
    [split] = source.splits(first_listing())
    with closing(source.open(split, split.start)) as reader:
        assert reader.read().payloads == [b"1", b"2"]
        os.utime(split.id, (0, 0))  # So that the reader opens the file again, to check it.
        with pytest.raises(TransientError, match="open files"), no_descriptors():
            reader.read()
        last = reader.read()
    assert (last.payloads, last.stopped) == ([], True)


def test_a_folder_that_cannot_be_listed_does_not_make_its_files_gone(source):
    [split] = source.splits(first_listing())
    with no_descriptors():
        listed = source.splits(first_listing(first=False, known={split.id: split.start}))
    assert listed == [split]
