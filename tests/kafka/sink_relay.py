"""A relay in front of the real broker, which can break connections and answer in its place."""

import contextlib
import socket
import socketserver
import threading


class Relay(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, port, broker_port):
        super().__init__(("127.0.0.1", port), _Conversation)
        self.bootstrap_servers = f"127.0.0.1:{port}"
        self.broker_port = broker_port
        self.sprung = threading.Event()
        self._lock = threading.Lock()
        self._awaited = []
        self.interceptors = {}
        self.clients = set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def trap(self, *requests, answered, action=lambda: None):
        """Once these kinds of request have come in order, call `action` and hang up.

        The last one has reached the broker if `answered`, but its answer never reaches the client.
        """
        with self._lock:
            self.sprung.clear()
            self._awaited, self.answered, self._action = list(requests), answered, action

    def answer(self, kind, function):
        """Let `function(request)` give the body of the answer, or None to ask the broker."""

        def respond(request, ask_broker):
            if (body := function(request)) is None:
                return ask_broker(request)
            correlation_id = request[8:12]
            return (4 + len(body)).to_bytes(4) + correlation_id + body

        self.intercept(kind, respond)

    def intercept(self, kind, function):
        """Let `function(request, ask_broker)` give the whole answer."""
        self.interceptors[kind] = function

    def hang_up(self):
        for client in list(self.clients):
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def is_trapped(self, request):
        with self._lock:
            if self._awaited[:1] != [int.from_bytes(request[4:6])]:
                return False
            del self._awaited[0]
            return not self._awaited

    def spring(self):
        self._action()
        self.sprung.set()


class _Conversation(socketserver.BaseRequestHandler):
    def setup(self):
        self.server.clients.add(self.request)

    def finish(self):
        self.server.clients.discard(self.request)

    def handle(self):
        relay, client = self.server, self.request
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", relay.broker_port)) as broker,
        ):

            def ask_broker(request):
                broker.sendall(request)
                return _read_frame(broker)

            while True:
                request = _read_frame(client)
                if interceptor := relay.interceptors.get(int.from_bytes(request[4:6])):
                    client.sendall(interceptor(request, ask_broker))
                    continue
                trapped = relay.is_trapped(request)
                if not trapped or relay.answered:
                    answer = ask_broker(request)
                if trapped:
                    return relay.spring()
                client.sendall(answer)


def _read_frame(connection):
    frame, size = b"", 4
    while len(frame) < size:
        if not (more := connection.recv(size - len(frame))):
            raise ConnectionResetError
        frame += more
        if len(frame) == 4:
            size += int.from_bytes(frame)
    return frame
