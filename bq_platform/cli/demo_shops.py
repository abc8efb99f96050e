"""The demo's Firestore collection, as sample documents that need no server."""

import json

TABLE = """
  firestore_export.shops:
    description: Sample Firestore documents, less their tokens.
    source: {type: firestore, project: demo, collection: shops, sample_file: data/shops.json}
    columns:
      plan: STRING
      installed_at: {type: TIMESTAMP, from: installedAt}
      country: {type: STRING, from: address.country}
    every: 1m
"""
QUERIES = {
    "firestore_export.shops, typed from a changelog that has no access token in it:": """
        SELECT document_id, plan, installed_at, country FROM firestore_export.shops ORDER BY 1"""
}
_SHOPS = (
    ("acorn", "pro", "2024-11-05T09:30:00.125Z", "PL"),
    ("birch", "free", "2024-12-28T17:02:41.900Z", "DE"),
    ("cedar", "pro", "2025-01-14T06:45:10.031Z", "US"),
)


def files() -> dict[str, str]:
    documents = [
        {
            "name": f"shops/{id_}",
            "updateTime": installed_at,
            "fields": {
                "plan": {"stringValue": plan},
                "installedAt": {"timestampValue": installed_at},
                "address": {"mapValue": {"fields": {"country": {"stringValue": country}}}},
                "accessToken": {"stringValue": f"invented-{id_}"},
            },
        }
        for id_, plan, installed_at, country in _SHOPS
    ]
    return {"data/shops.json": json.dumps({"documents": documents}, indent=2)}
