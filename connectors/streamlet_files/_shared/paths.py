"""Checks the paths that a job names."""

import os
import re
from pathlib import Path

from streamlet import InvalidJob


def local_path(path: str | os.PathLike[str], name: str) -> Path:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or not text or "\0" in text:
        raise InvalidJob(f"{name} must be a path, not {path!r}")
    if scheme := re.match(r"\w+://", text):
        raise InvalidJob(f"{name} must be a local path, not a {scheme[0]} address")
    return Path(text)
