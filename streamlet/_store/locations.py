"""Turns a path or a URL into a store."""

import os
import re
from typing import cast

from streamlet._api.errors import InvalidJob
from streamlet._api.job import Location
from streamlet._api.stores import Store
from streamlet._store.local import LocalStore
from streamlet._store.retrying import BlockingStore


def open_blocking_store(location: Location) -> Store:
    """For a command. A job retries through `StoreCalls`, so that it never blocks."""
    return cast(Store, BlockingStore(open_store(location)))


def open_store(location: Location) -> Store:
    if isinstance(location, Store):
        return location
    text = os.fspath(location)
    scheme, is_url, _ = text.partition("://")
    if not is_url:
        if not text:
            raise InvalidJob("the checkpoint directory is an empty string: give a path or a URL")
        if mangled := re.match(r"([a-z][a-z0-9+]+):/", text):
            raise InvalidJob(
                f"{text} would be a local directory: write {mangled[1]}:// with two slashes, "
                "and pass it as a string, since a Path drops one"
            )
        return LocalStore(text)

    from importlib.metadata import entry_points  # Slow, and only URLs need it.

    stores = entry_points(group="streamlet.stores")
    if scheme not in stores.names:
        known = ", ".join(f"{name}://" for name in sorted(stores.names))
        raise InvalidJob(f"no checkpoint store serves {scheme}:// URLs: use a path, or {known}")
    store: Store = stores[scheme].load()(text)
    return store
