"""What is measured side by side."""

from dataclasses import dataclass
from enum import Enum

from benchmarks import lineup, stores
from benchmarks.contenders import tasks
from benchmarks.contenders.tasks import Task
from benchmarks.data import ApiRecords, CostFiles, Dataset, OneCostFile, PaymentFiles
from benchmarks.lineup import BQP, DLT_BUILTIN, DLT_TUNED, FLOOR, Contender
from benchmarks.row_files import RowFiles, TableFolders


class Step(Enum):
    """The load that is timed. Any other than the first follows an untimed first load."""

    FIRST_LOAD = "first load of"
    NOTHING_NEW = "nothing new after"
    ONE_NEW_FILE = "one new file after"
    ONE_REWRITTEN = "one file rewritten among"
    ONE_DELETED = "one file deleted among"


@dataclass(frozen=True)
class Workload:
    name: str
    label: str  # for the chart
    task: Task
    data: Dataset
    contenders: tuple[Contender, ...] = (BQP, DLT_TUNED, FLOOR)
    step: Step = Step.FIRST_LOAD
    sizes: tuple[int, ...] = (1,)  # multiples of the data; several make it a growth workload
    store: stores.Store = stores.FOLDER

    def sized(self, scale: float, size: int) -> Dataset:
        return self.data.scaled(scale).scaled(size)

    def title(self, scale: float) -> str:
        data = self.data.scaled(scale).describe()
        larger = "".join(f", and {size} times that" for size in self.sizes[1:])
        kept = ", highest cost kept for each key" if self.task.keeps_highest_cost else ""
        if self.task.follows_files:
            kept += " in a table" if self.task.stores_winners else " by a view"
        return f"{self.step.value} {data}{self.store.remark}{larger}{kept}"


_COSTS = CostFiles(files=200, rows=25_000, files_a_day=2, repeats=0.2)
_COSTS_50M = _COSTS.scaled(10)
_SMALL_FILES = CostFiles(files=5_000, rows=100, files_a_day=50)
_EXPORTS = PaymentFiles(files=20, rows=50_000)

_WITH_BUILTIN = (BQP, DLT_TUNED, DLT_BUILTIN, FLOOR)
_WITH_IMPORT = (BQP, DLT_TUNED, lineup.DLT_IMPORT, FLOOR)
_KEYED = (DLT_TUNED, lineup.DLT_VIEW, DLT_BUILTIN, FLOOR)
_THROUGH_DAGSTER = (lineup.BQP_DAGSTER, lineup.DAGSTER_DLT, lineup.DAGSTER_DLT_IN_PROCESS)
_IO_MANAGERS = (lineup.BQP_IO_MANAGER, lineup.DUCKDB_PANDAS)

_NEW, _REWRITTEN, _DELETED = Step.ONE_NEW_FILE, Step.ONE_REWRITTEN, Step.ONE_DELETED
_ANY, _VIEW, _TABLE = tasks.ANY_PARQUET, tasks.FOLLOWED_VIEW, tasks.FOLLOWED_TABLE

