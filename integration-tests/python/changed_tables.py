"""Writes the inputs of `bench/changed.py`: ACID and Hudi tables with a tenth of their rows updated, and compacted."""

from pathlib import Path

import acid_tables
import hudi_tables
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.orc
import pyarrow.parquet as pq

# Five writes each update one row in fifty.
WRITES, STEP = 5, 50
TYPES = {
    pa.int32(): ("int", "int"),
    pa.int64(): ("bigint", "long"),
    pa.string(): ("string", "string"),
    pa.date32(): ("date", {"type": "int", "logicalType": "date"}),
    pa.decimal128(15, 2): ("decimal(15,2)", {"type": "bytes", "logicalType": "decimal", "precision": 15, "scale": 2}),
}


def with_version(rows, version):
    return rows.set_column(rows.schema.get_field_index("ts"), "ts", pa.repeat(version, len(rows)))


def versions_of(file):
    """Returns the first rows of a file, the positions that each write updates, and the rows after all writes."""
    first = pq.read_table(file)
    first = first.cast(pa.schema(field.with_nullable(True) for field in first.schema))
    first = first.append_column("ts", pa.repeat(0, len(first))).combine_chunks()
    updates = [pa.array(range(write, len(first), STEP)) for write in range(1, WRITES + 1)]
    times = pa.array(at % STEP if at % STEP <= WRITES else 0 for at in range(len(first)))
    return first, updates, first.set_column(first.num_columns - 1, "ts", times)


def write_events(folder, bucket, operation, original, numbers, write, rows):
    count = len(numbers)
    values = [operation, original, 1 << 29 | bucket << 16, None, write]
    ids = [numbers if value is None else pa.repeat(value, count) for value in values]
    table = pa.table([*ids, rows], names=acid_tables.EVENTS.names)
    table = table.cast(acid_tables.EVENTS.set(5, pa.field("row", rows.type)))
    Path(folder).mkdir(parents=True, exist_ok=True)
    pyarrow.orc.write_table(table, f"{folder}/bucket_{bucket:05}", compression="zlib")


def write_acid(bucket, first, updates, last):
    def insert(folder, write, rows):
        write_events(folder, bucket, 0, write, pa.array(range(len(rows))), write, rows.to_struct_array())

    insert("acid_compacted/base_0000001", 1, last)
    insert("acid_changed/base_0000001", 1, first)
    for write, positions in enumerate(updates, 2):
        name = f"delta_{write:07}_{write:07}_0000"
        insert(f"acid_changed/{name}", write, with_version(first.take(positions), write - 1))
        no_rows = pa.nulls(len(positions), pa.struct(first.schema))
        write_events(f"acid_changed/delete_{name}", bucket, 2, 1, positions, write, no_rows)


def with_meta(rows, instant):
    parts = [pc.cast(rows[name], pa.string()) for name in ["l_orderkey", "l_linenumber"]]
    key = pc.binary_join_element_wise("l_orderkey:", parts[0], ",l_linenumber:", parts[1], "")
    meta = [pa.repeat(instant, len(rows))] * 2 + [key] + [pa.repeat(text, len(rows)) for text in ["p=a", "file"]]
    return pa.table(meta + rows.columns, names=hudi_tables.META + rows.column_names)


def write_hudi(name, files, is_compacted):
    properties = {"table.recordkey.fields": "l_orderkey,l_linenumber", "table.partition.fields": ""}
    table = hudi_tables.Table(name, 9, properties)
    for number, file in enumerate(files):
        first, updates, last = versions_of(file)
        group, columns = f"group{number}-0", {field.name: TYPES[field.type][1] for field in first.schema}
        table.begin()
        base = table.folder("a") / f"{group}_0-1-0_{table.instant}.parquet"
        pq.write_table(with_meta(last if is_compacted else first, table.instant), base, compression="snappy")
        table.note(group, base)
        table.bases[group] = (table.instant, base.name)
        table.complete("INSERT", columns=columns)
        schema = hudi_tables.record("row", dict.fromkeys(hudi_tables.META, "string") | columns)
        for write, positions in enumerate([] if is_compacted else updates, 1):
            table.begin()
            rows = with_meta(with_version(first.take(positions), write), table.instant).to_pylist()
            table.write_log("a", group, hudi_tables.block_of_records(table.instant, rows, schema=schema))
            table.complete(columns=columns)


def write(source):
    files = sorted(Path(source).glob("*.parquet"))
    for bucket, file in enumerate(files):
        first, updates, last = versions_of(file)
        write_acid(bucket, first, updates, last)
    columns = {field.name: TYPES[field.type][0] for field in first.schema}
    for state in ["changed", "compacted"]:
        acid_tables.register(f"acid_{state}", ["committed"] * (1 + WRITES), columns=columns)
        write_hudi(f"hudi_{state}", files, state == "compacted")
