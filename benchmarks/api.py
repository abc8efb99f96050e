"""Serves a dataset's pages on 127.0.0.1. Its records are encoded beforehand, to cost little."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import parse_qsl, urlsplit

from benchmarks.contenders import PAGE_SIZE


@contextmanager
def serving(folder: Path, delay: float = 0) -> Iterator[str]:
    """The address of a list, paged by `offset` and `limit`, of the records in the folder."""
    records = (folder / "records.jsonl").read_bytes().splitlines()

    class Handler(StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with suppress(ConnectionError):
                while request := self.rfile.readline():
                    while self.rfile.readline().strip():
                        pass
                    query = dict(parse_qsl(urlsplit(request.split()[1].decode()).query))
                    start = int(query.get("offset", 0))
                    page = records[start : start + min(int(query["limit"]), PAGE_SIZE)]
                    body = b'{"total":%d,"data":[%b]}' % (len(records), b",".join(page))
                    if delay:
                        time.sleep(delay)
                    self.wfile.write(
                        b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"
                        b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
                    )

    class Server(ThreadingTCPServer):
        daemon_threads = True
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/costs"
        finally:
            server.shutdown()
