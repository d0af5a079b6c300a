"""A loopback Kinesis that can reshard, age out, throttle and fail, for the sandbox and tests."""

from streamlet_kinesis._sandbox.faults import Fault, Refusal, Rewrite
from streamlet_kinesis._sandbox.server import KinesisServer
from streamlet_kinesis._sandbox.stand_in import KinesisStandIn

__all__ = ["Fault", "KinesisServer", "KinesisStandIn", "Refusal", "Rewrite"]
