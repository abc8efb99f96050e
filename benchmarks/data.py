"""Seeded source data, written once and then found in a cache folder."""

import json
import tempfile
from abc import ABC, abstractmethod
from dataclasses import astuple, dataclass, replace
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.contenders import DATE_FORMAT, ENCODING, HEADER, PAGE_SIZE

_VERSION = 1  # raise it when a generator changes, so that cached data is not reused
SEED = 20240101
FIRST_DAY = date(2022, 1, 1)
_ROW_GROUP_ROWS = 1_000_000  # about what Arrow writes unless told otherwise
_LABELS = {
    "network": [f"network_{number:02}" for number in range(10)],
    "currency": ["USD", "EUR", "GBP", "PLN", "JPY"],
    "platform": ["android", "ios", "web", "tv"],
}
_PAYERS = ["Żółć i Gęś sp. z o.o.", "Łukasz Świątek", "Jaźń S.A.", "Anna Nowak", "Poczta Główna"]


@dataclass(frozen=True)
class Dataset(ABC):
    """The fields of a subclass settle its content, and so name its place in the cache."""

    @abstractmethod
    def scaled(self, factor: float) -> Self: ...

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def write(self, folder: Path) -> None: ...

    def add_file(self, folder: Path) -> None:
        """Writes the file that would arrive next."""
        raise NotImplementedError(f"{type(self).__name__} has no next file")

    def rewrite_file(self, folder: Path) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no file to rewrite")

    def delete_file(self, folder: Path) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no file to delete")

    def cached(self, cache: Path) -> Path:
        folder = cache / "-".join(map(str, (type(self).__name__, _VERSION, *astuple(self))))
        if not folder.exists():
            # Renamed into place, so that an interrupted run leaves no half a dataset.
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                draft = Path(scratch, "draft")
                self.write(draft)
                draft.rename(folder)
        return folder


@dataclass(frozen=True)
class CostFiles(Dataset):
    """Advertising costs as `<day>/<number>.parquet`.

    The share `repeats` of each file's rows has a key that this file or an earlier one also has.
    """

    files: int
    rows: int
    files_a_day: int
    repeats: float = 0.0

    def scaled(self, factor: float) -> Self:
        return replace(self, files=max(2, round(self.files * factor)))  # one may be deleted

    def describe(self) -> str:
        return f"{self.files:,} Parquet files × {self.rows:,} rows"

    def write(self, folder: Path) -> None:
        for number in range(self.files):
            pq.write_table(self._table(number), self._place(folder, number))

    def add_file(self, folder: Path) -> None:
        pq.write_table(self._table(self.files), self._place(folder, self.files))

    def rewrite_file(self, folder: Path) -> None:
        """Restates the middle file: a tenth of its rows go, and the others' costs rise or fall."""
        number = self.files // 2
        rows = self._table(number).slice(self.rows // 10)
        rows = rows.set_column(rows.num_columns - 1, "cost", rows["cost"][::-1])
        pq.write_table(rows, self._place(folder, number))

    def delete_file(self, folder: Path) -> None:
        self._place(folder, self.files // 2).unlink()

    def _place(self, folder: Path, number: int) -> Path:
        day = folder / str(FIRST_DAY + timedelta(days=number // self.files_a_day))
        day.mkdir(parents=True, exist_ok=True)
        return day / f"{number:06}.parquet"

    def _table(self, number: int) -> pa.Table:
        random = np.random.default_rng([SEED, number])
        repeated = round(self.rows * self.repeats)
        fresh = self.rows - repeated
        end = (number + 1) * fresh
        keys = np.concatenate([np.arange(end - fresh, end), random.integers(end, size=repeated)])
        random.shuffle(keys)
        labels = {}
        for name, values in _LABELS.items():  # a key's digits pick its labels, the rest its minute
            keys, digit = np.divmod(keys, len(values))
            labels[name] = pa.array(values).take(digit)
        times = np.datetime64(FIRST_DAY, "us") + keys.astype("timedelta64[m]")
        cents = random.integers(1, 100_000, size=self.rows)
        return pa.table({"dt": times, **labels, "cost": cents / 100})


@dataclass(frozen=True)
class OneCostFile(CostFiles):
    """The rows of `CostFiles`, all in one file."""

    def describe(self) -> str:
        return f"one Parquet file of {self.files * self.rows:,} rows"

    def write(self, folder: Path) -> None:
        numbers = range(self.files)
        step = max(1, _ROW_GROUP_ROWS // self.rows)
        with pq.ParquetWriter(self._place(folder, 0), self._table(0).schema) as writer:
            for first in numbers[::step]:
                group = [self._table(number) for number in numbers[first : first + step]]
                writer.write_table(pa.concat_tables(group))


@dataclass(frozen=True)
class PaymentFiles(Dataset):
    """A Polish finance team's exports, one a day, with rows like `067872;31.01.2022;…;7 931,29`."""

    files: int
    rows: int

    def scaled(self, factor: float) -> Self:
        return replace(self, files=max(1, round(self.files * factor)))

    def describe(self) -> str:
        return f"{self.files:,} CP1250 files × {self.rows:,} rows, with Polish dates and amounts"

    def write(self, folder: Path) -> None:
        for number in range(self.files):
            day = FIRST_DAY + timedelta(days=number)
            title = ["Zestawienie płatności", f"Stan na {day:{DATE_FORMAT}}"]
            lines = [*title, ";".join(HEADER.values()), *self._lines(number, day), ""]
            (folder / str(day)).mkdir(parents=True)
            (folder / str(day) / "payments.csv").write_bytes("\r\n".join(lines).encode(ENCODING))

    def _lines(self, number: int, day: date) -> list[str]:
        random = np.random.default_rng([SEED, number])
        days = [f"{day - timedelta(days=age):{DATE_FORMAT}}" for age in range(365)]
        draws = random.integers([len(days), len(_PAYERS), 5_000_000], size=(self.rows, 3))
        marks = str.maketrans(",.", " ,")
        return [
            f"{id_:06};{days[age]};{_PAYERS[payer]};{f'{cents / 100:,.2f}'.translate(marks)}"
            for id_, (age, payer, cents) in enumerate(draws.tolist(), number * self.rows)
        ]


@dataclass(frozen=True)
class ApiRecords(Dataset):
    """Flat JSON records, served with offset paging and a total."""

    records: int

    def scaled(self, factor: float) -> Self:
        return replace(self, records=max(1, round(self.records * factor)))

    def describe(self) -> str:
        return f"{self.records:,} JSON records from an API, {PAGE_SIZE} a page, merged by id"

    def write(self, folder: Path) -> None:
        random = np.random.default_rng(SEED)
        draws = random.integers([30_000_000, 100_000, 5_000], size=(self.records, 3))
        start = datetime.fromisoformat(str(FIRST_DAY))
        folder.mkdir(parents=True)
        with (folder / "records.jsonl").open("w") as file:
            for id_, (second, cents, clicks) in enumerate(draws.tolist()):
                record = {
                    "id": id_,
                    "updated_at": f"{start + timedelta(seconds=second):%Y-%m-%dT%H:%M:%SZ}",
                    "campaign": f"Campaign {id_}",
                    **{name: values[second % len(values)] for name, values in _LABELS.items()},
                    "cost": cents / 100,
                    "clicks": clicks,
                    "active": clicks % 3 > 0,
                }
                print(json.dumps(record, separators=(",", ":")), file=file)
