"""Our default way through Dagster: a tick of the table's sensor, and the runs that it asks for."""

from pathlib import Path
from typing import Any

import dagster as dg

_CURSOR = Path("cursor.txt")


def carry_out(definitions: dg.Definitions, request: dg.RunRequest, **options: Any) -> None:
    """In this process, which is the executor that our definitions name."""
    job = definitions.resolve_implicit_global_asset_job_def().get_subset(
        asset_selection=set(request.asset_selection),
        asset_check_selection=set(request.asset_check_keys),
    )
    job.execute_in_process(tags=request.tags, **options)


def main() -> None:
    from bq_platform.definitions import defs

    with dg.DagsterInstance.get() as instance:
        cursor = _CURSOR.read_text() if _CURSOR.exists() else None
        with dg.build_sensor_context(
            instance, cursor, definitions=defs, resources=defs.resources
        ) as context:
            tick = defs.sensors[0].evaluate_tick(context)
        _CURSOR.write_text(tick.cursor or "")
        for request in tick.run_requests:
            carry_out(defs, request, instance=instance)


if __name__ == "__main__":
    main()
