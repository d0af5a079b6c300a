"""Index products into OpenSearch. It needs `pip install opensearch-py`.

    OPENSEARCH_URL=http://... streamlet submit examples/opensearch_index.py -- 'products/*.jsonl'

A bulk call answers for each item. One that met a full queue is sent again, one that does not fit
the index's mapping is dead-lettered, and the rest are written once.
"""

import argparse
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from opensearchpy import OpenSearch

from streamlet import (
    BatchSink,
    Cause,
    DeadLetter,
    Decision,
    Fail,
    Failure,
    Job,
    Rejected,
    Retry,
    TransientError,
)
from streamlet.connector import ConnectorError
from streamlet_files import FileSource

parser = argparse.ArgumentParser()
parser.add_argument("pattern", help="JSON Lines files of products, each with an id")
parser.add_argument("--index", default="products")
arguments = parser.parse_args()

Product = dict[str, Any]


def error_of(item: dict[str, Any]) -> Exception:
    """The kind of exception gives the handler its cause."""
    status, error = item["status"], item["error"]
    message = f"{status} {error['type']}: {error['reason']}"
    if status == 429 or status >= 500:
        return TransientError(message)
    # A 400 may also be about the index, as when it is closed, and then no product is at fault.
    if status == 400 and "index" not in error["type"]:
        return ValueError(message)
    return ConnectorError(message)


def action_for(product: Product) -> dict[str, Any]:
    """With an id, a product that a restart sends again replaces itself."""
    # OpenSearch would refuse the whole call for one bad id.
    if not isinstance(product["id"], str) or not 0 < len(product["id"].encode()) <= 512:
        raise ValueError("a product's id must be text of 1 to 512 bytes")
    return {"index": {"_id": product["id"]}}


@contextmanager
def connect() -> Iterator[Callable[[list[Product]], None]]:
    with closing(OpenSearch(os.environ["OPENSEARCH_URL"], timeout=30, max_retries=0)) as client:

        def write(products: list[Product]) -> None:
            lines = [line for product in products for line in (action_for(product), product)]
            answer = client.bulk(body=lines, index=arguments.index)
            if answer["errors"]:
                items = enumerate(item["index"] for item in answer["items"])
                raise Rejected({n: error_of(item) for n, item in items if "error" in item})

        yield write


def on_failure(failure: Failure[Product]) -> Decision:
    if failure.cause is Cause.RECORD:
        return DeadLetter()
    if failure.cause is Cause.TRANSIENT:
        return Retry(after=min(0.1 * failure.attempt, 5))
    return Fail()


job = Job("opensearch-index")
products = job.source(FileSource(arguments.pattern), id="products")
products.sink(BatchSink(connect), id="opensearch", on_failure=on_failure)
