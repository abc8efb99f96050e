"""Keeps a request's credentials out of messages and logs."""

import json
import logging
import re
from collections.abc import Iterable
from contextvars import ContextVar
from html import escape
from urllib.parse import quote, quote_plus

_HIDDEN = "***"
_SECRET_NAME = re.compile("key|token|secret|auth|pass|sig|cookie|cred", re.IGNORECASE)
_SECRET_LENGTH = 8  # to hide each `EUR` or `100` too would leave messages unreadable


class Secrets:
    """Values that no message may show, in each spelling that a server might echo."""

    def __init__(self, values: Iterable[str]) -> None:
        self.values = frozenset(filter(None, values))
        spellings = {spelling for value in self.values for spelling in _spellings(value)}
        self._longest_first = sorted(spellings, key=len, reverse=True)

    def are_in(self, text: str) -> bool:
        return any(spelling in text for spelling in self._longest_first)

    def hide(self, text: str) -> str:
        text = re.sub(r"\?[^\s\"'=?]*=[^\s\"']*", f"?{_HIDDEN}", text)
        text = re.sub(r"//[^\s/@]+@", "//", text)
        for spelling in self._longest_first:
            text = text.replace(spelling, _HIDDEN)
        return text


def likely_secrets(pairs: Iterable[tuple[str, str]]) -> list[str]:
    found = []
    for name, value in pairs:
        if _SECRET_NAME.search(name) or len(value) >= _SECRET_LENGTH:
            found += [value.strip(), *value.split()[1:2]]  # a token is echoed without `Bearer`
    return found


def _spellings(value: str) -> set[str]:
    in_json = json.dumps(value)[1:-1]
    in_url = {quote(value), quote(value, safe=""), quote_plus(value)}
    return {value, in_json, in_json.replace("/", r"\/"), escape(value), *in_url}


secrets_in_use: ContextVar[Secrets | None] = ContextVar("secrets_in_use", default=None)


def _hide_in_log(record: logging.LogRecord) -> bool:
    """urllib3 logs each request's query, and quotes malformed replies in its warnings."""
    if secrets := secrets_in_use.get():
        record.msg, record.args, record.exc_info = secrets.hide(record.getMessage()), (), None
    return True


# A filter on `urllib3` itself would not see its children's records.
for _module in ("connection", "connectionpool", "poolmanager", "response", "util.retry"):
    logging.getLogger(f"urllib3.{_module}").addFilter(_hide_in_log)
