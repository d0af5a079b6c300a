"""An optional library is loaded only by the job that uses it, which is told how to install it."""

import subprocess
import sys

import pytest

from streamlet import InvalidJob
from streamlet_kafka import GlueAvro, Protobuf, msk_iam
from tests.payloads import shop


@pytest.mark.parametrize(
    ("module", "build", "extra"),
    [
        ("aws_msk_iam_sasl_signer", lambda: msk_iam("eu-west-1"), "msk"),
        ("google.protobuf.json_format", lambda: Protobuf(shop.Click), "protobuf"),
        (
            "confluent_kafka.schema_registry.protobuf",
            lambda: Protobuf(shop.Click, subject="clicks-value"),
            "protobuf",
        ),
        ("confluent_kafka.schema_registry.avro", lambda: GlueAvro(registry="any"), "avro"),
    ],
)
def test_a_missing_extra_gives_the_command_that_installs_it(monkeypatch, module, build, extra):
    monkeypatch.setitem(sys.modules, module, None)  # As Python has it when it is not installed.
    with pytest.raises(InvalidJob, match=rf'pip install "streamlet\[{extra}\]"'):
        build()


def test_importing_the_connectors_loads_no_extra():
    code = """if True:
        import sys, streamlet_kafka, streamlet_kinesis
        extras = {"aws_msk_iam_sasl_signer", "boto3", "fastavro", "google.protobuf"}
        assert not extras & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", code], check=True)
