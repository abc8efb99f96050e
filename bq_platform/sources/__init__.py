"""Where rows come from. A source says what changed and reads it; it knows no warehouse."""

from importlib import import_module

from bq_platform.config.project import Project
from bq_platform.config.table import DeclaredTable
from bq_platform.sources.base import Source
from bq_platform.sources.stream import Stream


def open_source(table: DeclaredTable, project: Project) -> Source | Stream:
    module, name = table.source.reader.split(":")
    make = getattr(import_module(f"{__name__}.{module}"), name)
    source: Source | Stream = make(table.source, table, project)
    return source
