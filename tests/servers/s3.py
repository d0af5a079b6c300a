"""Two S3 servers on loopback: moto, and SeaweedFS, which locks each key and checks signatures."""

import contextlib
import json
import subprocess
import sys
import uuid
from pathlib import Path

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.servers.common import free_port, installed, is_listening, require, running
from tests.support.waiting import wait_until

BUCKET = "checkpoints"
SEAWEEDFS = "seaweedfs=4.18"
READ_ONLY_KEY = "reader"


class S3Server:
    """One bucket serves every test, since SeaweedFS is slow to make room for another."""

    def __init__(self, port):
        self.port = port
        self.endpoint = f"http://127.0.0.1:{port}"
        config = Config(retries={"total_max_attempts": 1})
        self.client = boto3.Session().client("s3", endpoint_url=self.endpoint, config=config)

    def new_url(self):
        return f"s3://{BUCKET}/{uuid.uuid4().hex}"

    def objects(self, url):
        """The tag of every object under a URL, by its name there."""
        prefix = url.removeprefix(f"s3://{BUCKET}/") + "/"
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        found = [each for page in pages for each in page.get("Contents", ())]
        return {each["Key"].removeprefix(prefix): each["ETag"] for each in found}

    def get(self, url, name):
        return self.client.get_object(**_where(url, name))["Body"].read()

    def put(self, url, name, data):
        self.client.put_object(**_where(url, name), Body=data)

    def delete(self, url, name):
        self.client.delete_object(**_where(url, name))


def _where(url, name):
    return {"Bucket": BUCKET, "Key": f"{url.removeprefix(f's3://{BUCKET}/')}/{name}"}


@contextlib.contextmanager
def _serving(command, port, log):
    with running(command, log) as process:
        server = S3Server(port)

        def takes_writes():
            assert process.poll() is None, f"the S3 server exited:\n{log.read_text()[-4000:]}"
            if not is_listening(port):
                return False
            with contextlib.suppress(BotoCoreError, ClientError):
                server.client.create_bucket(Bucket=BUCKET)
            with contextlib.suppress(BotoCoreError, ClientError):
                return server.client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready")

        for _ in range(2):  # SeaweedFS takes a first write at once, and then none for 15 s.
            wait_until(takes_writes, "the S3 server to start", timeout_s=150)
        yield server


def moto_server(folder):
    port = free_port()
    command = [sys.executable, "-P", Path(__file__).with_name("serial_moto.py"), port]
    return _serving(command, port, folder / "moto.log")


def _install_seaweedfs(folder):
    options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    subprocess.run(["micromamba", "create", *options, "-p", folder / "env", SEAWEEDFS], check=True)


def seaweedfs_server(folder):
    require("micromamba")
    weed = installed(SEAWEEDFS.replace("=", "-"), _install_seaweedfs) / "env/bin/weed"
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": "testing"}], "actions": may}
        for key, may in [("testing", ["Admin"]), (READ_ONLY_KEY, ["Read", "List"])]
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.{kind}": free_port() for part in parts for kind in ("port", "port.grpc")}
    settings = {
        **ports,
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 100,
        "volume.minFreeSpace": 0,
        "volume.preStopSeconds": 0,
        "filer.localSocket": folder / "f.sock",
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.localSocket": folder / "s.sock",
        "s3.port.iceberg": 0,
    }
    command = [weed, "server", *(f"-{name}={value}" for name, value in settings.items())]
    return _serving(command, ports["s3.port"], folder / "seaweedfs.log")


@pytest.fixture(scope="session")
def moto(tmp_path_factory):
    with moto_server(tmp_path_factory.mktemp("moto")) as server:
        yield server


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    with seaweedfs_server(tmp_path_factory.mktemp("weed")) as server:
        yield server
