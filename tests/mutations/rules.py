"""Every mutation: those that each module of this folder lists as its `MUTATIONS`."""

from importlib import import_module
from pathlib import Path

_NOT_LISTS = ("_", "test_", "rules")

MUTATIONS = [
    mutation
    for file in sorted(Path(__file__).parent.glob("*.py"))
    if not file.stem.startswith(_NOT_LISTS)
    for mutation in getattr(import_module(f"tests.mutations.{file.stem}"), "MUTATIONS", ())
]
