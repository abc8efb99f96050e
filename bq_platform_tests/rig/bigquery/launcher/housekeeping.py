"""Routes of our own, beside BigQuery's."""

import shutil

from fastapi import APIRouter
from local_bigquery.engine import database
from local_bigquery.jobs import runner
from local_bigquery.settings import settings

router = APIRouter(prefix="/rig")


@router.post("/reset")
def drop_projects():
    """Every look-up scans all projects, so those of finished tests would slow the rest."""
    for project, job in list(runner._running):
        runner.cancel(project, job)
    for project in set(database.projects()) - {settings.default_project_id}:
        database.execute(f"DETACH {database.quote(project)}")
        database._attached.discard(project)
        shutil.rmtree(settings.data_dir / project, ignore_errors=True)
        for file in settings.data_dir.glob(f"{project}.ducklake*"):
            file.unlink()
    for table in (*database.RESOURCES, "jobs"):
        database.execute(f"DELETE FROM emulator.{table}")
    database.execute("DROP SCHEMA emulator._results CASCADE; CREATE SCHEMA emulator._results")
    return {}
