"""Times reads of a Hive ACID and a Hudi table with a tenth of their rows updated, beside their compacted forms."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

import data
from compare import measure

# The tests have the writers of both layouts, and the stand-in for a metastore of Hive 3.
HELPERS = [sys.executable, str(Path(__file__).parents[1] / "integration-tests/python/others.py")]
TABLES = {"Hive ACID": "hive.db.acid_{state}", "Hudi": "hudi.`{folder}/hudi_{state}`"}
STATES = ["changed", "compacted"]


def tables_of(scale: int) -> Path:
    """Returns the folder of the four tables. They are written unless an earlier run has."""
    lineitem = data.folder_of("lineitem", scale)
    folder = lineitem / "changed-tables"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=lineitem) as work:
            draft = Path(work) / "draft"
            draft.mkdir()
            write = [*HELPERS, "changed_tables.write", str(lineitem / "whole")]
            subprocess.run(write, cwd=draft, check=True, stdout=subprocess.DEVNULL)
            draft.rename(folder)
    return folder


def workloads(scale: int) -> dict[str, str]:
    """Each is a script, which gives the same answer for a table and for its compacted form."""
    names = duckdb.read_parquet(str(data.folder_of("lineitem", scale) / "whole/*.parquet")).columns
    maxima = ", ".join(f"max({name})" for name in names)
    return {
        "All columns": f"SELECT count(*), sum(ts), {maxima} FROM {{table}}",
        "Two columns": "SELECT sum(ts), sum(l_quantity) FROM {table}",
        "A copy": f"CREATE TABLE t AS SELECT ts, {', '.join(names)} FROM {{table}}; SELECT count(*), sum(ts) FROM t",
    }


def time_script(redeal: Path, metastore: str, script: str) -> tuple[float, str]:
    with tempfile.TemporaryDirectory(dir=data.CACHE) as warehouse:
        flags = ["--warehouse", warehouse, "--metastore", metastore, "--format", "csv"]
        seconds, _, answer = measure([str(redeal), "sql", *flags, "-e", script])
    return seconds, answer


def compare(redeal: Path, metastore: str, scripts: list[str], rounds: int) -> str:
    """Runs the script for the changed table and for the compacted one in turn, and returns cells of the result."""
    runs = [[time_script(redeal, metastore, script) for script in scripts] for _ in range(rounds)]
    if len({answer for pair in runs for _, answer in pair}) > 1:
        sys.exit(f"error: the answers differ: {runs}")
    changed, compacted = (statistics.median(pair[at][0] for pair in runs) for at in range(2))
    return f"{changed:.2f} | {compacted:.2f} | {changed / compacted:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run changed", description=__doc__)
    parser.add_argument("--redeal", type=Path, required=True, help="the binary to time")
    parser.add_argument("--scale", type=int, default=1, help="TPC-H's scale factor (default: 1)")
    parser.add_argument("--rounds", type=int, default=5, help="runs of each script (default: 5)")
    arguments = parser.parse_args()
    folder = tables_of(arguments.scale)
    with tempfile.TemporaryFile("w+") as log:
        serve = [*HELPERS, "acid_metastore.serve"]
        with subprocess.Popen(serve, cwd=folder, stdout=subprocess.PIPE, stderr=log, text=True) as metastore:
            try:
                assert metastore.stdout
                address = metastore.stdout.readline().strip()
                print("| Table | Read | Seconds when changed | When compacted | Ratio |\n|---|---|---|---|---|")
                for kind, table in TABLES.items():
                    for name, script in workloads(arguments.scale).items():
                        scripts = [script.format(table=table.format(state=own, folder=folder)) for own in STATES]
                        cells = compare(arguments.redeal.resolve(), address, scripts, arguments.rounds)
                        print(f"| {kind} | {name} | {cells} |", flush=True)
            finally:
                metastore.kill()


if __name__ == "__main__":
    main()
