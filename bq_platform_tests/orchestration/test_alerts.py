import dagster as dg
import pyarrow as pa
import pytest

from bq_platform import WarehouseIOManager
from bq_platform.errors import PlatformError
from bq_platform.warehouse.duckdb.warehouse import DuckDBWarehouse
from bq_platform_tests.rig.dagster import Ticker


@pytest.fixture
def ticker(local, smtp):
    local.configure(alerts=[{"url": smtp.url, "when": ["failed", "loaded"]}])
    local.declare(columns={"n": "INT64"})
    with dg.DagsterInstance.ephemeral() as instance:
        yield Ticker(local, instance)


def test_a_run_sends_a_digest_and_a_tick_what_is_still_owed(local, smtp, ticker):
    local.write("bad.csv", "n\nx\n")
    smtp.refusing = True
    assert [run.success for run in ticker.run()] == [True]
    smtp.refusing = False
    assert ticker.run() == ticker.run() == []
    [message] = smtp.take()
    assert "bad.csv is held" in message
    local.write("a.csv", "n\n1\n")
    ticker.run()
    local.sync()
    [digest] = smtp.take()
    assert "a.csv loaded, 1 row" in digest


def test_ticks_that_cannot_list_alert_once(local, smtp, ticker):
    for _ in range(2):
        local.data.rmdir()
        for _ in range(2):
            with pytest.raises(dg.Failure):
                ticker.tick()
        local.sync()
        assert len(smtp.take()) == 1
        local.data.mkdir()
        ticker.tick()


def test_a_good_tick_between_failing_runs_clears_nothing(local, smtp, ticker, monkeypatch):
    def refuse(self, commit):
        raise PlatformError("the warehouse is full.")

    monkeypatch.setattr(DuckDBWarehouse, "commit", refuse)
    local.write("a.csv", "n\n1\n")
    for _ in range(2):
        ticker.cursor = None
        assert [run.success for run in ticker.run()] == [False]
    [message] = smtp.take()
    assert "the warehouse is full" in message


def test_an_asset_that_cannot_be_stored_alerts_once(local, smtp, ticker):
    @dg.asset(metadata={"columns": {"n": "INT64"}})
    def own():
        return pa.table({"n": ["x"]})

    for test in (True, False, False):
        manager = WarehouseIOManager(project_dir=str(local.root), test=test)
        run = dg.materialize([own], resources={"io_manager": manager}, raise_on_error=False)
        assert not run.success and len(smtp.messages) == (not test)
    assert "assets.own: own was not stored" in smtp.take()[0]
