"""Stand-ins for Frankfurter and currencyapi.net, written from their documentation and clients."""

from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from urllib.parse import urlsplit

from bq_platform_tests.rig.gcs import Reply, http_server

EASTER = (date(2024, 3, 29), date(2024, 4, 1))


def history(first, last):
    """Made-up rates per euro, for each working day."""
    days = map(date.fromordinal, range(first.toordinal(), last.toordinal() + 1))
    return {
        day: {"USD": round(1 + day.toordinal() % 1000 / 10_000, 4), "PLN": 4.3708}
        for day in days
        if day.weekday() < 5 and day not in EASTER
    }


def as_csv(rates):
    """In the form of the ECB's history: newest first, and a comma after each cell."""
    codes = list(dict.fromkeys(code for day in rates.values() for code in day))
    rows = [[day, *(rates[day].get(c, "N/A") for c in codes)] for day in sorted(rates)[::-1]]
    return "".join(",".join(map(str, row)) + ",\n" for row in [["Date", *codes], *rows])


class StandIn:
    def __init__(self):
        self.address = ""
        self.calls = []
        # Given a call, returns a reply of its own, or None for the usual one.
        self.interfere = lambda call: None

    @contextmanager
    def serving(self):
        def answer(call):
            self.calls.append(call)
            return self.interfere(call) or self.answer(urlsplit(call.target).path, call.query)

        with http_server(answer) as self.address:
            yield self

    def answer(self, path, query):
        return Reply.json({})


class Frankfurter(StandIn):
    def __init__(self, rates):
        super().__init__()
        self.rates = rates
        self.ranges = []

    def answer(self, path, query):
        if path == "/v2/rates":
            return self._v2(query)
        if path == "/v1/latest":
            day = max(self.rates)
            return Reply.json(
                {"amount": 1, "base": "EUR", "date": str(day), "rates": self.rates[day]}
            )
        if path.startswith("/v1/") and ".." in path and not query:
            return self._v1(*map(date.fromisoformat, path.removeprefix("/v1/").split("..")))
        return Reply.json({"message": "not found"}, 404)

    def _days(self, first, last):
        """A range that starts in a gap begins before it."""
        self.ranges.append((first, last))
        first = max((day for day in self.rates if day <= first), default=first)
        return sorted(day for day in self.rates if first <= day <= last)

    def _v1(self, first, last):
        if not (days := self._days(first, last)):
            return Reply.json({"message": "not found"}, 404)
        ends = {"start_date": str(days[0]), "end_date": str(days[-1])}
        rates = {str(day): self.rates[day] for day in days}
        return Reply.json({"amount": 1, "base": "EUR", **ends, "rates": rates})

    def _v2(self, query):
        if set(query) - {"base", "quotes", "providers", "date", "from", "to", "group"}:
            return Reply.json({"message": "unknown parameter"}, 422)
        first, last = (
            date.fromisoformat(query.get(end, str(max(self.rates)))) for end in ("from", "to")
        )
        if last - first > timedelta(days=5 * 365):
            return Reply.json({"message": "the range exceeds five years"}, 422)
        blend = {} if query.get("providers") == "ECB" else {"USD": 9.9}
        return Reply.json(
            [
                {"date": str(day), "base": "EUR", "quote": code, "rate": rate}
                for day in self._days(first, last)
                for code, rate in ({"EUR": 1} | self.rates[day] | blend).items()
            ]
        )


class CurrencyApi(StandIn):
    """On a free plan."""

    key = "k3y/with+signs"

    def __init__(self):
        super().__init__()
        self.updated = datetime(2024, 5, 6, 9, tzinfo=UTC)
        self.rates = {"USD": 1, "EUR": 0.8, "PLN": 4.123456789012}

    def answer(self, path, query):
        if path != "/api/v2/rates":
            return Reply.json({"message": "not found"}, 404)
        if query.get("key") != self.key or query.get("base", "USD") != "USD":
            error = {"code": 401, "message": f"{query.get('key')} may not do this"}
            return Reply.json({"valid": False, "error": error})
        updated = int(self.updated.timestamp())
        return Reply.json({"valid": True, "updated": updated, "base": "USD", "rates": self.rates})
