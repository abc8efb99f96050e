"""dlt's own readers, with Arrow and Parquet loader files switched on."""

import sys

from dlt.extract import DltResource
from dlt.sources.filesystem import read_csv, read_parquet

from benchmarks.contenders import DATE_FORMAT, ENCODING, HEADER, PAGE_SIZE, TITLE_ROWS
from benchmarks.contenders.dlt_pipeline import hints, load, new_files
from benchmarks.contenders.tasks import API, PAYMENTS, TASKS, Task


def payments(source: str) -> DltResource:
    """Through pandas and dicts: dlt's Arrow reader of CSV is DuckDB's, which lacks CP1250."""
    rows = new_files(source) | read_csv(
        chunksize=50_000,
        encoding=ENCODING,
        sep=";",
        skiprows=TITLE_ROWS,
        header=0,
        names=list(HEADER),
        dtype={"id": str},
        thousands=" ",
        decimal=",",
        parse_dates=["paid_on"],
        date_format=DATE_FORMAT,
    )
    rows.apply_hints(columns={"paid_on": {"data_type": "date"}, "amount": {"data_type": "decimal"}})
    return rows


def api_records(url: str) -> DltResource:
    from dlt.sources.rest_api import rest_api_resources

    paginator = {"type": "offset", "limit": PAGE_SIZE, "total_path": "total"}
    endpoint = {"path": url, "data_selector": "data", "paginator": paginator}
    resource = {"name": "records", "endpoint": endpoint, **hints(API)}
    return rest_api_resources({"client": {"base_url": url}, "resources": [resource]})[0]


def builtin_rows(task: Task, source: str) -> DltResource:
    if task == API:
        return api_records(source)
    if task == PAYMENTS:
        return payments(source)
    # The default batch of 1,000 rows suits dicts; with Arrow it would be a needless handicap.
    rows = new_files(source) | read_parquet(chunksize=50_000, use_pyarrow=True)
    rows.apply_hints(**hints(task))
    return rows


if __name__ == "__main__":
    load(builtin_rows(TASKS[sys.argv[1]], sys.argv[2]))
