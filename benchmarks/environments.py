"""An environment of its own for each peer."""

import shutil
import subprocess
import sys
import zlib
from importlib.metadata import version
from pathlib import Path

from tests.servers.common import installed

CONTENDERS = Path(__file__).with_name("contenders")
JAVA_OPTIONS = [
    "--add-opens=java.base/java.lang=ALL-UNNAMED",
    "--add-opens=java.base/java.util=ALL-UNNAMED",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Xmx512m",  # About the heap of a task manager of Flink's default size.
]
CLIENTS = [f"{name}=={version(name)}" for name in ("boto3", "confluent-kafka")]
REQUIREMENTS = {
    "plain": CLIENTS,
    "bytewax": ["bytewax[kafka]==0.21.1", "orjson", *CLIENTS],
    "quix": ["quixstreams[kinesis]==3.28.1"],
}


def command_for(contender):
    """It installs the contender, if this is the first time."""
    if contender == "flink":
        return ["java", *JAVA_OPTIONS, "-cp", _flink_class_path(), "WithFlink"]
    return [_python_for(contender), CONTENDERS / f"with_{contender}.py"]


def _flink_class_path():
    sources = sorted((CONTENDERS / "flink").iterdir())

    def install(folder):
        for source in sources:
            shutil.copy(source, folder)
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
        for command in (
            ["mvn", "--batch-mode", "--quiet", goal, "-DoutputDirectory=libs"],
            ["javac", "-cp", "libs/*", "WithFlink.java"],
        ):
            subprocess.run(command, cwd=folder, check=True)

    digest = zlib.crc32(b"".join(source.read_bytes() for source in sources))
    folder = installed(f"bench-flink-{digest:08x}", install)
    return f"{folder}:{folder}/libs/*"


def _python_for(contender):
    """Streamlet and the tuned loop run on the project's own libraries."""
    if contender not in REQUIREMENTS:
        return sys.executable

    def install(folder):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", *REQUIREMENTS[contender]], check=True)

    digest = f"{zlib.crc32(' '.join(REQUIREMENTS[contender]).encode()):08x}"
    return str(installed(f"bench-{contender}-{digest}", install) / "bin/python")
