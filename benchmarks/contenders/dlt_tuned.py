"""dlt as an expert would write it: one Arrow table for each page of files, read on every core."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import dlt
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq
from dlt.common.storages.fsspec_filesystem import FileItemDict
from dlt.extract import DltResource

from benchmarks.contenders import (
    API,
    DATE_FORMAT,
    ENCODING,
    HEADER,
    PAGE_SIZE,
    PAYMENTS,
    TITLE_ROWS,
)
from benchmarks.contenders.dlt_pipeline import hints, load, new_files


@dlt.transformer
def read_pages(files: list[FileItemDict]) -> Iterator[pa.Table]:
    yield pq.read_table([file.local_file_path for file in files], partitioning=None)


@dlt.transformer
def read_payment_pages(files: list[FileItemDict]) -> Iterator[pa.Table]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        yield pa.concat_tables(pool.map(_payments, (file.local_file_path for file in files)))


def _payments(path: str) -> pa.Table:
    """Told the whole layout, and checks nothing that Arrow does not."""
    types = dict.fromkeys(HEADER, pa.string()) | {"paid_on": pa.dictionary(pa.int32(), pa.string())}
    rows = csv.read_csv(
        path,
        csv.ReadOptions(encoding=ENCODING, skip_rows=TITLE_ROWS + 1, column_names=list(HEADER)),
        csv.ParseOptions(delimiter=";"),
        csv.ConvertOptions(column_types=types),
    )
    days = rows["paid_on"].combine_chunks()  # each distinct date is parsed once
    paid_on = pc.strptime(days.dictionary, DATE_FORMAT, "s").cast(pa.date32()).take(days.indices)
    amount = pc.replace_substring(pc.replace_substring(rows["amount"], " ", ""), ",", ".")
    # The type that our NUMERIC column has.
    return rows.set_column(1, "paid_on", paid_on).set_column(
        3, "amount", amount.cast(pa.decimal128(38, 9))
    )


@dlt.resource
def read_api(url: str) -> Iterator[pa.Table]:
    """One Arrow table for each 50,000 records, through dlt's own retrying session and orjson."""
    from dlt.common import json
    from dlt.sources.helpers.requests import Client

    session = Client().session
    session.trust_env = False  # or each request looks for proxies and a .netrc
    records: list[dict[str, object]] = []
    offset, total = 0, 1
    while offset < total:
        page = json.loadb(session.get(url, params={"offset": offset, "limit": PAGE_SIZE}).content)
        records += page["data"]
        offset, total = offset + PAGE_SIZE, page["total"]
        if len(records) >= 50_000 or offset >= total:
            rows = pa.Table.from_pylist(records)
            at = rows.column_names.index("updated_at")
            yield rows.set_column(at, "updated_at", rows[at].cast(pa.timestamp("us", "UTC")))
            records = []


def tuned_rows(task: str, source: str) -> DltResource:
    # The local state is intact, so there is no need to look for another in the warehouse.
    os.environ["RESTORE_FROM_DESTINATION"] = "false"
    if task == API:
        return read_api(source)
    if task == PAYMENTS:
        return new_files(source) | read_payment_pages
    rows = new_files(source) | read_pages
    # Times that are declared naive pass through without being converted to UTC.
    rows.apply_hints(columns={"dt": {"data_type": "timestamp", "timezone": False}})
    return rows


def main(task: str, source: str) -> None:
    rows = tuned_rows(task, source)
    rows.apply_hints(**hints(task))
    load(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
