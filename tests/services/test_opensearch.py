"""examples/opensearch_index.py against a real OpenSearch, which is too large to fetch in CI."""

import pytest
from opensearchpy import OpenSearch

from tests.files.jobs import json_lines
from tests.servers.opensearch import opensearch_server
from tests.support.processes import ROOT
from tests.support.scale import scaled

pytestmark = pytest.mark.skipif(scaled(True, soak=False), reason="runs in `make soak`")
LETTERS = ".streamlet/opensearch-index"


@pytest.fixture(scope="module")
def url():
    with opensearch_server() as url:
        yield url


@pytest.fixture
def client(url):
    client = OpenSearch(url, timeout=60)
    client.indices.create(
        index="products", body={"mappings": {"properties": {"cents": {"type": "integer"}}}}
    )
    yield client
    client.indices.delete(index="*")


@pytest.fixture
def submit(streamlet, url, tmp_path):
    def start(products, *arguments):
        (tmp_path / "products.jsonl").write_text(json_lines(products))
        command = [ROOT / "examples/opensearch_index.py", "--", "products.jsonl", *arguments]
        return streamlet.start("submit", *command, env={"OPENSEARCH_URL": url})

    return start


def versions(client, index):
    """How many times each document was written, by its id."""
    client.indices.refresh(index=index)
    hits = client.search(index=index, body={"size": 10_000, "version": True})["hits"]["hits"]
    return {hit["_id"]: hit["_version"] for hit in hits}


def test_a_429_is_sent_again_a_mapping_error_is_a_dead_letter_and_the_rest_are_written_once(
    streamlet, client, submit
):
    # A pipeline sends one product to an index that is blocked, which gives that item alone a 429.
    block = "index.blocks.read_only_allow_delete"
    client.indices.create(index="blocked", body={"settings": {block: True}})
    divert = {"set": {"if": "ctx.id == 'p7'", "field": "_index", "value": "blocked"}}
    client.ingest.put_pipeline(id="divert", body={"processors": [divert]})
    client.indices.put_settings(index="products", body={"index.default_pipeline": "divert"})
    products = [{"id": f"p{n}", "cents": "free" if n == 9 else n} for n in range(1200)]

    run = submit(products)
    run.wait_for_log("will retry a record: 429 cluster_block_exception")
    assert versions(client, "blocked") == {}
    client.indices.put_settings(index="blocked", body={block: None})
    run.wait(0)

    assert versions(client, "blocked") == {"p7": 1}
    assert versions(client, "products") == {f"p{n}": 1 for n in range(1200) if n not in (7, 9)}
    [letter] = streamlet.dead_letters(LETTERS)
    assert letter["payload"] == products[9]
    assert "400 mapper_parsing_exception" in letter["error"]["message"]


def test_a_product_with_no_usable_id_is_a_dead_letter(streamlet, client, submit):
    bad = [{"cents": 1}, {"id": ""}, {"id": "x" * 600}, {"id": ["a"]}, {"id": None}, 7]
    submit([{"id": "a"}, *bad, {"id": "b"}]).wait(0)
    assert versions(client, "products") == {"a": 1, "b": 1}
    assert [letter["payload"] for letter in streamlet.dead_letters(LETTERS)] == bad


@pytest.mark.parametrize("index", ["products", "Not Valid", "closed"])
def test_an_index_that_takes_nothing_fails_the_job_and_drops_nothing(
    streamlet, client, submit, index
):
    client.indices.put_settings(index="products", body={"index.blocks.write": True})
    client.indices.create(index="closed")
    client.indices.close(index="closed")
    assert "decided to fail the job" in submit([{"id": "a"}], "--index", index).wait(1).stderr
    assert streamlet.dead_letters(LETTERS) == []
