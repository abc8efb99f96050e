"""Decides which checks a request must pass before the emulator sees it."""

import re

from bq_platform_tests.rig.bigquery import guards, parquet, schemas
from bq_platform_tests.rig.bigquery.messages import require
from bq_platform_tests.rig.bigquery.scripts import Script

TEST_CLIENT = "bq-platform-tests"
DATASETS = re.compile(r"/datasets(?:/(?P<dataset>[^/]+)(?P<tables>/tables(?:/(?P<table>.+))?)?)?$")


def review(request, emulator):
    require(not request.path.endswith("/insertAll"), "Rows from insertAll cannot be changed")
    route = DATASETS.search(request.path)
    if route:
        guards.table_id(route["table"] or "")
    if request.json is None:
        return
    if route and route["tables"]:
        _table(request, emulator, route["dataset"], route["table"])
    elif route:
        guards.labels(request.json)
    elif request.path.endswith("/queries"):
        guards.labels(request.json)
        _query(request, emulator, request.json, request.json.get("dryRun"))
    elif request.path.endswith("/jobs"):
        _job(request, emulator)


def review_file(job, data):
    load = job["configuration"]["load"]
    if load.get("sourceFormat") == "PARQUET":
        parquet.check(data, load)


def _table(request, emulator, dataset, name):
    table = request.json
    if name is None:
        guards.table_id(table.get("tableReference", {}).get("tableId", ""))
    elif old := emulator.table(request.project, dataset, name):
        table = old | table
        guards.update(old, table)
    else:
        return
    guards.table(table)
    if view := request.json.get("view"):
        Script(emulator, request.project, view).check()


def _job(request, emulator):
    configuration = request.json.get("configuration", {})
    if (name := request.json.get("jobReference", {}).get("jobId")) is not None:
        guards.job_id(name)
    guards.labels(configuration)
    for kind in ("query", "load", "copy"):
        destination = configuration.get(kind, {}).get("destinationTable", {})
        guards.table_id(destination.get("tableId", ""))
    if "query" in configuration:
        _query(request, emulator, configuration["query"], configuration.get("dryRun"))
    if "load" in configuration:
        _load(emulator, configuration["load"])
        if (data := request.parts[1]) is not None:
            review_file(request.json, data)


def _query(request, emulator, query, is_dry_run):
    is_test = TEST_CLIENT in request.headers.get("user-agent", "")
    is_capped = query.get("maximumBytesBilled") or is_dry_run
    require(is_capped or is_test, f"No maximumBytesBilled on: {query.get('query', '')[:200]}")
    is_checked = Script(emulator, request.project, query).check()
    require(is_checked or is_test, "The analyzer cannot check a script with variables or blocks")


def _load(emulator, load):
    require(schemas.fields(load), "A load without an explicit schema lets BigQuery guess types")
    guards.table(load)
    if load.get("writeDisposition") != "WRITE_TRUNCATE":
        target = load["destinationTable"]
        if old := emulator.table(target["projectId"], target["datasetId"], target["tableId"]):
            guards.schema_change(schemas.fields(old), schemas.fields(load))
