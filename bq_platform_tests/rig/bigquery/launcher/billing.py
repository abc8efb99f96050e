"""Bills each statement BigQuery's minimum, so that costs and their cap can be tested."""

from local_bigquery import errors
from local_bigquery.api import jobs
from local_bigquery.jobs import query, runner
from local_bigquery.sql import script
from patching import around

MINIMUM = 10 * 2**20


def apply():
    errors.STATUSES["bytesBilledLimitExceeded"] = (400, "INVALID_ARGUMENT")
    around(query, "execute", _bill)
    around(jobs, "with_rows", _repeat_bill)


def _bill(execute, cursor, project, job, config, dry_run=False, session=None):
    cost = 0 if dry_run else MINIMUM * len(script.parse_script(config.query or ""))
    limit = int(config.maximumBytesBilled or 0)
    if 0 < limit < cost:
        message = f"Query exceeded limit for bytes billed: {limit}. {cost} or higher required."
        raise errors.BigQueryError("bytesBilledLimitExceeded", message)
    statistics, *rest = execute(cursor, project, job, config, dry_run, session)
    return statistics.replace(totalBytesBilled=str(cost)), *rest


def _repeat_bill(with_rows, payload, rows):
    """The answer to jobs.query has a copy of the figure."""
    if "totalBytesBilled" in payload and payload["jobComplete"]:
        job = runner.get(payload["jobReference"].projectId, payload["queryId"])
        payload["totalBytesBilled"] = job.statistics.query.totalBytesBilled
    return with_rows(payload, rows)
