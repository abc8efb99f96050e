"""Whole-process benchmarks against dlt and against bare DuckDB: `python -m benchmarks --help`.

To add a workload, list it in `workloads`. New rows go in `shapes`, and a new job to be done with
them in `contenders.tasks`.
"""
