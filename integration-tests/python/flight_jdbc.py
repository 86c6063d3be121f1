"""What the Arrow Flight SQL JDBC driver needs of a coordinator, asked through `pyarrow.flight`."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
from flight_client import Client, Prepared, command
from flight_sql import ask, connect, refusal

INSTANT = pa.timestamp("us", "UTC")

# The SqlInfo keys that the driver's ArrowDatabaseMetadata reads, by the member of the union that it casts each to.
FACTS = {
    "string_value": [0, 1, 504, 513, 514, 529, 530, 531],
    "bool_value": [3, 515, 516, *range(518, 522), 523, 524, 527, 532, 536, 537, 539, 556, 563, 565, 566]
    + [*range(572, 577)],
    "bigint_value": [*range(541, 556), *range(557, 563)],
    "int32_bitmask": [522, 525, 526, 528, 533, 534, 535, 538, 540, 564, 567],
    "string_list": [*range(508, 513)],
    "int32_to_int32_list_map": [517],
}


def counts(url, token):
    """Every write gives its count and commits once, and every statement with rows goes as a query."""
    client = Client(url, token)
    assert client.query("SELECT 1 AS n") == client.execute("SELECT 1 AS n") == [{"n": 1}]
    merge = """MERGE INTO t USING (VALUES (1, 10), (2, NULL), (3, 3), (7, 7), (8, 8)) s(id, n) ON t.id = s.id
        WHEN MATCHED AND s.n IS NULL THEN DELETE WHEN MATCHED AND s.n <> t.n THEN UPDATE SET n = s.n
        WHEN NOT MATCHED THEN INSERT *"""
    for kind in ["cow", "mor"]:
        properties = f"'type'='{kind}', 'primaryKey'='id', 'preCombineField'='n'"
        writes = [
            (f"CREATE TABLE t (id bigint, n bigint) TBLPROPERTIES ({properties})", 0),
            ("INSERT INTO t SELECT id, id FROM range(7)", 7),
            (merge, 4),
            # One row wins, one loses, and one is new.
            ("INSERT INTO t VALUES (3, 30), (4, 0), (9, 9)", 2),
            ("/* a comment */ UPDATE t SET n = n + 1 WHERE id > 7", 2),
            ("DELETE FROM t WHERE id < 2", 2),
            ("INSERT OVERWRITE t SELECT * FROM t WHERE id > 3", 6),
        ]
        for sql, count in writes:
            assert client.execute(sql) == count, (kind, sql)
        assert len(client.execute("DESCRIBE HISTORY t")) == len(writes)
        assert client.execute("SELECT count(*) AS c, sum(n) AS n FROM t") == [{"c": 6, "n": 41}]
        assert client.execute("DROP TABLE t") == 0

    assert client.execute("CREATE TABLE u AS SELECT id % 2 AS id FROM range(5)") == 5
    assert client.execute("DEDUPLICATE u DRY RUN") == [{"duplicates": 3}]
    assert client.update("DEDUPLICATE u") == 3 and client.update("SELECT * FROM u") == 0
    assert client.execute("VACUUM u") == [] and client.execute("VERIFY FILES u")[0]["result"] == "ok"
    # Its query cannot be planned when this script is prepared, and the script must still run only once.
    script = "CREATE TABLE IF NOT EXISTS v (a int); INSERT INTO v VALUES (1); SELECT count(*) AS n FROM v"
    assert client.execute(script) == [{"n": 1}]


def parameters(url):
    client = Client(url)
    client.execute(
        "CREATE TABLE t (id bigint, n int, amount decimal(9, 2), at timestamp, tags array<string>, day date)"
        " PARTITIONED BY (day); CREATE TABLE k (id smallint, ratio double) TBLPROPERTIES ('primaryKey'='id')"
    )
    big, whole, text, day = pa.int64(), pa.int32(), pa.string(), pa.date32()
    amount, tags = pa.decimal128(9, 2), pa.list_(text)
    upsert = (
        "ON t.id = s.id WHEN MATCHED THEN UPDATE SET n = s.n WHEN NOT MATCHED THEN INSERT (id, n) VALUES (s.id, s.n)"
    )
    cases = {
        "SELECT * FROM t WHERE id = ? AND ? < at AND day BETWEEN ? AND ?": [big, INSTANT, day, day],
        "SELECT * FROM t WHERE n IN (?, ?) AND amount >= ? AND ? LIMIT ?": [whole, whole, amount, pa.bool_(), big],
        "SELECT id + ?, substr('abc', ?), CAST(? AS date), ? FROM t WHERE 'a' LIKE ?": [big, whole, day, text, text],
        "SELECT n FROM t WHERE id IN (SELECT id FROM t WHERE day = ?) GROUP BY n HAVING count(*) > ?": [day, big],
        "INSERT INTO t VALUES (?, ?, ?, ?, ?, ?)": [big, whole, amount, INSTANT, tags, day],
        "INSERT INTO t (day, id) VALUES (?, 1), (NULL, ?)": [day, big],
        "INSERT INTO t PARTITION (day = ?) (n, id) SELECT ?, ?": [day, whole, big],
        "INSERT INTO k VALUES (?, ?)": [pa.int16(), pa.float64()],
        "UPDATE t SET amount = ? WHERE id = ?": [amount, big],
        "USE default; DELETE FROM t WHERE day = ?; DELETE FROM k WHERE id = ?": [day, pa.int16()],
        f"MERGE INTO t USING (SELECT ? AS id, ? AS n) s {upsert}": [big, whole],
        f"MERGE INTO t USING (VALUES (?, ?), (?, ?)) s(id, n) {upsert}": [big, whole, big, whole],
        "SHOW TABLES LIKE ?": [text],
        "SELECT * FROM missing WHERE id = ?": [text],
    }
    for sql, types in cases.items():
        assert (found := Prepared(client, sql).parameters.types) == types, (sql, found)

    noon = datetime(2026, 7, 1, 12, tzinfo=UTC)
    row = {"id": 2**40, "n": 7, "amount": Decimal("1.25"), "at": noon, "tags": ["a"], "day": date(2026, 7, 1)}
    assert client.execute("INSERT INTO t VALUES (?, ?, ?, ?, ?, ?)", row.values(), [1] + [None] * 5) == 2
    lookup = Prepared(client, "SELECT * FROM t WHERE id = ? AND at = ? LIMIT ?")
    assert lookup.columns.types == [big, whole, amount, INSTANT, tags, day]
    assert lookup.execute([2**40, noon, 5]) == [row] and lookup.execute([1, noon, 5]) == []
    assert client.execute(f"MERGE INTO t USING (SELECT ? AS id, ? AS n) s {upsert}", [1, 10], [2, 20]) == 2
    assert client.execute("SELECT sum(n) AS n FROM t") == [{"n": 37}]
    assert client.execute("SHOW TABLES LIKE ?", ["k"]) == [{"namespace": "default", "tableName": "k"}]
    assert Prepared(client, "COPY (SELECT * FROM t) TO ?").columns.names == []

    unbound = command("PreparedStatementUpdate", Prepared(client, "DELETE FROM t WHERE id = ?").handle)
    assert "has 1 parameters, but got 0" in refusal(client.put, unbound)
    assert "the parameter ? has no value" in refusal(client.query, "SELECT ?")


def zones(url):
    """A zone lasts for its call, in results, literals, parameters and stored values, whatever the server's is."""
    client, cursor = Client(url), connect(url).cursor()
    client.execute("CREATE TABLE z (at timestamp, wall timestamp_ntz)")
    tokyo, wall = "SET TIME ZONE 'Asia/Tokyo';", datetime(2026, 7, 1, 12)
    instant = datetime(2026, 7, 1, 3, tzinfo=UTC)
    assert client.execute(f"{tokyo} INSERT INTO z VALUES ('2026-07-01 12:00:00', '2026-07-01 12:00:00')") == 1
    assert client.execute(f"{tokyo} INSERT INTO z VALUES (?, ?)", [instant, wall]) == 1
    # ADBC gives all rows of a call the types of the first, so each row has a call of its own.
    for row in [instant, wall], [wall, instant]:
        cursor.executemany(f"{tokyo} INSERT INTO z VALUES (?, ?)", [row])

    query = "SELECT at, wall, hour(at) AS hour, count(*) AS n FROM z WHERE at = ? GROUP BY at, wall"
    for setting, zone, hour in [
        (tokyo, "Asia/Tokyo", 12),
        ("SET TIME ZONE INTERVAL '-03:30' HOUR TO MINUTE;", "-03:30", 23),
        ("SET redeal.timezone=America/New_York;", "America/New_York", 23),
        ("", "UTC", 3),
    ]:
        statement = Prepared(client, setting + query)
        assert statement.parameters.types == statement.columns.types[:1] == [pa.timestamp("us", zone)], zone
        expected = [{"at": instant, "wall": wall, "hour": hour, "n": 4}]
        assert statement.execute([instant]) == ask(cursor, setting + query, instant) == expected, zone
    assert "Mars" in refusal(client.query, "SET TIME ZONE 'Mars/Olympus'; SELECT 1")


