"""Keeps requests within a service's rate limit."""

import time
from collections import deque
from threading import Lock

from bq_platform.config.rate_limit import RateLimit


class Pacer:
    """Holds requests to a limit in any rolling period. Threads and clients may share one."""

    def __init__(self, limit: RateLimit) -> None:
        self._limit = limit
        self._turns: deque[float] = deque(maxlen=limit.requests)
        self._lock = Lock()

    def wait(self) -> None:
        with self._lock:  # held while asleep, so that the times noted are those of sending
            if len(self._turns) == self._limit.requests:
                time.sleep(max(self._turns[0] + self._limit.seconds - time.monotonic(), 0))
            self._turns.append(time.monotonic())
