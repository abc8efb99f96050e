"""Dagster's view of a project. No other package imports Dagster."""
