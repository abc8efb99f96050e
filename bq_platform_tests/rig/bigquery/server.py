"""The proxy's socket."""

import threading
import traceback
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from bq_platform_tests.rig.bigquery.messages import Answer, Request

OWN_HEADERS = {"connection", "content-length", "date", "server", "transfer-encoding"}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # tests kill clients in mid-request
            super().handle()

    def _serve(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        body = self.rfile.read(length)
        answer = None
        if len(body) == length:
            answer = self._answer(Request(self.command, self.path, headers, body))
        if answer is None:
            self.close_connection = True
            return
        self.send_response(answer.status)
        for name in answer.headers.keys() - OWN_HEADERS:
            self.send_header(name, answer.headers[name])
        self.send_header("content-length", str(len(answer.body)))
        self.end_headers()
        self.wfile.write(answer.body)

    def _answer(self, request):
        try:
            return self.server.proxy.answer(request)
        except Exception:
            # Clients retry a dropped connection for minutes. They give up on a 400 at once.
            self.server.proxy.crashes.append(trace := traceback.format_exc())
            return Answer.error(400, "invalid", f"The test rig failed:\n{trace}")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def log_message(self, *arguments):
        pass


@contextmanager
def listening(proxy):
    """Yields the URL at which the proxy answers."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.proxy = proxy
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
