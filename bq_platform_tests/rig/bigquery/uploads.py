"""Gathers a resumable upload. The emulator ignores offsets, so a repeated chunk would double."""

import re
import threading

from bq_platform_tests.rig.bigquery.messages import Answer

CONTENT_RANGE = re.compile(r"bytes (?:(?P<start>\d+)-\d+|\*)/(?P<total>\d+|\*)")


class Upload:
    def __init__(self, job):
        self.job = job
        self.data = bytearray()
        self._lock = threading.Lock()
        self._outcome = None

    def receive(self, chunk, finish):
        """Calls `finish` once the file is whole, and repeats its answer from then on."""
        with self._lock:
            if self._outcome is None:
                span = CONTENT_RANGE.fullmatch(chunk.headers.get("content-range", ""))
                start = int(span["start"]) if span and span["start"] else len(self.data)
                self.data[start:] = chunk.body
                if span and span["total"] != str(len(self.data)):
                    received = {"range": f"bytes=0-{len(self.data) - 1}"} if self.data else {}
                    return Answer(308, headers=received)
                self._outcome = finish()
                self.data.clear()
            return self._outcome
