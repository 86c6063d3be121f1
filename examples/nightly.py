"""Restates one day of `bookings` from `arrivals`, and checks the result. It is safe to run again after any failure.

Usage: nightly.py grpc://HOST:PORT DAY        (pip install adbc-driver-flightsql pyarrow)
"""

import os
import sys
from datetime import date

from adbc_driver_flightsql import ConnectionOptions, dbapi

RESTATE = """INSERT OVERWRITE TABLE bookings PARTITION (local_date, brand)
  SELECT * FROM bookings WHERE local_date = ? UNION DISTINCT SELECT * FROM arrivals WHERE local_date = ?"""


def main(url: str, day: date) -> None:
    header = ConnectionOptions.RPC_CALL_HEADER_PREFIX.value
    # With one key, a statement commits at most once. A second try gets the version of the first.
    options = {f"{header}redeal-job-key": f"nightly-{day}"}
    login = {"username": "nightly", "password": os.environ.get("REDEAL_TOKEN", "none")}
    with dbapi.connect(url, login, options, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.execute(RESTATE, (day, day))
        job = cursor.fetch_arrow_table().to_pylist()[0]
        cursor.execute(f"VERIFY FILES bookings VERSION AS OF {job['version']}")
        if faults := [row for row in cursor.fetchall() if row[1] not in ("ok", "stray")]:
            sys.exit(f"version {job['version']} is not whole: {faults}")
        print(f"{job['state']}: version {job['version']}")


if __name__ == "__main__":
    main(sys.argv[1], date.fromisoformat(sys.argv[2]))
