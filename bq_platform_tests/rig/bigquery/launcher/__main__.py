"""Serves the emulator. Runs in the emulator's own environment, as `python launcher PORT FOLDER`."""

import sys
from pathlib import Path

import offline
import uvicorn

port, folder = int(sys.argv[1]), Path(sys.argv[2])
offline.use_installed_extensions(folder / "extensions")

# These may only be imported once DuckDB is offline.
import corrections  # noqa: E402
import housekeeping  # noqa: E402
from local_bigquery.app import app  # noqa: E402
from local_bigquery.engine import database  # noqa: E402
from local_bigquery.settings import settings  # noqa: E402

settings.data_dir = folder / "data"
corrections.apply()
app.include_router(housekeeping.router)
database.connection()  # so that an open port means ready
uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")
