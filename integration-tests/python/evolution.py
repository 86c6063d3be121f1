"""Writes random nested tables through redeal, evolves them, and compares every reader with a model."""

import json
import random
import subprocess
from datetime import date, timedelta
from decimal import Decimal

import deltalake
import polars
import pyarrow as pa
import pyarrow.parquet as pq

# A type is the name of a flat one, ("array", item), ("map", value), or a dict of fields.
FLAT = {
    "int": (pa.int32(), lambda rng: rng.randint(-(2**31), 2**31 - 1)),
    "bigint": (pa.int64(), lambda rng: rng.randint(-(2**63), 2**63 - 1)),
    "string": (pa.string(), lambda rng: rng.choice(["", "a", "é \n", "NULL"])),
    "double": (pa.float64(), lambda rng: rng.randint(-99, 99) / 8),
    "boolean": (pa.bool_(), lambda rng: rng.random() < 0.5),
    "date": (pa.date32(), lambda rng: date(1970, 1, 1) + timedelta(rng.randint(-9999, 9999))),
    "decimal(9,2)": (pa.decimal128(9, 2), lambda rng: Decimal(rng.randint(-999, 999)).scaleb(-2)),
}


def new_type(rng, depth):
    kind = rng.choice(["flat"] if depth == 0 else ["flat", "array", "map", "struct", "struct"])
    if kind == "struct":
        return {f"f{rng.getrandbits(24)}": new_type(rng, depth - 1) for _ in range(rng.randint(1, 3))}
    return rng.choice(list(FLAT)) if kind == "flat" else (kind, new_type(rng, depth - 1))


def grown(rng, kind):
    """The type with more fields here and there, in another order."""
    if isinstance(kind, dict):
        fields = [(name, grown(rng, inner)) for name, inner in kind.items()]
        fields += [(f"f{rng.getrandbits(24)}", new_type(rng, 1))] * (rng.random() < 0.5)
        return dict(rng.sample(fields, len(fields)))
    return kind if isinstance(kind, str) else (kind[0], grown(rng, kind[1]))


def as_sent(rng, kind):
    """The type as some producer has it: in another order and letter case."""
    if isinstance(kind, dict):
        fields = [(rng.choice([name, name.upper()]), as_sent(rng, inner)) for name, inner in kind.items()]
        return dict(rng.sample(fields, len(fields)))
    return kind if isinstance(kind, str) else (kind[0], as_sent(rng, kind[1]))


def sql(kind):
    if isinstance(kind, dict):
        return f"struct<{', '.join(f'{name}: {sql(inner)}' for name, inner in kind.items())}>"
    return kind if isinstance(kind, str) else f"{kind[0]}<{'string, ' * (kind[0] == 'map')}{sql(kind[1])}>"


def arrow(kind):
    if isinstance(kind, dict):
        return pa.struct({name: arrow(inner) for name, inner in kind.items()})
    if isinstance(kind, str):
        return FLAT[kind][0]
    return pa.list_(arrow(kind[1])) if kind[0] == "array" else pa.map_(pa.string(), arrow(kind[1]))


def value(rng, kind):
    if rng.random() < 0.2:
        return None
    if isinstance(kind, dict):
        return {name: value(rng, inner) for name, inner in kind.items()}
    if isinstance(kind, str):
        return FLAT[kind][1](rng)
    items = [value(rng, kind[1]) for _ in range(rng.randint(0, 2))]
    return items if kind[0] == "array" else list(zip("xy", items, strict=False))


def plain(found, kind):
    """A value of any reader, or of an older type, in one form."""
    if found is None:
        return None
    if isinstance(kind, dict):
        fields = {name.lower(): item for name, item in found.items()}
        assert set(fields) <= set(kind), (fields, kind)
        return {name: plain(fields.get(name), inner) for name, inner in kind.items()}
    if isinstance(kind, str):
        return float(found) if kind.startswith(("double", "decimal")) else str(found)
    if kind[0] == "array":
        return [plain(item, kind[1]) for item in found]
    pairs = found.items() if isinstance(found, dict) else (p.values() if isinstance(p, dict) else p for p in found)
    return {key: plain(item, kind[1]) for key, item in pairs}


def check(binary, seed):
    def run(statements):
        done = subprocess.run([binary, "sql", "--format", "jsonl", "-e", statements], capture_output=True, text=True)
        assert done.returncode == 0, (seed, statements, done.stderr)
        return [json.loads(line) for line in done.stdout.splitlines()]

    rng, table, model = random.Random(seed), f"t{seed}", []
    columns = {"id": "int"} | {f"c{at}": new_type(rng, 3) for at in range(3)}
    statements = [f"CREATE TABLE {table} ({', '.join(f'{name} {sql(kind)}' for name, kind in columns.items())})"]
    for step in range(4):
        if step > 0:
            known, columns = columns, grown(rng, columns)
            if rng.random() < 0.5:
                statements.append("SET redeal.schema.merge = true")
            else:
                statements.append("SET redeal.schema.merge = false")
                for name, kind in columns.items():
                    change = f"CHANGE COLUMN {name} {name} {{}}" if name in known else f"ADD COLUMNS ({name} {{}})"
                    statements.append(f"ALTER TABLE {table} {change.format(sql(kind))}")
        sent = as_sent(rng, columns)
        key = next(name for name in sent if name.lower() == "id")
        rows = [{name: value(rng, kind) for name, kind in sent.items()} | {key: len(model) + at} for at in range(12)]
        pq.write_table(pa.Table.from_pylist(rows, pa.schema(arrow(sent))), f"in{seed}_{step}.parquet")
        statements.append(f"INSERT INTO {table} BY NAME SELECT * FROM parquet.`in{seed}_{step}.parquet`")
        model += rows

    path, inputs = f"warehouse/{table}", [f"SELECT * FROM parquet.`in{seed}_{step}.parquet`" for step in range(4)]
    readers = {
        "redeal": run(";\n".join([*statements, f"SELECT * FROM {table}"])),
        "a folder": run(f"SELECT * FROM parquet.`in{seed}_*`"),
        "a union": run(" UNION ALL BY NAME ".join(inputs)),
        "delta-rs": deltalake.DeltaTable(path).to_pyarrow_table().to_pylist(),
        "Polars": polars.read_delta(path).to_arrow().to_pylist(),
    }
    expected = [plain(row, columns) for row in model]
    for reader, rows in readers.items():
        assert sorted((plain(row, columns) for row in rows), key=lambda row: int(row["id"])) == expected, (seed, reader)
    return len(expected)


def rows_checked(binary, first_seed, seeds):
    return sum(check(binary, seed) for seed in range(int(first_seed), int(first_seed) + int(seeds)))
