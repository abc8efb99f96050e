"""Has stored data read back as it does on BigQuery."""

from local_bigquery.catalog import names, tables
from local_bigquery.engine import database
from local_bigquery.jobs import query
from local_bigquery.sql import rules
from local_bigquery.sql.rules.tables import wildcard_table
from patching import around
from sqlglot import exp

WRITES = (exp.Insert, exp.Update, exp.Merge, exp.Create, exp.Alter)


def apply():
    around(query, "_run", _after_statement)
    around(tables, "write", _after_load)
    around(tables, "_alter", _after_patch)
    around(tables, "get", _count_rows)
    rules.NODE_RULES[rules.NODE_RULES.index(wildcard_table)] = _whole_wildcard


def _empty_null_arrays(cursor, key):
    """BigQuery stores a NULL array as an empty one. Only top-level columns are corrected."""
    table = tables.name(*key)
    relation = cursor.sql(f"FROM {table}")
    for name, kind in zip(relation.columns, relation.types, strict=True):
        column = database.quote(name)
        missing = f"WHERE {column} IS NULL"
        if kind.id == "list" and cursor.sql(f"SELECT 1 FROM {table} {missing} LIMIT 1").fetchall():
            cursor.execute(f"UPDATE {table} SET {column} = [] {missing}")


def _after_statement(run, cursor, tree, context, destination, config, dry_run, isolated):
    statistics = run(cursor, tree, context, destination, config, dry_run, isolated)
    is_write = isinstance(tree, WRITES) and tree.args.get("kind") in (None, "TABLE")
    is_idle = dry_run or statistics.ddlOperationPerformed == "SKIP" or tree.find(exp.AlterRename)
    if (
        is_write
        and not is_idle
        and (table := names.target(tree)).db.lower() not in ("", "_session")
    ):
        _empty_null_arrays(cursor, names.reference(table, context.project_id, context.dataset_id))
    return statistics


def _after_load(write, cursor, sql, parameters, key, *rest, **options):
    created = write(cursor, sql, parameters, key, *rest, **options)
    if key[1] != tables.RESULTS:
        with database.writing(*key):
            _empty_null_arrays(cursor, key)
    return created


def _after_patch(alter, project, dataset, name, fields):
    alter(project, dataset, name, fields)
    with database.cursor() as cursor:
        _empty_null_arrays(cursor, (project, dataset, name))


def _count_rows(get, project, dataset, name, *rest):
    """The emulator's figure goes on counting deleted rows."""
    table = get(project, dataset, name, *rest)
    if int(table.numRows or 0):
        [(count,)] = database.fetch(f"SELECT count(*) FROM {tables.name(project, dataset, name)}")
        return table.replace(numRows=str(count))
    return table


def _whole_wildcard(node, context):
    """The emulator's union drops duplicate rows, and matches columns by position."""
    expanded = wildcard_table(node, context)
    if expanded is not node:
        for union in expanded.find_all(exp.Union):
            union.set("distinct", False)
            union.set("by_name", True)
    return expanded
