"""How the peers fetch pages and remote files: plain requests, on threads where those help.

They skip Google's client libraries, authentication and checksums, all of which would cost time.
"""

import json
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from benchmarks.contenders import DOWNLOADS_AT_ONCE, PAGE_SIZE

Get = Callable[[str], bytes]

_this_thread = threading.local()


def bare_get(url: str) -> bytes:
    """As cheaply as Python's own library can, with no retries or checks."""
    parts = urlsplit(url)
    if not hasattr(_this_thread, "connection"):
        _this_thread.connection = HTTPConnection(parts.netloc)
    _this_thread.connection.request("GET", f"{parts.path}?{parts.query}")
    return _this_thread.connection.getresponse().read()


def api_pages(url: str, get: Get, at_once: int | None) -> Iterator[bytes]:
    yield (first := get(f"{url}?offset=0&limit={PAGE_SIZE}"))
    total = int(first[len(b'{"total":') : first.index(b",")])
    others = [f"{url}?offset={at}&limit={PAGE_SIZE}" for at in range(PAGE_SIZE, total, PAGE_SIZE)]
    yield from _in_order(others, get, at_once) if at_once else map(get, others)


def remote_files(source: str, get: Get) -> Iterator[bytes]:
    """The content of every file in a bucket or on a shared drive."""
    scheme, _, root = source.partition("://")
    addresses = {"gs": _in_bucket, "drive": _on_drive}[scheme](root, get)
    return _in_order(addresses, get, DOWNLOADS_AT_ONCE)


def _in_order(urls: list[str], get: Get, at_once: int) -> Iterator[bytes]:
    with ThreadPoolExecutor(at_once) as pool:
        yield from pool.map(get, urls)


def _in_bucket(bucket: str, get: Get) -> list[str]:
    objects = f"{os.environ['STORAGE_EMULATOR_HOST']}/storage/v1/b/{bucket}/o"
    listed = _listed(objects, {"maxResults": 1000}, "items", get)
    return [f"{objects}/{quote(each['name'], safe='')}?alt=media" for each in listed]


def _on_drive(drive_id: str, get: Get) -> list[str]:
    """One search of the whole drive, which is quicker than walking its folders."""
    files = f"{os.environ['DRIVE_EMULATOR_HOST']}/drive/v3/files"
    search = {
        "q": "mimeType != 'application/vnd.google-apps.folder' and trashed = false",
        "corpora": "drive",
        "driveId": drive_id,
        "supportsAllDrives": "true",
        "includeItemsFromAllDrives": "true",
        "pageSize": 1000,
        "fields": "nextPageToken,files(id)",
    }
    listed = _listed(files, search, "files", get)
    return [f"{files}/{each['id']}?alt=media&supportsAllDrives=true" for each in listed]


def _listed(url: str, query: dict[str, Any], field: str, get: Get) -> Iterator[dict[str, Any]]:
    while True:
        page = json.loads(get(f"{url}?{urlencode(query)}"))
        yield from page[field]
        if not page.get("nextPageToken"):
            return
        query = query | {"pageToken": page["nextPageToken"]}
