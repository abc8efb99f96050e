"""A Firestore entry declares two tables: the changelog with its latest view, and a view of that."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from pydantic import model_validator

from bq_platform.config import document_view
from bq_platform.config.base import fault
from bq_platform.config.firestore import FirestoreConfig
from bq_platform.config.names import LATEST_SUFFIX
from bq_platform.config.table import DeclaredTable, TableConfig

# As Firebase's BigQuery extension has them.
COLUMNS = {
    "timestamp": "TIMESTAMP",
    "event_id": "STRING",
    "document_name": "STRING",
    "operation": "STRING",
    "data": "STRING",
    "old_data": "STRING",
    "document_id": "STRING",
    "path_params": "STRING",
}
_OF_THE_VIEW = ("description", "checks", "start", "timezone", "project", "credentials")
_OF_DOCUMENTS = ("columns", "mask_key")
_EVERY_WITH_UPDATED_FIELD = "15m"


class DocumentFields(TableConfig):
    """The entry's `columns`, which describe the documents and not the changelog."""

    source: FirestoreConfig

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        for name, column in self.columns.items():
            path = column.from_ or name
            if column.mask != "drop" and any(map(self.source.secret_names.search, path.split("."))):
                message = f"`redact` drops '{path}', so it would be empty. Change `redact`."
                raise fault(message, "columns", name)
            if problem := document_view.problem(path, column):
                raise fault(problem, "columns", name)
        return self


class ChangelogTable(DeclaredTable):
    fields: DocumentFields | None = None


def is_firestore(entry: Any) -> bool:
    source = entry.get("source") if isinstance(entry, dict) else None
    return isinstance(source, dict) and source.get("type") == "firestore"


def changelog_table(data: Mapping[str, Any], validate: Callable[..., Any]) -> DeclaredTable:
    fields = _fields(data, validate)
    own = {key: value for key, value in data.items() if key not in (*_OF_DOCUMENTS, "checks")}
    own |= {"columns": COLUMNS, "on_bad_row": "hold", "write": "append"}
    if own.get("test_table"):
        own["test_table"] = f"{own['test_table']}{LATEST_SUFFIX}"
    if fields.source.updated_field:
        own.setdefault("every", _EVERY_WITH_UPDATED_FIELD)
    return ChangelogTable.model_construct(**dict(validate(DeclaredTable, own)), fields=fields)


def view_table(name: str, data: Mapping[str, Any], validate: Callable[..., Any]) -> DeclaredTable:
    fields = _fields(data, validate)
    names = tuple(name for name in COLUMNS if name != "old_data")
    query = document_view.select(
        name + LATEST_SUFFIX, names, fields.columns, fields.source.has_wildcards
    )
    own = {key: data[key] for key in (*_OF_THE_VIEW, "test_dataset", "test_table") if key in data}
    view = {"source": {"type": "sql", "query": query}, "materialize": "view"}
    table: DeclaredTable = validate(DeclaredTable, own | view)
    return table


def _fields(data: Mapping[str, Any], validate: Callable[..., Any]) -> DocumentFields:
    own = {key: data[key] for key in ("source", *_OF_DOCUMENTS) if key in data}
    fields: DocumentFields = validate(DocumentFields, own)
    return fields