def metadata(url):
    client = Client(url)
    client.execute(
        """CREATE DATABASE d; CREATE TABLE d.plain_one (a int); CREATE TABLE d.plainxone (a int);
        CREATE TABLE d.t (n int, Id bigint NOT NULL COMMENT 'the id', amount decimal(9, 2), day date)
        PARTITIONED BY (day) TBLPROPERTIES ('primaryKey'='id,n')"""
    )
    answer = client.get("GetSqlInfo").combine_chunks()
    keys, values = answer["info_name"].to_pylist(), answer["value"].chunk(0)
    members = dict(zip(keys, (values.type[code].name for code in values.type_codes.to_pylist()), strict=True))
    assert all(members.get(key) == member for member, wanted in FACTS.items() for key in wanted), members
    facts = dict(zip(keys, values.to_pylist(), strict=True))
    assert [facts[key] for key in (0, 3, 504, 513, 528, 540, 563)] == ["redeal", False, "`", "\\", 6, 3, False]
    functions = {row["function"].upper() for row in client.query("SHOW FUNCTIONS")}
    assert not (missing := {name for key in range(509, 513) for name in facts[key]} - functions), missing

    types = client.get("GetXdbcTypeInfo").to_pylist()
    codes = [row["data_type"] for row in types]
    assert codes == sorted(codes) and len(types) == 13
    assert client.get("GetXdbcTypeInfo", -5)["type_name"].to_pylist() == ["BIGINT"]
    columns = ", ".join(f"c{at} {row['type_name']}" for at, row in enumerate(types))
    client.execute(f"CREATE TABLE every ({columns})")

    def fields(database, table):
        [schema] = client.get("GetTables", None, database, table, None, True)["table_schema"].to_pylist()
        return pa.ipc.read_schema(pa.py_buffer(schema))

    def noted(field, key):
        return field.metadata[f"ARROW:FLIGHT:SQL:{key}".encode()].decode()

    assert [noted(field, "TYPE_NAME") for field in fields("default", "every")] == [row["type_name"] for row in types]
    _, key, amount, _ = fields("d", "t")
    assert (key.name, key.nullable, noted(key, "REMARKS"), amount.nullable) == ("Id", False, "the id", True)
    for field in [amount, client.get("StatementQuery", "SELECT amount FROM d.t").field(0)]:
        assert (noted(field, "PRECISION"), noted(field, "SCALE")) == ("9", "2")

    assert client.get("GetCatalogs").num_rows == 0
    assert client.get("GetTableTypes").to_pylist() == [{"table_type": "TABLE"}]
    assert client.get("GetDbSchemas")["db_schema_name"].to_pylist() == ["d", "default"]
    assert client.get("GetTables", None, "d", "plain\\_%", "TABLE")["table_name"].to_pylist() == ["plain_one"]

    for catalog, database in [(None, "d"), ("", None)]:
        rows = client.get("GetPrimaryKeys", catalog, database, "t").to_pylist()
        found = [(row["db_schema_name"], row["table_name"], row["column_name"], row["key_sequence"]) for row in rows]
        assert found == [("d", "t", "Id", 1), ("d", "t", "n", 2), ("d", "t", "day", 3)]
    for name in [(None, "d", "plain_one"), (None, "default", "t"), ("other", "d", "t")]:
        assert client.get("GetPrimaryKeys", *name).num_rows == 0, name

    sides = [f"{side}_{part}_name" for side in ("pk", "fk") for part in ("catalog", "db_schema", "table", "column")]
    names = [*sides, "key_sequence", "fk_key_name", "pk_key_name", "update_rule", "delete_rule"]
    for question, tables in [("GetImportedKeys", 1), ("GetExportedKeys", 1), ("GetCrossReference", 2)]:
        answer = client.get(question, *(None, "d", "t") * tables)
        assert (answer.num_rows, answer.schema.names, answer.schema.types[-1]) == (0, names, pa.uint8()), question
