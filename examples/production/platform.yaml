# With no `credentials`, each machine reads and writes as its own service account.
targets:
  prod: {type: bigquery, project: "${BQ_PROJECT}", location: EU}

tables:
  ads.costs:
    source: {type: files, url: "gs://${DATA_BUCKET}/costs/{date}/*.parquet", on_delete: remove}
    columns: {dt: DATETIME, network: STRING, currency: STRING, platform: STRING, cost: FLOAT64}
    key: [dt, network, currency, platform]
    keep: {max: cost}
    start: 2025-01-01

  app.events:
    source: {type: files, url: "gs://${DATA_BUCKET}/events/{date}/*.jsonl"}
    columns: {id: INT64, name: STRING}
    start: 2025-02-01

  shop.orders:
    source: {type: files, url: "gs://${DATA_BUCKET}/orders/{date}/*.csv"}
    columns: {id: INT64, country: STRING, cents: INT64}
    start: 2025-03-01

  shop.refunds:
    source: {type: files, url: "gs://${DATA_BUCKET}/refunds/{date}/*.csv"}
    columns: {order_id: INT64, cents: INT64}
    on_bad_row: quarantine
    start: 2025-04-01

  shop.revenue:
    source: {type: sql, file: sql/revenue.sql}
