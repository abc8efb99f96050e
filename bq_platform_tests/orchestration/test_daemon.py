"""The real daemon and web server, under `bqp dev`."""

from datetime import date, timedelta

from bq_platform.orchestration.partitions import RANGE_END_TAG, RANGE_START_TAG
from bq_platform_tests.rig.dagster import dev_server, runs, wait_until_idle

# What the UI's "Materialize" dialog sends for a range of partitions.
BACKFILL = """
mutation($params: LaunchBackfillParams!) {
  launchPartitionBackfill(backfillParams: $params) {
    __typename ... on PythonError {message}
  }
}
"""


def test_a_dropped_file_loads_a_backfill_is_one_run_and_history_survives(local):
    local.declare("data/{date}/*.parquet", key="k", every="5s", start="2024-01-01")
    year = [str(date(2024, 1, 1) + timedelta(days=n)) for n in range(365)]
    with dev_server(local) as graphql:
        before = len(wait_until_idle(graphql))
        local.write("2024-05-06/a.parquet", {"k": [1, 1, 2]})
        before = len(wait_until_idle(graphql, before + 1))
        assert local.values("k") == [1, 2]

        selection = [{"path": ["ds", name]} for name in ("t_raw", "t")]
        reply = graphql(BACKFILL, params={"assetSelection": selection, "partitionNames": year})
        assert reply["launchPartitionBackfill"] == {"__typename": "LaunchBackfillSuccess"}
        history = wait_until_idle(graphql, before + 1)
    assert {run["status"] for run in history} == {"SUCCESS"}
    tags = [{tag["key"]: tag["value"] for tag in run["tags"]} for run in history[before:]]
    assert [(t[RANGE_START_TAG], t[RANGE_END_TAG]) for t in tags] == [(year[0], year[-1])]
    with dev_server(local) as graphql:
        assert runs(graphql)[: len(history)] == history
