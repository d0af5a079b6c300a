from tests.kafka.registry import registry
from tests.servers.s3 import moto

__all__ = ["moto", "registry"]
