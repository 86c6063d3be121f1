"""Avro files that fastavro writes. It also reads them, as the oracle."""

import json
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import count
from pathlib import Path

import deltalake
import fastavro
import pyarrow.parquet as pq

CODECS = ["null", "deflate", "snappy", "zstandard", "bzip2"]
PRIMITIVES = ["boolean", "int", "long", "float", "double", "bytes", "string"]
LOGICAL = [
    {"type": "int", "logicalType": "date"},
    {"type": "long", "logicalType": "timestamp-millis"},
    {"type": "long", "logicalType": "timestamp-micros"},
    {"type": "long", "logicalType": "local-timestamp-micros"},
    {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 4},
]
NAMES = count()


def record(**fields):
    """A field is given as its type, or as a pair of its type and further attributes."""
    pairs = {name: given if isinstance(given, tuple) else (given, {}) for name, given in fields.items()}
    listed = [{"name": name, "type": kind, **more} for name, (kind, more) in pairs.items()]
    return {"type": "record", "name": f"r{next(NAMES)}", "fields": listed}


def write(path, schema, rows, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        fastavro.writer(file, schema, rows, **options)


def random_type(rng, depth, is_in_union=False):
    kinds = ["primitive", "logical", "enum", "fixed"] + ["record", "array", "map"] * (depth > 0)
    match rng.choice(kinds + ["optional", "union"] * (not is_in_union)):
        case "primitive":
            return rng.choice(PRIMITIVES)
        case "logical":
            return rng.choice(LOGICAL)
        case "enum":
            return {"type": "enum", "name": f"e{next(NAMES)}", "symbols": ["A", "B", "C"]}
        case "fixed":
            decimal = rng.choice([{}, {"logicalType": "decimal", "precision": 9, "scale": 4}])
            return {"type": "fixed", "name": f"f{next(NAMES)}", "size": 4, **decimal}
        case "record":
            return record(**{f"f{at}": random_type(rng, depth - 1) for at in range(rng.randint(1, 3))})
        case "array":
            return {"type": "array", "items": random_type(rng, depth - 1)}
        case "map":
            return {"type": "map", "values": random_type(rng, depth - 1)}
        case "optional":
            return rng.sample(["null", random_type(rng, depth, is_in_union=True)], 2)
        case _:
            items = {"type": "array", "items": random_type(rng, depth - 1)}
            return rng.sample(["null", "long", "string", items], 3)


def random_value(rng, schema):
    if isinstance(schema, list):
        return random_value(rng, rng.choice(schema))
    moment = datetime(1, 1, 2) + timedelta(microseconds=rng.randrange(315 * 10**15))
    match schema if isinstance(schema, str) else schema.get("logicalType", schema["type"]):
        case "null":
            return None
        case "boolean":
            return rng.random() < 0.5
        case "int" | "long" as kind:
            limit = 2 ** (31 if kind == "int" else 63)
            return rng.choice([-limit, limit - 1, rng.randrange(-limit, limit), rng.randrange(-99, 99)])
        case "float" | "double":
            return rng.choice([float("inf"), rng.uniform(-1e9, 1e9)])
        case "bytes":
            return rng.randbytes(rng.randrange(9))
        case "fixed":
            return rng.randbytes(schema["size"])
        case "string":
            return "".join(rng.choices("aé€😀 ", k=rng.randrange(9)))
        case "enum":
            return rng.choice(schema["symbols"])
        case "date":
            return moment.date()
        case "timestamp-millis" | "timestamp-micros":
            return moment.replace(tzinfo=UTC)
        case "local-timestamp-micros":
            return moment
        case "decimal":
            limit = 10 ** rng.choice([2, schema["precision"]])
            return Decimal(f"{rng.randrange(1 - limit, limit)}e-4")
        case "record":
            return {field["name"]: random_value(rng, field["type"]) for field in schema["fields"]}
        case "array":
            return [random_value(rng, schema["items"]) for _ in range(rng.randrange(4))]
        case "map":
            return {key: random_value(rng, schema["values"]) for key in rng.sample("abcdef", rng.randrange(4))}


def as_in_table(value, schema):
    """A value that fastavro has read, with maps as pairs and with the structs that Spark makes of unions."""
    if value is None:
        return None
    if isinstance(schema, list):
        members = [member for member in schema if member != "null"]
        if len(members) == 1:
            return as_in_table(value, members[0])
        classes = [{"long": int, "string": str}[own] if isinstance(own, str) else list for own in members]
        return {
            f"member{at}": as_in_table(value, member) if isinstance(value, classes[at]) else None
            for at, member in enumerate(members)
        }
    match schema if isinstance(schema, str) else schema["type"]:
        case "record":
            return {field["name"]: as_in_table(value[field["name"]], field["type"]) for field in schema["fields"]}
        case "array":
            return [as_in_table(item, schema["items"]) for item in value]
        case "map":
            return [(key, as_in_table(item, schema["values"])) for key, item in value.items()]
        case _:
            return value


def write_random(seeds):
    """A folder `in<seed>` for each seed, with one file of small blocks."""
    for seed in range(int(seeds)):
        rng = random.Random(seed)
        schema = record(id="int", **{f"c{at}": random_type(rng, 3) for at in range(12)})
        rows = [random_value(rng, schema) | {"id": at} for at in range(300)]
        write(f"in{seed}/0.avro", schema, rows, codec=CODECS[seed % len(CODECS)], sync_interval=2000)


def first_difference(table, folder, schema_file=None):
    """Compares a table with what fastavro reads from a folder, and gives the number of rows if they are equal."""
    schema = json.loads(Path(schema_file).read_text()) if schema_file else None
    expected = []
    for path in sorted(Path(folder).iterdir()):
        with path.open("rb") as file:
            reader = fastavro.reader(file, schema)
            own = schema or json.loads(reader.metadata["avro.schema"])
            expected += [as_in_table(row, own) for row in reader]
    found = pq.read_table(deltalake.DeltaTable(f"warehouse/{table}").file_uris()).sort_by("id").to_pylist()
    for ours, theirs in zip(found, expected, strict=True):
        if ours != theirs:
            return {name: [repr(ours[name]), repr(value)] for name, value in theirs.items() if ours[name] != value}
    return len(found)


def compare_random(seeds):
    return [first_difference(f"t{seed}", f"in{seed}") for seed in range(int(seeds))]


def write_evolved():
    """The folder `evolved` has files of an old and a new schema, and `new.avsc` holds the new one."""
    suits = {"type": "enum", "name": "suit", "symbols": ["HEARTS", "JOKER"]}
    point = record(x="int", gone="string")
    old = record(
        id="int", name="string", dropped={"type": "map", "values": "long"}, score="float", suit=suits, at=point
    )
    row = {"name": "old", "dropped": {"a": 1}, "score": 1.5, "at": {"x": 7, "gone": "g"}}
    write("evolved/0.avro", old, [row | {"id": 0, "suit": "HEARTS"}, row | {"id": 1, "suit": "JOKER"}])
    new = record(
        at=["null", record(y=("long", {"default": -9}), x="long") | {"name": point["name"]}],
        id="long",
        title=("string", {"aliases": ["name"]}),
        score="double",
        suit=suits | {"symbols": ["OTHER", "HEARTS"], "default": "OTHER"},
        note=(["null", "string"], {"default": None}),
        tags=({"type": "array", "items": "string"}, {"default": ["a", "b"]}),
        limits=({"type": "map", "values": "double"}, {"default": {"low": 0.5}}),
        owner=(record(name="string", active="boolean"), {"default": {"name": "nobody", "active": True}}),
    ) | {"name": old["name"]}
    write("evolved/1.avro", new, [random_value(random.Random(0), new) | {"id": 2}])
    Path("new.avsc").write_text(json.dumps(new))


def write_special():
    """A file for each case, whose column `v` has one row."""
    node = {"type": "record", "name": "node", "fields": [{"name": "next", "type": ["null", "node"]}]}
    spark_2 = {"org.apache.spark.version": "2.4.8"}
    # The hybrid calendar gives 1000-01-01 the number that the Gregorian one gives 1000-01-06.
    old_day = date(1000, 1, 6)
    old_time = datetime(1000, 1, 6, 12, tzinfo=UTC)
    cases = {
        "widened": (["int", "long"], 2**40, {}),
        "uuid": ({"type": "string", "logicalType": "uuid"}, "123e4567-e89b-12d3-a456-426614174000", {}),
        "unknown": ({"type": "int", "logicalType": "shoe-size"}, 42, {}),
        "months": ({"type": "int", "spark.sql.catalyst.type": "interval year to month"}, 14, {}),
        "nanos": ({"type": "long", "logicalType": "timestamp-nanos"}, 1001, {}),
        "time": ({"type": "int", "logicalType": "time-millis"}, 5, {}),
        "recursive": (node, {"next": {"next": None}}, {}),
        "wide": ({"type": "bytes", "logicalType": "decimal", "precision": 39}, Decimal(1), {}),
        "cents": ({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}, Decimal("1.50"), {}),
        "plain_day": (LOGICAL[0], old_day, {}),
        "spark_day": (LOGICAL[0], old_day, spark_2),
        "spark_time": (LOGICAL[2], old_time, spark_2),
        "hive_time": (LOGICAL[1], old_time, {"writer.proleptic": "false"}),
    }
    for name, (kind, value, marks) in cases.items():
        write(f"{name}.avro", record(v=kind, id="int"), [{"v": value, "id": 1}], metadata=dict(marks))
    write("xz.avro", record(v="int"), [{"v": 1}], codec="xz")
    write("numbers.avro", "int", [1])
    write("snappy.avro", record(v="string"), [{"v": "some text"}], codec="snappy")
    Path("snappy.avro").write_bytes(Path("snappy.avro").read_bytes().replace(b"some", b"same"))
    write("Events/day=1/0.avro", record(v="int"), [{"v": 1}])


def write_payments():
    """Two files in `payments` have a credit of 1 and a debit of 2, in unions of opposite orders."""
    kinds = [record(n="int") | {"name": name} for name in ["Credit", "Debit"]]
    rows = [{"u": ("Credit", {"n": 1})}, {"u": ("Debit", {"n": 2})}]
    write("payments/0.avro", record(u=kinds), rows)
    write("payments/1.avro", record(u=kinds[::-1]), rows)
    return {"both": json.dumps(record(u=kinds)), "credit": json.dumps(record(u=["null", kinds[0]]))}


def write_large():
    """A file of 20 MB in `large`, with the ids 0 to 19,999."""
    rows = ({"id": at, "text": "x" * 1000} for at in range(20_000))
    write("large/0.avro", record(id="long", text="string"), rows)
