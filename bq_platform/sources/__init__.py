"""Where rows come from. A source says what changed and reads it; it knows no warehouse."""

from bq_platform.config.project import Project
from bq_platform.config.rates import RatesConfig
from bq_platform.config.sources import FilesConfig
from bq_platform.config.table import DeclaredTable
from bq_platform.sources.base import Source


def open_source(table: DeclaredTable, project: Project) -> Source:
    if isinstance(table.source, RatesConfig):
        from bq_platform.sources.rates.source import RatesSource

        return RatesSource(table.source, table, project.root)
    assert isinstance(table.source, FilesConfig)
    from bq_platform.sources.files.source import FilesSource

    return FilesSource(table.source, table, project)
