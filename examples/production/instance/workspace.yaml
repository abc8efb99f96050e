# Serves the project whose folder is in BQP_DIR.
load_from:
  - python_module: bq_platform.definitions
