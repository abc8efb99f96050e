"""What is measured."""

from dataclasses import dataclass
from enum import Enum

from benchmarks.contenders import API, KEYED_PARQUET, PARQUET, PAYMENTS
from benchmarks.data import ApiRecords, CostFiles, Dataset, OneCostFile, PaymentFiles
from benchmarks.lineup import BQP, BQP_AND_READ, DLT_BUILTIN, DLT_TUNED, FLOOR, PEERS, Contender


class Step(Enum):
    """The load that is timed. Any other than the first follows an untimed first load."""

    FIRST_LOAD = "first load of"
    ONE_NEW_FILE = "one new file after"
    NOTHING_NEW = "nothing new after"


@dataclass(frozen=True)
class Workload:
    name: str
    task: str
    data: Dataset
    contenders: tuple[Contender, ...]
    step: Step = Step.FIRST_LOAD
    sizes: tuple[int, ...] = (1,)  # multiples of the data; several make it a growth workload

    def title(self, scale: float) -> str:
        keyed = ", highest cost kept for each key" if self.task == KEYED_PARQUET else ""
        larger = "".join(f", and of {size} times that" for size in self.sizes[1:])
        return f"{self.step.value} {self.data.scaled(scale).describe()}{larger}{keyed}"


_LARGE_FILES = CostFiles(files=200, rows=25_000, files_a_day=2, repeats=0.2)
_SMALL_FILES = CostFiles(files=5_000, rows=100, files_a_day=50)
_ONE_FILE = OneCostFile(**vars(_LARGE_FILES))
_EXPORTS = PaymentFiles(files=20, rows=50_000)
_UNKEYED = (BQP, DLT_TUNED, DLT_BUILTIN, FLOOR)

WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("W1", KEYED_PARQUET, _LARGE_FILES, (BQP, BQP_AND_READ, *PEERS, FLOOR)),
        Workload("W2", PARQUET, _SMALL_FILES, _UNKEYED),
        Workload("W3", PAYMENTS, _EXPORTS, (BQP, DLT_TUNED, FLOOR)),
        # Built-in dlt would take minutes over all of it.
        Workload("W3S", PAYMENTS, _EXPORTS.scaled(0.1), _UNKEYED),
        Workload("W4", API, ApiRecords(200_000), _UNKEYED),
        Workload("W5", KEYED_PARQUET, _LARGE_FILES, (BQP, *PEERS, FLOOR), Step.ONE_NEW_FILE),
        Workload("W6", PARQUET, _SMALL_FILES, _UNKEYED, Step.NOTHING_NEW),
        Workload("G1", KEYED_PARQUET, _LARGE_FILES, (BQP,), sizes=(1, 10)),
        Workload("G2", KEYED_PARQUET, _ONE_FILE, (BQP,), sizes=(1, 10)),
    )
}
