"""dlt's own readers, with Arrow and Parquet loader files switched on."""

import sys

from dlt.sources.filesystem import read_parquet

from benchmarks.contenders.dlt_pipeline import hints, load, new_files


def main(task: str, source: str) -> None:
    # The default batch of 1,000 rows suits dicts; with Arrow it would be a needless handicap.
    rows = new_files(source) | read_parquet(chunksize=50_000, use_pyarrow=True)
    rows.apply_hints(**hints(task))
    load(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
