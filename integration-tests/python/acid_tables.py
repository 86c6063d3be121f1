"""Writes Hive ACID tables as the format's description lays them out, for the stand-in of `acid_metastore.py`."""

import json
import random
import shutil
from collections import namedtuple
from pathlib import Path

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq

ROW = pa.schema({"id": pa.int64(), "v": pa.string()})
IDS = {"operation": pa.int32(), "originalTransaction": pa.int64(), "bucket": pa.int32(), "rowId": pa.int64()}
EVENTS = pa.schema(IDS | {"currentTransaction": pa.int64(), "row": pa.struct(ROW)})
INSERT, DELETE = 0, 2
# An event without a row is a delete.
RowId = namedtuple("RowId", "write bucket statement number")
Event = namedtuple("Event", "id write row")


def register(name, writes, partitions=(), insert_only=False, transactions=(), columns=None):
    """Puts a table in the metastore. Its folder has its name, and `writes` has the state of each write id."""
    file = Path("metastore.json")
    state = json.loads(file.read_text()) if file.exists() else {"tables": {}, "transactions": []}
    state["transactions"] += transactions
    state["tables"][name] = {
        "columns": columns or {"id": "bigint", "v": "string"},
        "keys": {"p": "string"} if partitions else {},
        "partitions": partitions,
        "format": "parquet" if insert_only else "orc",
        "parameters": {
            "transactional": "true",
            "transactional_properties": "insert_only" if insert_only else "default",
        },
        "writes": writes,
    }
    file.write_text(json.dumps(state))


def write_events(folder, events):
    folder.mkdir(parents=True, exist_ok=True)
    for bucket in {event.id.bucket for event in events}:
        own = sorted((event for event in events if event.id.bucket == bucket), key=lambda event: event[:2])
        rows = [
            [INSERT if row else DELETE, id.write, 1 << 29 | bucket << 16 | id.statement, id.number, write, row]
            for id, write, row in own
        ]
        table = pa.Table.from_pylist([dict(zip(EVENTS.names, row, strict=True)) for row in rows], EVENTS)
        pyarrow.orc.write_table(table, folder / f"bucket_{bucket:05}", stripe_size=1024, batch_size=128)


