"""Runs the week on redeal, and compares its tables, views and exports with the recording from Spark.

Usage: on_redeal.py BINARY FOLDER [--job-keys]

The differences go to stdout and the progress to stderr. The week goes on after a failed script.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import contents
import landing
import schedule

TIMEOUT_SECONDS = 600
EXAMPLES = 5


class CommandFailed(Exception):
    """A call of the binary failed, or printed something other than what was asked for."""


@dataclass(frozen=True)
class Redeal:
    binary: Path
    root: Path

    def sql(self, *arguments: str) -> bytes:
        command = [str(self.binary), "sql", "--warehouse", str(self.root / "warehouse"), *arguments]
        # Hive's text format reads a malformed number as NULL, which redeal does only on request.
        command += ["--conf", "redeal.permissive=true"]
        try:
            result = subprocess.run(
                command, cwd=self.root, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired as error:
            raise CommandFailed(f"no result after {TIMEOUT_SECONDS} seconds") from error
        if result.returncode != 0:
            raise CommandFailed(f"exit status {result.returncode}\n{result.stderr.decode(errors='replace').strip()}")
        return result.stdout

    def query(self, sql: str) -> list[dict[str, str | None]]:
        output = self.sql("--format", "jsonl", "-e", sql)
        try:
            return [json.loads(line) for line in output.splitlines() if line.strip()]
        except ValueError as error:
            raise CommandFailed(f"the output is not one JSON object a line: {output[:200]!r}") from error

    def read_table(self, name: str) -> contents.Table:
        description = self.query(f"DESCRIBE {name}")
        types = contents.described_types(
            (line.get("col_name") or "", line.get("data_type") or "") for line in description
        )
        objects = self.query(f"SET TIME ZONE '{schedule.ZONE}'; {contents.select_as_text(name, types)}")
        # An engine may answer SET with a row of its own, as Spark does. No compared table has these columns.
        rows = [[row.get(column) for column in types] for row in objects if row.keys() != {"key", "value"}]
        return {"columns": list(types), "types": list(types.values()), "rows": contents.sorted_rows(rows)}


def run_week(redeal: Redeal, job_keys: bool) -> int:
    """Returns the number of calls that failed."""
    failures = 0
    for run in schedule.runs(redeal.root):
        arguments = ["-f", str(run.script)]
        for name, value in run.variables.items():
            arguments += ["--hivevar", f"{name}={value}"]
        if job_keys:
            arguments += ["--job-key", run.name]
        for label in [run.name, f"{run.name} (repeated)"] if job_keys else [run.name]:
            print(label, file=sys.stderr, flush=True)
            try:
                redeal.sql(*arguments)
            except CommandFailed as error:
                print(f"{label} failed: {error}", flush=True)
                failures += 1
    return failures


def unmatched(expected: Sequence[object], actual: Sequence[object]) -> list[str]:
    """Describes the rows or lines that one side has more often than the other."""
    spark = Counter(json.dumps(item, ensure_ascii=False) for item in expected)
    redeal = Counter(json.dumps(item, ensure_ascii=False) for item in actual)
    differences = []
    for engine, surplus, total in [("Spark", spark - redeal, len(expected)), ("redeal", redeal - spark, len(actual))]:
        if surplus:
            differences.append(f"Only {engine} has {surplus.total()} of its {total}, such as:")
            differences += [f"  {item}" for item in list(surplus)[:EXAMPLES]]
    return differences


def as_stored(spark_type: str) -> str:
    """Returns the type that a column has in a table that redeal creates, where text has no length."""
    return re.sub(r"^(var)?char\(\d+\)$", "string", spark_type)


def table_differences(redeal: Redeal, name: str, expected: contents.Table) -> list[str]:
    try:
        actual = redeal.read_table(name)
    except CommandFailed as error:
        return [f"It cannot be read: {error}"]
    if actual["columns"] != expected["columns"]:
        return [f"Spark has the columns {expected['columns']}, but redeal has {actual['columns']}."]
    differences = [
        f"The type of {column} is {on_spark} on Spark, but {on_redeal} on redeal."
        for column, on_spark, on_redeal in zip(expected["columns"], expected["types"], actual["types"], strict=True)
        if as_stored(on_spark) != on_redeal
    ]
    if rows := unmatched(expected["rows"], actual["rows"]):
        differences += [f"The rows differ. Their columns are {', '.join(expected['columns'])}.", *rows]
    return differences


def export_differences(root: Path, export: schedule.Export, expected: list[str]) -> list[str]:
    try:
        actual = contents.read_export(root, export)
    except (OSError, UnicodeDecodeError) as error:
        return [f"It cannot be read: {error}"]
    if actual == expected:
        return []
    return unmatched(expected, actual) or ["The lines are the same, but in another order."]


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs the week on redeal, and compares the results with Spark's.")
    parser.add_argument("binary", help="the redeal program")
    parser.add_argument("folder", type=Path, help="a new or empty folder for the files and the warehouse")
    parser.add_argument("--job-keys", action="store_true", help="run each script twice with the same --job-key")
    options = parser.parse_args()

    binary = shutil.which(options.binary)
    if binary is None:
        parser.error(f"{options.binary} is not a program")
    root: Path = options.folder.resolve()
    root.mkdir(parents=True, exist_ok=True)
    if any(root.iterdir()):
        parser.error(f"{root} is not empty, and the week must start without tables")

    expected = contents.load()
    landing.generate(root)
    redeal = Redeal(Path(binary).absolute(), root)
    failures = run_week(redeal, options.job_keys)

    results = {
        name: table_differences(redeal, name, expected["tables"][name]) for name in schedule.TABLES + schedule.VIEWS
    }
    for export in schedule.EXPORTS:
        results[export.folder] = export_differences(root, export, expected["exports"][export.folder])
    different = {name: differences for name, differences in results.items() if differences}
    for name, differences in different.items():
        print(f"{name} differs.", *differences, sep="\n  ")
    print(f"{failures} runs failed, and {len(different)} of {len(results)} tables, views and exports differ.")
    sys.exit(1 if failures or different else 0)


if __name__ == "__main__":
    main()
