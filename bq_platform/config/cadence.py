"""The `every` option: an interval or a cron line."""

import re
from datetime import timedelta

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_CRON_RANGES = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 7))
_CRON_WORDS = r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun"


def interval(every: str) -> timedelta | None:
    """The length of `30s`, `15m`, `1h` or `1d`; None for a cron line."""
    match = re.fullmatch(r"([1-9]\d{0,5}) ?([smhd])", every)
    return timedelta(**{_UNITS[match[2]]: int(match[1])}) if match else None


def check_every(every: str) -> str:
    if interval(every) is None and not _is_cron(every):
        raise ValueError(
            f"'{every}' is not an interval or a cron line. Write 30s, 15m, 1h, 1d or '0 6 * * *'."
        )
    return every


def _is_cron(line: str) -> bool:
    if line in ("@hourly", "@daily", "@weekly", "@monthly"):
        return True
    fields = re.sub(_CRON_WORDS, "1", line.lower()).split()
    item = r"(\*|\d+(-\d+)?)(/[1-9]\d*)?"
    return len(fields) == len(_CRON_RANGES) and all(
        re.fullmatch(rf"{item}(,{item})*", field)
        and all(low <= int(number) <= high for number in re.findall(r"(?<![/\d])\d+", field))
        for field, (low, high) in zip(fields, _CRON_RANGES, strict=True)
    )
