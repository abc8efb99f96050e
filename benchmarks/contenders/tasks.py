"""What a contender may be asked to make of a source. Every contender is told the same."""

from typing import NamedTuple

from benchmarks.contenders import KEY

MONEY = "NUMERIC(12, 2)"


class Task(NamedTuple):
    name: str
    format: str  # parquet, csv, jsonl, xlsx, payments (finance exports) or api
    columns: dict[str, str] = {}  # in BigQuery's types; Parquet needs none
    has_other_columns: bool = False  # whose types must be inferred
    has_line_breaks: bool = False  # within CSV values
    key: tuple[str, ...] = ()
    keeps_highest_cost: bool = False  # of each key
    stores_winners: bool = False  # in a table, where otherwise a view will do
    follows_files: bool = False  # the rows of a rewritten or deleted file must go
    quarantines: bool = False  # bad rows go to a table of rejects
    table_a_folder: bool = False
    requests_at_once: int | None = None


_COSTS = {
    "dt": "DATETIME",
    "network": "STRING",
    "currency": "STRING",
    "platform": "STRING",
    "cost": "FLOAT64",
}
_ORDERS = {
    "order_id": "INT64",
    "created_at": "TIMESTAMP",
    "session": "STRING",
    "email": "STRING",
    "country": "STRING",
    "status": "STRING",
    "sku": "STRING",
    "quantity": "INT64",
    "amount": MONEY,
    "weight_kg": "FLOAT64",
    "is_gift": "BOOL",
    "note": "STRING",
}
_ARTICLES = {"id": "INT64", "created_at": "TIMESTAMP", "title": "STRING", "body": "STRING"}
_PAYMENTS = {"id": "STRING", "paid_on": "DATE", "payer": "STRING", "amount": "NUMERIC"}

PARQUET = Task("parquet", "parquet", _COSTS)
KEYED_PARQUET = PARQUET._replace(name="keyed-parquet", key=KEY, keeps_highest_cost=True)
FOLLOWED_VIEW = KEYED_PARQUET._replace(name="followed-view", follows_files=True)
FOLLOWED_TABLE = FOLLOWED_VIEW._replace(name="followed-table", stores_winners=True)
ANY_PARQUET = Task("any-parquet", "parquet")
MANY_TABLES = Task("many-tables", "parquet", table_a_folder=True)
PAYMENTS = Task("payments", "payments", _PAYMENTS)
ORDERS_CSV = Task("orders-csv", "csv", _ORDERS)
SPOILED_CSV = Task("spoiled-csv", "csv", _ORDERS, quarantines=True)
ARTICLES_CSV = Task("articles-csv", "csv", _ARTICLES, has_line_breaks=True)
ORDERS_JSONL = Task("orders-jsonl", "jsonl", _ORDERS)
NESTED_JSONL = Task("nested-jsonl", "jsonl", {"created_at": "TIMESTAMP"}, has_other_columns=True)
ORDERS_XLSX = Task("orders-xlsx", "xlsx", _ORDERS | {"created_at": "DATETIME"})
API = Task("api", "api", {"id": "INT64", "updated_at": "TIMESTAMP"}, True, key=("id",))
SLOW_API = API._replace(name="slow-api", requests_at_once=16)

TASKS = {task.name: task for task in list(globals().values()) if isinstance(task, Task)}
