"""A loopback HTTP server that records the headers of each POST request."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

ALLOW_LOOPBACK = """
from chalicelib.net.http.client import AiohttpClient
AiohttpClient.__init__ = lambda caller, loopback, real=AiohttpClient.__init__: real(caller, loopback=True)
"""
"""Code that a subprocess runs first to allow loopback calls.

Jobs on AWS may not call loopback, but a test can listen only there.
"""


@contextmanager
def run_http_sink(tls=None):
    calls = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append(self.headers)
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}/hook", calls
        finally:
            server.shutdown()
