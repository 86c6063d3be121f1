"""Times `OPTIMIZE` of a table of 2,000 small files beside delta-rs."""

import argparse
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import duckdb
from deltalake import DeltaTable

import data
from compare import Result, measure, time_peer
from results import compare_in_turn

FILES = 2000
CONVERT = "CONVERT TO DELTA parquet.`{}` PARTITIONED BY (ship_year INT, l_returnflag STRING)"


def write_small_files(whole: Path, table: Path) -> None:
    """Cuts each partition into files of the same number of rows, as many small appends would leave it."""
    connection = duckdb.connect()
    connection.execute("SET enable_progress_bar = false")
    connection.execute(f"CREATE TABLE whole AS FROM '{whole}/*.parquet' ORDER BY ship_year, l_returnflag, l_orderkey")
    partitions = connection.execute("SELECT ship_year, l_returnflag, min(rowid), count(*) FROM whole GROUP BY ALL")
    partition_rows = sorted(partitions.fetchall())
    total = sum(rows for *_, rows in partition_rows)
    for year, flag, first, rows in partition_rows:
        folder = table / f"ship_year={year}" / f"l_returnflag={flag}"
        folder.mkdir(parents=True)
        count = max(1, FILES * (first + rows) // total - FILES * first // total)
        for number in range(count):
            start, end = first + rows * number // count, first + rows * (number + 1) // count
            query = f"SELECT * EXCLUDE (ship_year, l_returnflag) FROM whole WHERE rowid >= {start} AND rowid < {end}"
            connection.execute(f"COPY ({query}) TO '{folder}/{number:04}.parquet' (COMPRESSION snappy)")


class Bench:
    def __init__(self, redeal: Path, folder: Path, work: Path) -> None:
        self.sql = [str(redeal), "sql", "--warehouse", str(work), "-e"]
        self.original = folder / "small-files"
        self.table = work / "t"
        self.expected = data.fingerprint(sorted((folder / "whole").iterdir()))
        if not (self.original / "_delta_log").exists():
            shutil.rmtree(self.original, ignore_errors=True)
            write_small_files(folder / "whole", self.original)
            measure([*self.sql, CONVERT.format(self.original)])

    def compact(self, engine: str) -> Result:
        shutil.copytree(self.original, self.table, copy_function=lambda file, copy: Path(copy).hardlink_to(file))
        if engine == "redeal":
            seconds, peak, _ = measure([*self.sql, f"OPTIMIZE delta.`{self.table}`"])
        else:
            seconds, peak = time_peer(engine, "compact", self.original, self.table)
        files = [Path(path) for path in DeltaTable(self.table).file_uris()]
        if data.fingerprint(files) != self.expected or len(files) != len({file.parent for file in files}):
            sys.exit(f"error: {engine} gave the wrong rows, or more than one file a partition")
        result = Result(seconds, peak, sum(file.stat().st_size for file in files))
        shutil.rmtree(self.table)
        return result


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run compact", description=__doc__)
    parser.add_argument("--redeal", type=Path, required=True, help="the binary to time")
    parser.add_argument("--scale", type=int, default=2, help="TPC-H's scale factor (default: 2)")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each engine (default: 3)")
    arguments = parser.parse_args()
    folder = data.folder_of("lineitem", arguments.scale)
    with tempfile.TemporaryDirectory(dir=data.CACHE) as work:
        bench = Bench(arguments.redeal.resolve(), folder, Path(work))
        compare_in_turn({name: partial(bench.compact, name) for name in ["redeal", "delta-rs"]}, arguments.rounds)


if __name__ == "__main__":
    main()
