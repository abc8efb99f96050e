"""Keeps requests within a service's rate limit."""

import re
import time
from collections import deque
from dataclasses import dataclass
from threading import Lock
from typing import Self


@dataclass(frozen=True)
class RateLimit:
    requests: int
    seconds: float

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"([1-9]\d*)/([1-9]\d*)?([smh])", text.replace(" ", ""))
        if not match:
            raise ValueError("write requests per period, such as 10/s, 100/10s or 600/m")
        return cls(int(match[1]), int(match[2] or 1) * {"s": 1, "m": 60, "h": 3600}[match[3]])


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
