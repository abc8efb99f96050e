"""Any JSON API, described in `platform.yaml`."""
