"""Times an upsert beside other engines, measures a one-row DELETE, and times the opening of a long log."""

import argparse
import shutil
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from deltalake import DeltaTable

import data
from compare import LOAD, Result, measure, time_peer
from results import compare_in_turn

PEERS = ["DuckDB", "Polars", "delta-rs"]
KINDS = ["cow", "mor"]
KEYED = """CREATE TABLE t PARTITIONED BY (ship_year, l_returnflag)
  TBLPROPERTIES ('primaryKey'='l_orderkey,l_linenumber', 'preCombineField'='l_receiptdate', 'type'='{}')
  AS SELECT * FROM parquet.`{}`"""
ONE_ROW = "DELETE FROM t WHERE l_orderkey = 1 AND l_linenumber = 1"


def size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


class Bench:
    def __init__(self, redeal: Path, folder: Path, work: Path) -> None:
        self.redeal, self.folder, self.work = redeal, folder, work
        self.output = work / "output"
        self.expected = data.fingerprint(sorted((folder / "upserted").iterdir()))
        self.sql(work / "delta-rs", LOAD.format(folder / "target"))
        for kind in KINDS:
            self.sql(work / kind, KEYED.format(kind, folder / "target"))

    def sql(self, warehouse: Path, script: str) -> tuple[float, int, str]:
        file = self.work / "script.sql"
        file.write_text(script)
        return measure([str(self.redeal), "sql", "--warehouse", str(warehouse), "--memory", "1GB", "-f", str(file)])

    def prepare(self, engine: str) -> int:
        """Returns the bytes of the table that the engine starts with."""
        shutil.rmtree(self.output, ignore_errors=True)
        if (self.work / engine).exists():
            shutil.copytree(self.work / engine, self.output)
        return size_of(self.output)

    def upsert(self, engine: str) -> Result:
        before, table = self.prepare(engine), self.output / "t"
        if engine in KINDS:
            seconds, peak, _ = self.sql(self.output, f"INSERT INTO t SELECT * FROM parquet.`{self.folder}/changes`")
        else:
            self.output.mkdir(exist_ok=True)
            seconds, peak = time_peer(engine, "upsert", self.folder, table)
        written = size_of(self.output) - before
        if engine == "mor":
            self.sql(self.output, "REORG TABLE t APPLY (PURGE)")
        files = [Path(path) for path in DeltaTable(table).file_uris()] if before else list(table.rglob("*.parquet"))
        if data.fingerprint(files) != self.expected:
            sys.exit(f"error: {engine} gave the wrong rows")
        return Result(seconds, peak, written)

    def bytes_to_delete_one_row(self) -> int:
        before = self.prepare("mor")
        self.sql(self.output, ONE_ROW)
        return size_of(self.output) - before

    def table_of(self, commits: int) -> Path:
        """One of 100 files, whatever the number of its commits."""
        create = "CREATE TABLE t PARTITIONED BY (p) AS SELECT id, id AS p FROM range(100);"
        overwrites = (f"INSERT OVERWRITE t PARTITION (p = {n % 100}) VALUES ({n});" for n in range(1, commits))
        self.sql(self.work / str(commits), create + "".join(overwrites))
        return self.work / str(commits)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run changes", description=__doc__)
    parser.add_argument("--redeal", type=Path, required=True, help="the binary to time")
    parser.add_argument("--scale", type=int, default=2, help="TPC-H's scale factor (default: 2)")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each engine (default: 3)")
    parser.add_argument("--commits", type=int, default=10_000, help="of the long log (default: 10,000)")
    arguments = parser.parse_args()
    folder = data.with_changes(data.folder_of("lineitem", arguments.scale))
    with tempfile.TemporaryDirectory(dir=data.CACHE) as work:
        bench = Bench(arguments.redeal.resolve(), folder, Path(work))
        names = {kind: f"redeal, `{kind}`" for kind in KINDS}
        engines = {names.get(engine, engine): partial(bench.upsert, engine) for engine in KINDS + PEERS}
        compare_in_turn(engines, arguments.rounds)
        print(f"\nDeleting one row of the `mor` table wrote {bench.bytes_to_delete_one_row():,} bytes.", flush=True)

        tables = [bench.table_of(100), bench.table_of(arguments.commits)]
        opens = [[bench.sql(table, "ANALYZE TABLE t COMPUTE STATISTICS")[0] for table in tables] for _ in range(15)]
        short, long = (statistics.median(column) * 1000 for column in zip(*opens, strict=True))
        print(f"Opening took {long:.0f} ms at {arguments.commits:,} commits and {short:.0f} ms at 100.")


if __name__ == "__main__":
    main()
