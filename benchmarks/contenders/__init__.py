"""The scripts that are timed, one a contender, and the table that they all load.

Each runs in a folder of its own as `python -m benchmarks.contenders.<name> TASK SOURCE`. This
module is imported on their time, so it imports nothing.
"""

DATABASE = "warehouse.duckdb"
DATASET = "ads"
NAME = "costs"
TABLE = f"{DATASET}.{NAME}"
KEY = ("dt", "network", "currency", "platform")

PAGE_SIZE = 100
DOWNLOADS_AT_ONCE = 32  # what we do unasked, so the peers do too

# How finance exports are written
ENCODING = "cp1250"
TITLE_ROWS = 2
HEADER = {"id": "ID", "paid_on": "Data płatności", "payer": "Płatnik", "amount": "Kwota"}
DATE_FORMAT = "%d.%m.%Y"
