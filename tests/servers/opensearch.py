"""A real OpenSearch on loopback, from conda-forge."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from opensearchpy import OpenSearch

from tests.servers.common import free_port, installed, is_listening, require, running
from tests.servers.postgres import _not_as_root
from tests.support.waiting import wait_until

PACKAGES = ["opensearch=2.19", "openjdk=21"]


def _install(folder):
    options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    subprocess.run(["micromamba", "create", *options, "-p", folder / "env", *PACKAGES], check=True)
    (folder / "env/libexec/opensearch/plugins").mkdir(exist_ok=True)


@contextlib.contextmanager
def opensearch_server():
    """Yields its URL."""
    require("micromamba")
    env = installed("opensearch-2.19", _install) / "env"
    home, port, user = env / "libexec/opensearch", free_port(), _not_as_root()
    # Not under pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(home / "config", folder / "config")
        # The default options write the JVM's logs into the installation.
        (folder / "config/jvm.options").write_text("-Xms384m\n-Xmx384m\n-XX:TieredStopAtLevel=1\n")
        for path in (folder, *folder.rglob("*")):
            os.chown(path, user.get("user", -1), user.get("group", -1))
        settings = {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": port,
            "transport.port": free_port(),
            "path.data": folder / "data",
            "path.logs": folder / "logs",
            "cluster.routing.allocation.disk.threshold_enabled": "false",
        }
        variables = {
            "PATH": os.environ["PATH"],
            "OPENSEARCH_JAVA_HOME": str(env / "lib/jvm"),
            "OPENSEARCH_PATH_CONF": str(folder / "config"),
            "OPENSEARCH_TMPDIR": name,
        }
        command = [home / "bin/opensearch", *(f"-E{key}={v}" for key, v in settings.items())]
        url, log = f"http://127.0.0.1:{port}", folder / "log"
        with running(command, log, env=variables, cwd=folder, **user) as process:

            def answers():
                assert process.poll() is None, log.read_text()[-4000:]
                return is_listening(port)

            wait_until(answers, "OpenSearch to start", timeout_s=150)
            OpenSearch(url, timeout=60).cluster.health(wait_for_status="yellow")
            yield url