# fmt: off
GROUPS: dict[str, tuple[Workload, ...]] = {
    "core": (
        Workload("W1", "200 Parquet files, keyed", tasks.KEYED_PARQUET, _COSTS,
                 (BQP, lineup.BQP_AND_READ, *_KEYED)),
        Workload("W2", "5,000 small Parquet files", tasks.PARQUET, _SMALL_FILES, _WITH_BUILTIN),
        Workload("W3", "CP1250 finance exports", tasks.PAYMENTS, _EXPORTS),
        Workload("W4", "JSON API, merged by id", tasks.API, ApiRecords(200_000), _WITH_BUILTIN,
                 store=stores.LOCAL_API),
        Workload("W5", "One new file", tasks.KEYED_PARQUET, _COSTS, (BQP, *_KEYED), _NEW),
        Workload("W6", "Nothing new", tasks.PARQUET, _SMALL_FILES, _WITH_BUILTIN, Step.NOTHING_NEW),
    ),
    "formats": (
        # Built-in dlt would take minutes over all of W3.
        Workload("W3S", "A tenth of W3", tasks.PAYMENTS, _EXPORTS.scaled(0.1), _WITH_BUILTIN),
        Workload("F1", "500 columns", _ANY, RowFiles("wide", "parquet", 10, 5_000)),
        Workload("F2", "Nested Parquet", _ANY, RowFiles("nested", "parquet", 20, 50_000)),
        Workload("F3", "Nested JSON Lines", tasks.NESTED_JSONL,
                 RowFiles("nested", "jsonl", 20, 20_000)),
        Workload("F4", "Long strings, Parquet", _ANY, RowFiles("articles", "parquet", 20, 3_000)),
        Workload("F5", "Long strings, CSV", tasks.ARTICLES_CSV,
                 RowFiles("articles", "csv", 20, 3_000)),
        Workload("F6", "xlsx", tasks.ORDERS_XLSX, RowFiles("orders", "xlsx", 10, 25_000)),
        Workload("F7", "JSON Lines", tasks.ORDERS_JSONL, RowFiles("orders", "jsonl", 20, 50_000)),
        Workload("F8", "10% bad rows", tasks.SPOILED_CSV, RowFiles("spoiled", "csv", 1, 1_000_000)),
    ),
    "large": (
        Workload("L1", "One 2 GB Parquet file", _ANY, RowFiles("orders", "parquet", 1, 30_000_000),
                 _WITH_IMPORT),
        Workload("L2", "One 1 GB CSV file", tasks.ORDERS_CSV,
                 RowFiles("orders", "csv", 1, 7_400_000)),
        Workload("L3", "50,000 CSV files", tasks.ORDERS_CSV, RowFiles("orders", "csv", 50_000, 20)),
        Workload("L4", "200 tables", tasks.MANY_TABLES,
                 TableFolders("orders", "parquet", 200, 2_000)),
    ),
    "changes": (
        Workload("C1", "Rewrite in 50M rows, view", _VIEW, _COSTS_50M, step=_REWRITTEN),
        Workload("C2", "Rewrite in 50M rows, table", _TABLE, _COSTS_50M, step=_REWRITTEN),
        Workload("C3", "Delete in 50M rows, view", _VIEW, _COSTS_50M, step=_DELETED),
        Workload("C4", "Delete in 50M rows, table", _TABLE, _COSTS_50M, step=_DELETED),
        Workload("C5", "New file on 5M rows, view", _VIEW, _COSTS, step=_NEW, sizes=(1, 10)),
        Workload("C6", "New file on 5M rows, table", _TABLE, _COSTS, step=_NEW, sizes=(1, 10)),
    ),
    "remote": (
        Workload("R1", "Cloud Storage, 50 ms away", _ANY,
                 RowFiles("orders", "parquet", 1_000, 1_000), store=stores.BUCKET),
        Workload("R2", "Drive, 50 ms away", tasks.ORDERS_CSV,
                 RowFiles("orders", "csv", 1_000, 500), store=stores.SHARED_DRIVE),
        Workload("R3", "JSON API, 50 ms away", tasks.SLOW_API, ApiRecords(100_000),
                 store=stores.DISTANT_API),
    ),
    "growth": (
        Workload("G1", "Many files", tasks.KEYED_PARQUET, _COSTS, (BQP,), sizes=(1, 10)),
        Workload("G2", "One file", tasks.KEYED_PARQUET, OneCostFile(**vars(_COSTS)), (BQP,),
                 sizes=(1, 10)),
    ),
    "dagster": (
        Workload("D1", "W5 through Dagster", tasks.KEYED_PARQUET, _COSTS, _THROUGH_DAGSTER, _NEW),
        Workload("D2", "IO manager, small DataFrame", _ANY,
                 RowFiles("orders", "parquet", 1, 1_000), _IO_MANAGERS),
        Workload("D3", "IO manager, large DataFrame", _ANY,
                 RowFiles("orders", "parquet", 20, 100_000), _IO_MANAGERS),
    ),
}
# fmt: on
WORKLOADS = {workload.name: workload for group in GROUPS.values() for workload in group}
