"""Times a restate of an Iceberg table beside that of a Delta table, and the planning of one day of a large table."""

import argparse
import shutil
import sys
import tempfile
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from deltalake import DeltaTable
from pyiceberg.table import StaticTable

import data
from compare import LOAD, RESTATE, measure
from results import compare_with_baseline

FILES_PER_DAY = 100
DAYS = [100, 1000]
# A plan takes milliseconds, so its times vary more than a restate's.
PLANNING_ROUNDS = 51
FIRST_DAY = date(2020, 1, 1)
CREATE = "CREATE TABLE iceberg.`{}` (id bigint, ts timestamp, shop int) PARTITIONED BY (days(ts), shop)"
APPEND = f"""INSERT INTO iceberg.`{{table}}`
  SELECT id, timestamp(date_add(DATE '{FIRST_DAY}', int(id div {FILES_PER_DAY}))), id % {FILES_PER_DAY}
  FROM range({{first}} * {FILES_PER_DAY}, {{end}} * {FILES_PER_DAY})"""
DAYS_PER_COMMIT = {"in one commit": max(DAYS), "in a commit for each day": 1}


def files_of_iceberg(table: Path) -> list[Path]:
    version = (table / "metadata/version-hint.text").read_text()
    tasks = StaticTable.from_metadata(f"{table}/metadata/v{version}.metadata.json").scan().plan_files()
    return [Path(task.file.file_path.removeprefix("file:")) for task in tasks]


def time_restate(redeal: Path, folder: Path, kind: str, expected: tuple[int, int]) -> float:
    with tempfile.TemporaryDirectory(dir=data.CACHE) as work:
        table = Path(work) / "t"

        def run(statement: str, source: str) -> float:
            statement = statement.replace(" t ", f" {kind}.`{table}` ").format(folder / source)
            return measure([str(redeal), "sql", "--warehouse", work, "-e", statement])[0]

        run(LOAD, "target")
        seconds = run(RESTATE, "source")
        files = files_of_iceberg(table) if kind == "iceberg" else [Path(own) for own in DeltaTable(table).file_uris()]
        if data.fingerprint(files) != expected:
            sys.exit(f"error: the {kind} table has the wrong rows")
        return seconds


def table_of_days(redeal: Path, days: int, days_per_commit: int) -> Path:
    """Returns the folder of a table. It is written unless an earlier run has."""
    table = data.CACHE / f"iceberg-{days}-days-by-{days_per_commit}"
    if not (table / "generated").exists():
        shutil.rmtree(table, ignore_errors=True)
        measure([str(redeal), "sql", "-e", CREATE.format(table)])
        for first in range(0, days, days_per_commit):
            append = APPEND.format(table=table, first=first, end=min(days, first + days_per_commit))
            measure([str(redeal), "sql", "-e", append])
        if len(files_of_iceberg(table)) != days * FILES_PER_DAY:
            sys.exit(f"error: {table} has the wrong number of files")
        (table / "generated").touch()
    return table


def time_planning(redeal: Path, table: Path) -> float:
    day = FIRST_DAY + timedelta(days=50)
    query = f"EXPLAIN SELECT * FROM iceberg.`{table}` WHERE ts >= '{day}' AND ts < '{day + timedelta(days=1)}'"
    seconds, _, plan = measure([str(redeal), "sql", "-e", query])
    if f", {FILES_PER_DAY} of " not in plan:
        sys.exit(f"error: the plan reads other files than the day's:\n{plan}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run iceberg", description=__doc__)
    parser.add_argument("--redeal", type=Path, required=True, help="the binary to time")
    parser.add_argument("--scale", type=int, default=2, help="TPC-H's scale factor (default: 2)")
    parser.add_argument("--rounds", type=int, default=7, help="runs of each restate (default: 7)")
    arguments = parser.parse_args()
    redeal, folder = arguments.redeal.resolve(), data.folder_of("lineitem", arguments.scale)
    expected = data.fingerprint(sorted((folder / "whole").iterdir()))

    print("| Run | Median seconds | Of the baseline | Ratio |\n|---|---|---|---|")
    iceberg, delta = (partial(time_restate, redeal, folder, kind, expected) for kind in ["iceberg", "delta"])
    compare_with_baseline("The restate, beside Delta", iceberg, delta, arguments.rounds)
    for history, step in DAYS_PER_COMMIT.items():
        small, large = (partial(time_planning, redeal, table_of_days(redeal, days, step)) for days in DAYS)
        compare_with_baseline(
            f"Planning a day of 100,000 files, written {history}, beside 10,000", large, small, PLANNING_ROUNDS
        )


if __name__ == "__main__":
    main()
