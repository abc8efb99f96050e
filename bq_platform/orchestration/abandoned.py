"""Fails the runs whose process is gone, as after a crash of the whole machine.

Dagster's default launcher cannot check on its runs. One that dies together with its code server
would stay in progress for ever: it would hold its tables' pools, and their sensors would wait.
"""

import time
from threading import Lock

import dagster as dg
import psutil  # type: ignore[import-untyped]

MESSAGE = "This run's process is gone, so it cannot finish. A later run loads what it left."
LAUNCH_SECONDS = 30  # for a code server that is being replaced to finish starting a run
_CLOCK_SECONDS = 3  # the system gives a process's age only roughly
_LAUNCHED = [dg.DagsterRunStatus[name] for name in ("NOT_STARTED", "STARTING", "STARTED")]
_NAMING_A_PROCESS = {dg.DagsterEventType.ENGINE_EVENT, dg.DagsterEventType.RUN_START}
_FIRST_EVENTS = 20
_ONE_SENSOR_AT_A_TIME = Lock()


def fail_abandoned_runs(context: dg.SensorEvaluationContext) -> None:
    instance, here = context.instance, context.code_location_origin
    if not _runs_beside_its_sensors(instance):
        return
    with _ONE_SENSOR_AT_A_TIME:
        for record in instance.get_run_records(dg.RunsFilter(statuses=_LAUNCHED)):
            run, origin = record.dagster_run, record.dagster_run.remote_job_origin
            if origin and here and origin.location_name != here.location_name:
                continue  # its process may be on another machine
            if _is_abandoned(instance, record):
                now = instance.get_run_by_id(run.run_id)
                if now and now.status == run.status:  # or else it ended while we looked
                    instance.report_run_failed(now, MESSAGE)


def _runs_beside_its_sensors(instance: dg.DagsterInstance) -> bool:
    """Other launchers start runs elsewhere, and Dagster's own monitoring checks on those."""
    launcher = instance.get_ref().run_launcher_data if instance.is_persistent else None
    return launcher is not None and launcher.class_name == dg.DefaultRunLauncher.__name__


def _is_abandoned(instance: dg.DagsterInstance, record: dg.RunRecord) -> bool:
    events = instance.get_records_for_run(
        record.dagster_run.run_id, of_type=_NAMING_A_PROCESS, limit=_FIRST_EVENTS
    )
    for entry in (stored.event_log_entry for stored in events.records):
        if pid := _pid(entry.get_dagster_event()):
            return not _is_alive(pid, entry.timestamp)
    # It has no process yet. It never will, if what was launching it died before this one began.
    changed = record.update_timestamp.timestamp()
    return bool(changed < min(psutil.Process().create_time(), time.time() - LAUNCH_SECONDS))


def _pid(event: dg.DagsterEvent) -> int | None:
    if not event.is_engine_event:
        return event.pid
    pid = event.engine_event_data.metadata.get("pid")
    return int(str(pid.value)) if pid else None


def _is_alive(pid: int, seen_at: float) -> bool:
    try:
        process = psutil.Process(pid)
        is_another = process.create_time() > seen_at + _CLOCK_SECONDS  # ids are used again
        return not is_another and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True