class Partition:
    """The folder of one partition, with the events since its base and the rows that it should have."""

    def __init__(self, history, name):
        self.history, self.rng, self.folder = history, history.rng, Path(history.name) / name
        self.folder.mkdir(parents=True)
        self.rows, self.events, self.base = {}, [], 0

    def add_originals(self):
        """The rows of a bucket are numbered through all of its files."""
        for bucket in range(2):
            rows = self.history.new_rows(400)
            self.rows |= {RowId(0, bucket, 0, number): row for number, row in enumerate(rows)}
            for name, part in [(f"{bucket:06}_0", rows[:300]), (f"{bucket:06}_0_copy_1", rows[300:])]:
                pyarrow.orc.write_table(
                    pa.Table.from_pylist(part, ROW), self.folder / name, stripe_size=1024, batch_size=128
                )

    def inserts(self, write, statement, rows):
        return [Event(RowId(write, at % 2, statement, at // 2), write, row) for at, row in enumerate(rows)]

    def change(self, write, state):
        """Two statements: one inserts, and the other deletes some rows and updates some more."""
        old = self.rng.sample(sorted(self.rows), len(self.rows) // 8)
        updated = [self.rows[id] | {"v": f"{state} {write}"} for id in old[::2]]
        folders = {
            f"delta_{write:07}_{write:07}_0000": self.inserts(write, 0, self.history.new_rows(500)),
            f"delta_{write:07}_{write:07}_0001": self.inserts(write, 1, updated),
            f"delete_delta_{write:07}_{write:07}_0001": [Event(id, write, None) for id in old],
        }
        for name, events in folders.items():
            write_events(self.folder / name, events)
            self.events += events
            for id, _, row in events if state == "committed" else []:
                self.rows.update({id: row}) if row else self.rows.pop(id)

    def overwrite(self, write, state):
        events = self.inserts(write, 0, self.history.new_rows(500))
        write_events(self.folder / f"base_{write:07}", events)
        if state == "committed":
            self.rows, self.events, self.base = {event.id: event.row for event in events}, [], write

    def compact_deltas(self, last):
        """Old versions of Hive copy the events of aborted writes too."""
        first, suffix = self.base + 1, self.history.suffix_of_compaction("committed")
        if first < last:
            write_events(self.folder / f"delta_{first:07}_{last:07}{suffix}", [own for own in self.events if own.row])
            deletes = [own for own in self.events if not own.row]
            write_events(self.folder / f"delete_delta_{first:07}_{last:07}{suffix}", deletes)

    def compact_all(self, last):
        if last == self.base:
            return
        replaced = list(self.folder.iterdir())
        base = self.folder / f"base_{last:07}{self.history.suffix_of_compaction('committed')}"
        if base.exists():
            return
        write_events(base, [Event(id, id.write, row) for id, row in self.rows.items()])
        (base / "_metadata_acid").write_text('{"thisFileVersion":"0","dataFormat":"compacted"}')
        self.events, self.base = [], last
        # The cleaner may have begun its work.
        for old in self.rng.sample(replaced, self.rng.randint(0, len(replaced))):
            shutil.rmtree(old) if old.is_dir() else old.unlink()

    def abort_compaction(self, last):
        half = [Event(id, id.write, row) for id, row in self.rows.items()][::2]
        write_events(self.folder / f"base_{last:07}{self.history.suffix_of_compaction('aborted')}", half)


class History:
    def __init__(self, name, seed):
        self.name, self.rng, self.next_id, self.writes, self.transactions = name, random.Random(seed), 0, [], []

    def new_rows(self, count):
        self.next_id += count
        return [{"id": id, "v": "first"} for id in range(self.next_id - count, self.next_id)]

    def suffix_of_compaction(self, state):
        """Only later versions of Hive name a compaction's transaction."""
        if state == "committed" and self.rng.random() < 0.5:
            return ""
        self.transactions.append(state)
        return f"_v{len(self.transactions):07}"

    def write(self, step, state):
        self.writes.append(state)
        step(len(self.writes), state)


def write_random(name, seed):
    """Returns the table's rows by `id`."""
    history = History(name, seed)
    rng, partitions = history.rng, {p: Partition(history, f"p={p}") for p in "ab"}
    partitions["a"].add_originals()
    for partition in partitions.values():
        history.write(partition.change, "committed")
    for _ in range(14):
        own = rng.choice(list(partitions.values()))
        if rng.random() < 0.3:
            rng.choice([own.compact_deltas, own.compact_all, own.abort_compaction])(len(history.writes))
        else:
            history.write(rng.choice([own.change] * 7 + [own.overwrite]), rng.choice(["committed"] * 2 + ["aborted"]))
    # No compaction goes beyond an open write.
    for state in ["open", "committed", "open"]:
        history.write(rng.choice(list(partitions.values())).change, state)
    register(name, history.writes, ["p=a", "p=b"], transactions=history.transactions)
    rows = [row | {"p": p} for p, own in partitions.items() for row in own.rows.values()]
    return sorted(rows, key=lambda row: row["id"])


def write_insert_only(name):
    """Each folder holds one row, whose `v` names the folder."""
    folders = ["", "base_0000002", "delta_0000001_0000001", "delta_0000003_0000004"]
    folders += [f"delta_{write:07}_{write:07}_0000" for write in [3, 4, 5, 6, 7]]
    for id, folder in enumerate(folders):
        Path(name, folder).mkdir(exist_ok=True)
        pq.write_table(pa.Table.from_pylist([{"id": id, "v": folder}], ROW), Path(name, folder, "000000_0"))
    register(name, ["committed"] * 4 + ["aborted", "open", "committed"], insert_only=True)


def rename_columns(name, *columns):
    state = json.loads(Path("metastore.json").read_text())
    table = state["tables"][name]
    table["columns"] = dict(zip(columns, table["columns"].values(), strict=True))
    Path("metastore.json").write_text(json.dumps(state))


def copy_samples(folder):
    """Registers the table that Trino has written, and a table for each of Hive's files."""
    shutil.copytree(f"{folder}/by-trino", "trino")
    register("trino", ["committed"] * 3, ["p=x", "p=y"])
    files = {
        "streaming.orc": "streamed/delta_0000001_0000002/bucket_00000",
        "full_acid_schema_but_no_acid_version.orc": "compacted/base_0000003/bucket_00000",
    }
    for name, path in files.items():
        Path(path).parent.mkdir(parents=True)
        shutil.copy(f"{folder}/{name}", path)
    register("streamed", ["aborted", "committed"], columns={"a": "string", "b": "string"})
    register("compacted", ["committed"] * 3, columns={"i": "int"})
