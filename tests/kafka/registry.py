"""As much of a schema registry as the formats use, on a loopback port."""

import base64
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest


class Registry(ThreadingHTTPServer):
    """`faults` are the next answers, each a (status, body) pair, or "hang" or "drop"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas = []
        self.subjects = {}
        self.references = {}
        self.faults = []
        self.login = None
        self.requests = 0
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def register(self, subject, schema, references=()):
        """`references` are subjects, each named as the type that it defines."""
        if schema not in self.schemas:
            self.schemas.append(schema)
        self.subjects.setdefault(subject, []).append(schema)
        schema_id = self.schemas.index(schema) + 1
        named = [{"name": name, "subject": name, "version": 1} for name in references]
        self.references.setdefault(schema_id, named)
        return schema_id

    def _described(self, schema_id):
        text = json.dumps(self.schemas[schema_id - 1])
        return {"id": schema_id, "schema": text, "references": self.references[schema_id]}

    def answer(self, path, body, authorization):
        if (
            self.login
            and authorization != f"Basic {base64.b64encode(self.login.encode()).decode()}"
        ):
            return 401, {"error_code": 401, "message": "Unauthorized"}
        if found := re.fullmatch(r"/schemas/ids/(\d+)", path):
            if 0 < int(found[1]) <= len(self.schemas):
                return 200, self._described(int(found[1]))
            return 404, {"error_code": 40403, "message": "Schema not found"}
        if found := re.fullmatch(r"/subjects/([^/]+)/versions/1", path):
            schema_id = self.schemas.index(self.subjects[found[1]][0]) + 1
            return 200, {**self._described(schema_id), "subject": found[1], "version": 1}
        if found := re.fullmatch(r"/subjects/([^/]+)(/versions)?", path):
            subject, schema = found[1], body["schema"]
            schema = schema if body.get("schemaType") == "PROTOBUF" else json.loads(schema)
            if not found[2] and schema not in self.subjects.get(subject, ()):
                return 404, {"error_code": 40403, "message": "Schema not found"}
            return 200, {
                **body,
                "id": self.register(subject, schema),
                "subject": subject,
                "version": 1,
            }
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry = self.server
        registry.requests += 1
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        fault = registry.faults.pop(0) if registry.faults else None
        if fault == "hang":
            registry.closing.wait()
        if fault in ("hang", "drop"):
            return
        path = urlsplit(self.path).path
        status, answer = fault or registry.answer(path, body, self.headers["Authorization"])
        data = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def registry(monkeypatch):
    with Registry() as started:
        monkeypatch.setenv("SCHEMA_REGISTRY_URL", started.url)
        yield started
