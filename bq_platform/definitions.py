"""Dagster's entry point: serves the project in `BQP_DIR`, or else in the working directory."""

import os

import dagster as dg

from bq_platform.orchestration.build import build_definitions

# A process for each step would add seconds to every run, and a load is one step.
defs = dg.Definitions.merge(
    build_definitions(os.environ.get("BQP_DIR", ".")),
    dg.Definitions(executor=dg.in_process_executor),
)
