"""The form in which the results of a week are read from an engine and kept in `expected.json.xz`."""

import json
import lzma
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from typing import TypedDict

from schedule import Export

PATH = Path(__file__).resolve().with_name("expected.json.xz")

Row = list[str | None]


class Table(TypedDict):
    """A table or view. Each value is its `CAST(value AS STRING)` in the pipeline's zone, and the rows are sorted."""

    columns: list[str]
    types: list[str]
    rows: list[Row]


class Recording(TypedDict):
    tables: dict[str, Table]
    exports: dict[str, list[str]]


def described_types(description: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The columns and their types in the output of DESCRIBE, which goes on to list the partition columns again."""
    return dict(takewhile(lambda line: line[0] and not line[0].startswith("#"), description))


def select_as_text(table: str, columns: Iterable[str]) -> str:
    casts = ", ".join(f"CAST(`{column}` AS STRING) AS `{column}`" for column in columns)
    return f"SELECT {casts} FROM {table}"


def sorted_rows(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: [(value is not None, value or "") for value in row])


def read_export(root: Path, export: Export) -> list[str]:
    """The lines of the folder's files in the order of their names. Hadoop's markers and checksums are left out."""
    files = sorted(path for path in (root / export.folder).iterdir() if not path.name.startswith(("_", ".")))
    lines = [line.decode().removesuffix("\n") for path in files for line in path.read_bytes().splitlines(keepends=True)]
    return lines if export.ordered else sorted(lines)


def save(recording: Recording) -> None:
    PATH.write_bytes(lzma.compress(json.dumps(recording, ensure_ascii=False).encode()))


def load() -> Recording:
    recording: Recording = json.loads(lzma.decompress(PATH.read_bytes()))
    return recording
