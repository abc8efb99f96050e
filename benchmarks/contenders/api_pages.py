"""The API's pages, fetched as cheaply as Python's own library can, with no retries or checks."""

from collections.abc import Iterator
from http.client import HTTPConnection
from urllib.parse import urlsplit

from benchmarks.contenders import PAGE_SIZE


def bodies(url: str) -> Iterator[bytes]:
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc)
    offset, total = 0, 1
    while offset < total:
        connection.request("GET", f"{parts.path}?offset={offset}&limit={PAGE_SIZE}")
        body = connection.getresponse().read()
        total = int(body[len(b'{"total":') : body.index(b",")])
        offset += PAGE_SIZE
        yield body
