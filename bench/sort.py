"""Times a sort of records like TeraSort's beside DuckDB, each engine with 1 GB of memory."""

import argparse
import itertools
import sys
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path

import duckdb
from deltalake import DeltaTable

import data
from compare import Result, measure, time_peer
from results import compare_in_turn

ROWS_PER_FILE = 1_000_000
FILES_PER_GB = 10
# A record has a random key of 10 bytes. Its other 90 hold its number, and filler in which each digit stands four times.
QUADS = [digit * 4 for digit in "0123456789ABCDEF"]
FILLER = ", ".join(f"{QUADS}[1 + (bits >> {4 * part} & 15)::INT]" for part in range(14))
RECORDS = f"""SELECT unhex(left(md5(i::VARCHAR), 20)) AS key, concat(lpad(hex(i), 34, '0'), {FILLER}) AS rest
    FROM (SELECT i, hash(i) AS bits FROM range({{}}, {{}}) AS numbers(i))"""


def generate(gigabytes: int) -> Path:
    folder = data.CACHE / f"sort-{gigabytes}"
    done = folder / "_generated"
    if done.exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(gigabytes * FILES_PER_GB):
        records = RECORDS.format(number * ROWS_PER_FILE, (number + 1) * ROWS_PER_FILE)
        duckdb.execute(f"COPY ({records}) TO '{folder}/{number:04}.parquet' (COMPRESSION snappy)")
    done.touch()
    return folder


def key_range(file: Path) -> tuple[bytes, bytes] | None:
    """Returns the first and the last key of a file, or `None` if its keys are out of order."""
    keys = import_module("pyarrow.parquet").read_table(file, columns=["key"])["key"]
    compute = import_module("pyarrow.compute")
    is_sorted = compute.all(compute.less_equal(keys[:-1], keys[1:]), min_count=0).as_py()
    return (keys[0].as_py(), keys[-1].as_py()) if is_sorted else None


def are_sorted_apart(files: list[Path]) -> bool:
    ranges = sorted(filter(None, map(key_range, files)))
    return len(ranges) == len(files) and all(one[1] <= other[0] for one, other in itertools.pairwise(ranges))


def sort(engine: str, redeal: Path, folder: Path, expected: tuple[int, int]) -> Result:
    with tempfile.TemporaryDirectory(dir=data.CACHE) as work:
        output = Path(work) / "t"
        if engine == "redeal":
            statement = f"CREATE TABLE t AS SELECT * FROM parquet.`{folder}` ORDER BY key"
            flags = ["--warehouse", work, "--scratch", work, "--memory", "1GB"]
            seconds, peak, _ = measure([str(redeal), "sql", *flags, "-e", statement])
            files = [Path(path) for path in DeltaTable(output).file_uris()]
        else:
            seconds, peak = time_peer(engine, "sort", folder, output)
            files = list(output.iterdir())
        if data.fingerprint(files) != expected or not are_sorted_apart(files):
            sys.exit(f"error: {engine} gave the wrong rows, or the wrong order")
        return Result(seconds, peak, sum(file.stat().st_size for file in files))


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run sort", description=__doc__)
    parser.add_argument("--redeal", type=Path, required=True, help="the binary to time")
    parser.add_argument("--gigabytes", type=int, default=5, help="the size of the records (default: 5)")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each engine (default: 3)")
    arguments = parser.parse_args()
    duckdb.execute("SET enable_progress_bar = false")
    folder = generate(arguments.gigabytes)
    expected = data.fingerprint(sorted(folder.glob("*.parquet")))
    engines = {name: partial(sort, name, arguments.redeal, folder, expected) for name in ["redeal", "DuckDB"]}
    compare_in_turn(engines, arguments.rounds)


if __name__ == "__main__":
    main()
