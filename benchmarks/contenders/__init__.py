"""The scripts that are timed, one a contender, and the table that they all load.

Each runs in a folder of its own as `python -m benchmarks.contenders.<name> TASK SOURCE`. This
module is imported on their time, so it imports nothing.
"""

DATABASE = "warehouse.duckdb"
DATASET = "ads"
NAME = "costs"
TABLE = f"{DATASET}.{NAME}"
KEY = ("dt", "network", "currency", "platform")

# Tasks
PARQUET = "parquet"  # every row of every file
KEYED_PARQUET = "keyed-parquet"  # the row with the highest cost for each key
PAYMENTS = "payments"  # every row of finance exports, with their dates and amounts typed
API = "api"  # the records of a JSON API, one row an id; SOURCE is its address

PAGE_SIZE = 100

# How finance exports are written
ENCODING = "cp1250"
TITLE_ROWS = 2
HEADER = {"id": "ID", "paid_on": "Data płatności", "payer": "Płatnik", "amount": "Kwota"}
DATE_FORMAT = "%d.%m.%Y"
