"""`platform.yaml` as validated, frozen models."""
