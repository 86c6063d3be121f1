"""The benchmark's inputs, made from TPC-H lineitem, and the check of a result against them."""

import os
import shutil
import subprocess
from pathlib import Path

import duckdb

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "redeal" / "bench"
FILES_PER_SCALE = 4
PARTITION_COLUMNS = ["ship_year", "l_returnflag"]
SUBSETS = {"whole": "true", "target": "l_orderkey % 10 < 8", "source": "l_orderkey % 10 >= 6"}


def generate(folder: Path, scale: int) -> None:
    """Writes a folder of Snappy Parquet files for each subset, unless an earlier run has."""
    done = folder / "generated"
    if done.exists():
        return
    raw = folder / "raw"
    for name in ["raw", *SUBSETS]:
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir(parents=True)
    options = [f"--scale-factor={scale}", f"--parts={scale * FILES_PER_SCALE}", f"--output-dir={raw}"]
    subprocess.run(["tpchgen-cli", "parquet", "--tables=lineitem", *options], check=True)
    for number, part in enumerate(sorted(raw.rglob("*.parquet"))):
        for name, condition in SUBSETS.items():
            duckdb.execute(
                f"""COPY (SELECT * EXCLUDE (l_returnflag), year(l_shipdate)::INT AS ship_year, l_returnflag
                          FROM '{part}' WHERE {condition})
                    TO '{folder / name / f"{number:04}.parquet"}' (COMPRESSION snappy)"""
            )
    shutil.rmtree(raw)
    done.touch()


def fingerprint(files: list[Path]) -> tuple[int, int]:
    """The number of rows and the sum of their hashes, which one lost, doubled or changed row alters."""
    rows = duckdb.read_parquet([str(file) for file in files], hive_partitioning=True)
    columns = ", ".join(f"{name}::VARCHAR" if name in PARTITION_COLUMNS else name for name in sorted(rows.columns))
    count, total = rows.aggregate(f"count(*), sum(hash({columns}))").fetchall()[0]
    return count, total
