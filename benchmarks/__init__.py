"""Whole-process benchmarks against dlt and against bare DuckDB: `python -m benchmarks --help`.

To add a workload, write its data in `data`, teach the scripts in `contenders` to read it, and list
it in `workloads`.
"""
