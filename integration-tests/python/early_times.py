"""Writes times around 1970, which Arrow's ORC writer stores with negative nanoseconds."""

import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq

ROWS = 3000


def write():
    """Writes the same rows to `early.parquet` and to several ORC files, and returns the names of those."""
    dice = random.Random(1)

    def time():
        seconds = dice.choice([-1, 0, -2, dice.randrange(-(10**9), 10**9), dice.randrange(-9 * 10**9, 9 * 10**9)])
        # ORC has a spelling for each number of trailing zeros.
        unit = 10 ** dice.randrange(10)
        return dice.choice([None, *[seconds * 10**9 + dice.randrange(10**9) // unit * unit] * 9])

    instant = pa.timestamp("ns", "UTC")
    nested = pa.struct([("amount", pa.decimal128(38, 9)), ("times", pa.list_(instant))])
    structs = [{"amount": Decimal(2**61 - row), "times": [time() for _ in range(row % 7)]} for row in range(ROWS)]
    table = pa.table(
        {
            "id": range(ROWS),
            "t": pa.array([time() for _ in range(ROWS)], pa.timestamp("ns")),
            "instant": pa.array([time() for _ in range(ROWS)], instant),
            "s": pa.array(structs, nested),
        }
    )
    # Under UTC, ORC's wall-clock times are read as the same instants.
    pq.write_table(table.set_column(1, "t", table["t"].cast(instant)), "early.parquet")
    names = []
    for version in "0.11", "0.12":
        for codec in "uncompressed", "zlib":
            names.append(f"early-{version}-{codec}.orc")
            pyarrow.orc.write_table(table, names[-1], file_version=version, compression=codec, stripe_size=1024)
            assert pyarrow.orc.read_table(names[-1])["t"].equals(table["t"])
    return names
