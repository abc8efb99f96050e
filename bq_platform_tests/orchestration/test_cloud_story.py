"""From a bucket to BigQuery's dedupe view, with no click."""

import io

import pyarrow as pa
import pyarrow.parquet as pq

from bq_platform_tests.rig.dagster import dev_server
from bq_platform_tests.rig.processes import wait_for


def costs(value):
    file = io.BytesIO()
    pq.write_table(pa.table({"k": ["A"], "cost": [value]}), file)
    return file.getvalue()


def test_the_daemon_follows_new_rewritten_and_deleted_objects(remote, gcs):
    url = f"{gcs.url}/costs/{{date}}/*.parquet"
    remote.declare(url, {"on_delete": "remove"}, key="k", keep={"max": "cost"}, every="5s")
    gcs.put("costs/2024-03-01/a.parquet", costs(10))
    gcs.put("costs/2024-03-02/b.parquet", costs(3))

    def wait_for_cost(cost):
        def is_there():
            stored = remote.stored()
            return stored.head and not stored.unfinished and remote.values("cost") == [cost]

        wait_for(is_there, 120, f"the cost {cost}")

    with dev_server(remote):
        wait_for_cost(10)
        gcs.put("costs/2024-03-01/a.parquet", costs(7))
        wait_for_cost(7)
        gcs.delete("costs/2024-03-01/a.parquet")
        wait_for_cost(3)
