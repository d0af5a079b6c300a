"""Test a job without servers, and a connector against its contract."""

from streamlet._testing.conformance import check_sink, check_source
from streamlet._testing.harness import Harness
from streamlet._testing.run import Outputs, run

__all__ = ["Harness", "Outputs", "check_sink", "check_source", "run"]
