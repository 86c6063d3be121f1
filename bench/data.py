"""The benchmark's inputs, and the check of a result against them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "redeal" / "bench"
FILES_PER_SCALE = 4
PARTITION_COLUMNS = ["ship_year", "l_returnflag"]
SUBSETS = {"whole": "true", "target": "l_orderkey % 10 < 8", "source": "l_orderkey % 10 >= 6"}
WIDE_ROWS_PER_FILE = 75_000


def install_requirements() -> None:
    """Installs the peers and generators that only some benchmarks need."""
    requirements = Path(__file__).with_name("requirements.txt")
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--requirement", requirements], check=True)


def lineitem_parts(raw: Path, scale: int) -> list[str]:
    options = [f"--scale-factor={scale}", f"--parts={scale * FILES_PER_SCALE}", f"--output-dir={raw}"]
    subprocess.run(["tpchgen-cli", "parquet", "--tables=lineitem", *options], check=True)
    columns = "* EXCLUDE (l_returnflag), year(l_shipdate)::INT AS ship_year, l_returnflag"
    return [f"SELECT {columns} FROM '{part}'" for part in sorted(raw.rglob("*.parquet"))]


def wide_parts(_: Path, scale: int) -> list[str]:
    """Events of 47 columns: long text, a struct, two lists, and 40 attributes of which 70% are NULL.

    The key and the partition columns have lineitem's names, so that the same statements run on them.
    """
    kinds = ["(hash(i, {n}) % 100000)::INT", "(hash(i, {n}) % 999983) / 7", "'value-' || hash(i, {n}) % 5000"]
    kinds.append("DATE '2020-01-01' + (hash(i, {n}) % 2000)::INT")
    sparse = [f"CASE WHEN hash({n}, i) % 10 < 3 THEN {kinds[n % 4].format(n=n)} END AS a{n}" for n in range(40)]
    columns = f"""i AS l_orderkey,
        array_to_string([hex(hash(hash(i, w) % 20000) >> 28) FOR w IN range((10 + hash(i) % 80)::INT)], ' ') AS body,
        {{'method': ['GET', 'POST', 'PUT'][1 + i % 3], 'uri': '/items/' || md5(i::VARCHAR), 'status': i % 7}} AS http,
        ['tag-' || hash(i, t) % 300 FOR t IN range(i % 6)] AS tags,
        [(hash(i, t) % 5000)::INT FOR t IN range(i % 9)] AS timings,
        {", ".join(sparse)},
        (2020 + hash(i, 'y') % 4)::INT AS ship_year, ['A', 'N', 'R'][1 + (hash(i, 'f') % 3)::INT] AS l_returnflag"""
    starts = range(0, scale * FILES_PER_SCALE * WIDE_ROWS_PER_FILE, WIDE_ROWS_PER_FILE)
    return [f"SELECT {columns} FROM range({start}, {start + WIDE_ROWS_PER_FILE}) AS numbers(i)" for start in starts]


SHAPES = {"lineitem": lineitem_parts, "wide": wide_parts}


def folder_of(shape: str, scale: int) -> Path:
    """Holds a folder of Snappy Parquet files for each subset. They are written unless an earlier run has."""
    folder = CACHE / f"{shape}-{scale}"
    done, raw = folder / "generated", folder / "raw"
    if done.exists():
        return folder
    for name in ["raw", *SUBSETS]:
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir(parents=True)
    duckdb.execute("SET enable_progress_bar = false")
    for number, part in enumerate(SHAPES[shape](raw, scale)):
        duckdb.execute(f"CREATE OR REPLACE TABLE part AS {part}")
        for name, condition in SUBSETS.items():
            file = folder / name / f"{number:04}.parquet"
            duckdb.execute(f"COPY (FROM part WHERE {condition}) TO '{file}' (COMPRESSION snappy)")
    shutil.rmtree(raw)
    done.touch()
    return folder


def with_changes(folder: Path) -> Path:
    """Adds `changes`, of which half have keys that `target` has, and `upserted`, the result of applying them."""
    done = folder / "changed"
    if done.exists():
        return folder
    newer = "* REPLACE (l_receiptdate + 1 AS l_receiptdate, 'changed: ' || l_comment AS l_comment)"
    for part in sorted((folder / "whole").iterdir()):
        changes = f"SELECT {newer} FROM '{part}' WHERE l_orderkey % 10 IN (7, 8)"
        upserted = f"FROM '{part}' WHERE l_orderkey % 10 < 7 UNION ALL {changes}"
        for name, query in {"changes": changes, "upserted": upserted}.items():
            (folder / name).mkdir(exist_ok=True)
            duckdb.execute(f"COPY ({query}) TO '{folder / name / part.name}' (COMPRESSION snappy)")
    done.touch()
    return folder


def fingerprint(files: list[Path]) -> tuple[int, int]:
    """The number of rows and the sum of their hashes, which one lost, doubled or changed row alters."""
    return fingerprint_of(duckdb.read_parquet([str(file) for file in files], hive_partitioning=True))


def fingerprint_of(rows: duckdb.DuckDBPyRelation) -> tuple[int, int]:
    columns = ", ".join(f"{name}::VARCHAR" if name in PARTITION_COLUMNS else name for name in sorted(rows.columns))
    count, total = rows.aggregate(f"count(*), sum(hash({columns}))").fetchall()[0]
    return count, total
