"""Deploy with `--entry-point=on_request` for HTTP, or `--entry-point=on_event` for a trigger."""

import os
from pathlib import Path

import functions_framework

from bq_platform import serverless

os.environ.setdefault("BQP_DIR", str(Path(__file__).parent))


@functions_framework.http
def on_request(request):
    return serverless.sync_http(request)


@functions_framework.cloud_event
def on_event(event):
    serverless.sync_event(event)
