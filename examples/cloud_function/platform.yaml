# With no `credentials`, the function reads and writes as its own service account.
targets:
  prod: {type: bigquery, project: "${BQ_PROJECT}", location: EU}

tables:
  ads.costs:
    source: {type: files, url: "gs://${COSTS_BUCKET}/costs/{date}/*.parquet", on_delete: remove}
    columns: {dt: DATETIME, network: STRING, currency: STRING, platform: STRING, cost: FLOAT64}
    key: [dt, network, currency, platform]
    keep: {max: cost}
