"""A stand-in for a Hive 3 metastore, which has only what a reader of ACID tables asks for.

The metastore among pyspark's jars is too old to have write ids. `acid_by_trino.py` uses a real one. The file
`metastore.json` holds the tables and their writes, and is read anew for each call. Each call is logged to stderr.
"""

import itertools
import json
import socketserver
import struct
import sys
from pathlib import Path

from hive import unknown_method

BOOL, I16, I32, I64, TEXT, STRUCT, MAP, LIST = 2, 6, 8, 10, 11, 12, 13, 15
NUMBERS = {BOOL: ">?", I16: ">h", I32: ">i", I64: ">q"}
ACQUIRED, WAITING = 1, 2
CLASSES = {
    "orc": ("orc.OrcInputFormat", "orc.OrcOutputFormat", "orc.OrcSerde"),
    "parquet": (
        "parquet.MapredParquetInputFormat",
        "parquet.MapredParquetOutputFormat",
        "parquet.serde.ParquetHiveSerDe",
    ),
}
TRANSACTIONS = itertools.count(1000)


def read(stream, kind):
    """Reads a Thrift value. A struct is a dict by the numbers of its fields."""
    if kind in NUMBERS:
        return struct.unpack(NUMBERS[kind], stream.read(struct.calcsize(NUMBERS[kind])))[0]
    if kind == TEXT:
        return stream.read(read(stream, I32)).decode()
    if kind == LIST:
        item = stream.read(1)[0]
        return [read(stream, item) for _ in range(read(stream, I32))]
    fields = {}
    while inner := stream.read(1)[0]:
        number = read(stream, I16)
        fields[number] = read(stream, inner)
    return fields


def number(kind, value):
    return kind, struct.pack(NUMBERS[kind], value)


def text(value):
    encoded = value.encode() if isinstance(value, str) else value
    return TEXT, struct.pack(">i", len(encoded)) + encoded


def items(kind, values):
    return LIST, struct.pack(">bi", kind, len(values)) + b"".join(encoded for _, encoded in values)


def pairs(values):
    encoded = b"".join(text(key)[1] + text(value)[1] for key, value in values.items())
    return MAP, struct.pack(">bbi", TEXT, TEXT, len(values)) + encoded


def fields(values):
    return STRUCT, b"".join(struct.pack(">bh", kind, at) + encoded for at, (kind, encoded) in values.items()) + b"\0"


def columns(types):
    return items(STRUCT, [fields({1: text(name), 2: text(kind)}) for name, kind in types.items()])


def storage(table, folder):
    reader, writer, serde = (text(f"org.apache.hadoop.hive.ql.io.{name}") for name in CLASSES[table["format"]])
    location = text(f"file:{Path(folder).resolve()}")
    return fields({1: columns(table["columns"]), 2: location, 3: reader, 4: writer, 7: fields({2: serde})})


def valid_ids(states):
    """The highest id, the ids that have not committed, and a bit for each of those that says it was aborted."""
    others = [(id, state) for id, state in enumerate(states, 1) if state != "committed"]
    bits = sum(1 << at for at, (_, state) in enumerate(others) if state == "aborted")
    ids = items(I64, [number(I64, id) for id, _ in others])
    return number(I64, len(states)), ids, text(bits.to_bytes(len(others) // 8 + 1, "little"))


def answer(state, method, arguments):
    """Returns the fields of the reply, or None for a method that the stand-in lacks."""
    request = arguments.get(1)
    match method:
        case "get_database":
            return {0: fields({1: text(request)})}
        case "get_table_req" if table := state["tables"].get(request[2]):
            own = {7: storage(table, request[2]), 8: columns(table["keys"]), 9: pairs(table["parameters"])}
            return {0: fields({1: fields({1: text(request[2]), 2: text(request[1]), 12: text("MANAGED_TABLE")} | own)})}
        case "get_table_req":
            return {2: fields({1: text("there is no such table")})}
        case "get_partition_names":
            return {0: items(TEXT, [text(name) for name in state["tables"][arguments[2]]["partitions"]])}
        case "get_partitions_by_names":
            table = state["tables"][arguments[2]]

            def partition(name):
                values = items(TEXT, [text(name.split("=")[1])])
                return fields(
                    {1: values, 2: text(request), 3: text(arguments[2]), 6: storage(table, f"{arguments[2]}/{name}")}
                )

            return {0: items(STRUCT, [partition(name) for name in arguments[3]])}
        case "open_txns":
            return {0: fields({1: items(I64, [number(I64, next(TRANSACTIONS))])})}
        case "lock" | "check_lock":
            return {0: fields({1: number(I64, 1), 2: number(I32, WAITING if Path("locked").exists() else ACQUIRED)})}
        case "get_open_txns":
            highest, ids, bits = valid_ids(state["transactions"])
            return {0: fields({1: highest, 2: ids, 4: bits})}
        case "get_valid_write_ids":
            of_tables = [valid_ids(state["tables"][name.split(".")[1]]["writes"]) for name in request[1]]
            return {
                0: fields(
                    {1: items(STRUCT, [fields({2: highest, 3: ids, 5: bits}) for highest, ids, bits in of_tables])}
                )
            }
        case "heartbeat" | "commit_txn":
            return {}
    return None


class Connection(socketserver.StreamRequestHandler):
    def handle(self):
        while self.rfile.read(4):
            method, sequence = read(self.rfile, TEXT), self.rfile.read(4)
            arguments = read(self.rfile, STRUCT)
            print(f"called {method} {json.dumps(arguments)}", file=sys.stderr, flush=True)
            reply = answer(json.loads(Path("metastore.json").read_text()), method, arguments)
            header = bytes([0x80, 1, 0, 2]) + text(method)[1] + sequence
            self.wfile.write(unknown_method(method) if reply is None else header + fields(reply)[1])


def serve():
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Connection)
    address = "thrift://{}:{}".format(*server.server_address)
    print(address, flush=True)
    print(f"listening on {address}", file=sys.stderr, flush=True)
    server.serve_forever()
