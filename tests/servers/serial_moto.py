"""moto on the port given, applying one request at a time.

Its own server takes no lock, so it answers 500 when a key is deleted under a listing or
overwritten under a write.
"""

import io
import sys
import threading

from moto.server import DomainDispatcherApplication, MotoRequestHandler, create_backend_app
from werkzeug.serving import run_simple
from werkzeug.wsgi import get_input_stream

_moto = DomainDispatcherApplication(create_backend_app)
_turn = threading.Lock()


def _serve(environ, start_response):
    # Read first, or a client that is paused in mid-request would hold up all the others.
    environ["wsgi.input"] = io.BytesIO(get_input_stream(environ).read())
    with _turn:
        return _moto(environ, start_response)


if __name__ == "__main__":
    port = int(sys.argv[1])
    run_simple("127.0.0.1", port, _serve, threaded=True, request_handler=MotoRequestHandler)
