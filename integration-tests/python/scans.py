"""Inputs for the tests of how scans are sized and listed."""

import json
import os
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.orc as orc
import pyarrow.parquet as pq


def write_wide_files(files, rows, row_bytes):
    """Fills the folders `parquet` and `orc` with links to a file whose first column is nested and wide."""
    noise = random.Random(0)
    wide = [{"n": 0, "blob": noise.randbytes(int(row_bytes))} for _ in range(int(rows))]
    table = pa.table({"wide": wide, "id": range(int(rows))})
    for name, write in [("parquet", pq.write_table), ("orc", orc.write_table)]:
        Path(name).mkdir()
        write(table, f"{name}/0")
        for number in range(1, int(files)):
            os.link(f"{name}/0", f"{name}/{number}")


def write_long_log(files, columns):
    """Writes the Delta table `long`, whose file n is in partition n % 1000 and has the ids 2n and 2n + 1.

    Only the files of partition 7 exist. The log also has statistics of so many further columns.
    """
    others = [f"c{at}" for at in range(int(columns))]
    types = {"id": "long", "p": "string"} | dict.fromkeys(others, "long")
    fields = [{"name": name, "type": kind, "nullable": True, "metadata": {}} for name, kind in types.items()]
    metadata = {
        "id": "long",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": ["p"],
        "configuration": {},
    }
    Path("long/_delta_log").mkdir(parents=True)
    Path("long/p=7").mkdir()

    def add(number):
        partition = str(number % 1000)
        path = f"p={partition}/{number:08}.parquet"
        size = 1000
        if partition == "7":
            pq.write_table(pa.table({"id": [2 * number, 2 * number + 1]}), f"long/{path}")
            size = os.path.getsize(f"long/{path}")
        stats = {
            "numRecords": 2,
            "minValues": {"id": 2 * number} | dict.fromkeys(others, 0),
            "maxValues": {"id": 2 * number + 1} | dict.fromkeys(others, 10**12),
            "nullCount": {"id": 0} | dict.fromkeys(others, 2),
        }
        file = {"path": path, "partitionValues": {"p": partition}, "size": size, "stats": json.dumps(stats)}
        return {"add": file | {"modificationTime": 0, "dataChange": True}}

    def commit(version, actions):
        lines = "".join(json.dumps(action) + "\n" for action in actions)
        Path(f"long/_delta_log/{version:020}.json").write_text(lines)

    commit(0, [{"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}, {"metaData": metadata}])
    for version, first in enumerate(range(0, int(files), 5000), start=1):
        commit(version, map(add, range(first, min(first + 5000, int(files)))))
