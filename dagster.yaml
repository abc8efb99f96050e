# For Dagster's own commands, run in this folder. `bqp dev` writes the same settings for a project.
telemetry: {enabled: false}
nux: {enabled: false}
concurrency:
  runs: {max_concurrent_runs: 4}
  pools: {default_limit: 1, granularity: run}
run_coordinator:
  module: dagster.core.run_coordinator
  class: QueuedRunCoordinator
  config: {dequeue_interval_seconds: 1}
run_monitoring: {enabled: true, poll_interval_seconds: 30}
retention:
  sensor: {purge_after_days: {skipped: 1}}

# Without these, `dagster dev` deletes the run history when it stops.
storage:
  sqlite: {base_dir: .dagster}
compute_logs:
  module: dagster.core.storage.local_compute_log_manager
  class: LocalComputeLogManager
  config: {base_dir: .dagster/storage}
local_artifact_storage:
  module: dagster.core.storage.root
  class: LocalArtifactStorage
  config: {base_dir: .dagster}
