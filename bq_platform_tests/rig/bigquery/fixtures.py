"""The pytest plugin."""

import os

import pytest

from bq_platform_tests.rig.bigquery import emulator, server
from bq_platform_tests.rig.bigquery.proxy import Proxy


@pytest.fixture(scope="session")
def bigquery_emulator(tmp_path_factory):
    if not emulator.is_installed():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("the BigQuery emulator is not installed: `make emulator` needs a Python 3.13")
    with emulator.running(tmp_path_factory.mktemp("bigquery")) as running:
        yield running


@pytest.fixture
def bigquery(bigquery_emulator, monkeypatch):
    """An empty BigQuery, which this process and its children reach instead of Google's."""
    proxy = Proxy(bigquery_emulator)  # one a test, so that nothing carries over
    with server.listening(proxy) as proxy.url:
        monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", proxy.url)
        yield proxy
    bigquery_emulator.reset()
    if proxy.crashes:
        pytest.fail("\n".join(proxy.crashes), pytrace=False)
    if proxy.refusals and not proxy.refusals_expected:
        pytest.fail("BigQuery would refuse:\n" + "\n\n".join(proxy.refusals), pytrace=False)
