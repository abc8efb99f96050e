"""How tables describe themselves in Dagster's UI."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

from bq_platform.config.names import TableName
from bq_platform.loading.checks import Check
from bq_platform.loading.report import TableReport
from bq_platform.schema.columns import PROVENANCE, Schema
from bq_platform.warehouse.base import Stored

_MAX_LISTED = 20


def asset_key(name: TableName) -> dg.AssetKey:
    return dg.AssetKey([name.dataset, name.table])


def described(name: TableName, columns: Schema, copy_of: TableName | None = None) -> dict[str, Any]:
    """The table's name and schema; and its lineage, if its columns are those of another table."""
    metadata: dict[str, Any] = {
        "dagster/table_name": str(name),
        "dagster/column_schema": dg.TableSchema(
            [dg.TableColumn(c.name, c.type_name, c.description or None) for c in columns]
        ),
    }
    if copy_of:
        metadata["dagster/column_lineage"] = dg.TableColumnLineage(
            {c.name: [dg.TableColumnDep(asset_key(copy_of), c.name)] for c in columns}
        )
    return metadata


def after_load(stored: Stored, report: TableReport) -> dict[str, Any]:
    assert stored.head
    name = stored.name.shown(bool(stored.head.dedupe))
    return described(name, (*stored.head.columns, *PROVENANCE)) | {
        "dagster/row_count": sum(unit.rows for unit in stored.ledger.stored),
        "rows_added": report.rows_added,
        "rows_removed": report.rows_removed,
        "rows_rejected": report.rows_rejected,
        **costs(report),
        **({"billed_reads": report.reads} if report.reads else {}),
        **({"notes": "; ".join(report.notes)} if report.notes else {}),
    }


def costs(report: TableReport) -> dict[str, int]:
    return {"jobs": report.jobs, "bytes_billed": report.bytes_billed} if report.jobs else {}


def check_result(key: dg.AssetKey, check: Check) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        asset_key=key,
        check_name=check.name,
        passed=not check.faults,
        description=listed(check.faults) or None,
        metadata=check.figures,
    )


def listed(messages: Sequence[str]) -> str:
    """As a code block: descriptions are Markdown, and file names and values are not."""
    if not messages:
        return ""
    lines = "\n".join(messages[:_MAX_LISTED]).splitlines()
    more = len(messages) - _MAX_LISTED
    return "\n".join(f"    {line}" for line in lines + [f"… and {more:,} more"] * (more > 0))
