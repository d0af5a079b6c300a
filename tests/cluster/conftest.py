import pytest

from tests.servers.kafka_cluster import KafkaCluster


@pytest.fixture(scope="package")
def started_cluster(tmp_path_factory):
    with KafkaCluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started


@pytest.fixture
def cluster(started_cluster):
    """Three brokers, all awake and in sync, whatever the test before did to them."""
    started_cluster.heal()
    return started_cluster
