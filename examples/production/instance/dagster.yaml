# Read by the web server, the daemon and every worker. docs/production.md explains it.
storage:
  postgres:
    postgres_db:
      scheme: postgresql+psycopg2  # dagster-postgres installs this driver, and not the default one
      hostname: {env: POSTGRES_HOST}
      port: {env: POSTGRES_PORT}
      db_name: {env: POSTGRES_DB}
      username: {env: POSTGRES_USER}
      password: {env: POSTGRES_PASSWORD}

compute_logs:
  module: dagster_gcp.gcs.compute_log_manager
  class: GCSComputeLogManager
  config:
    bucket: {env: LOGS_BUCKET}
    local_dir: {env: LOGS_DIR}  # where a machine keeps a log until it is uploaded
    upload_interval: 10  # so that a killed run leaves a log too

run_launcher:
  module: bq_platform.orchestration.launcher
  class: HeartbeatRunLauncher
  config:
    broker: {env: REDIS_URL}
    backend: {env: REDIS_URL}
    config_source:
      # A worker takes no more runs than it has slots. One that it dies before starting
      # goes to another worker after the visibility timeout.
      task_acks_late: true
      task_reject_on_worker_lost: true
      worker_prefetch_multiplier: 1
      broker_transport_options: {visibility_timeout: 60, max_retries: 3}
      worker_max_tasks_per_child: 1  # each run reads the project anew, and returns its memory
      worker_redirect_stdouts: false  # or the run logs would be empty
      worker_cancel_long_running_tasks_on_connection_loss: false
      redis_socket_timeout: 10  # a heartbeat must not hang on a dead connection

concurrency:
  runs: {max_concurrent_runs: 8}  # set it to the sum of the workers' --concurrency
  pools: {default_limit: 1, granularity: run}  # each table is a pool

run_queue: {dequeue_interval_seconds: 1}

run_monitoring:
  enabled: true
  poll_interval_seconds: 5
  start_timeout_seconds: 1800  # it includes the wait for a free worker

run_retries:
  enabled: true
  max_retries: 3
  retry_on_asset_or_op_failure: false  # sensors retry those, with growing pauses

retention:
  sensor: {purge_after_days: {skipped: 1}}

telemetry: {enabled: false}
