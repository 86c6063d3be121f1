"""The stock ADBC driver against a coordinator."""

import json
import subprocess
import sys
import time
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import adbc_driver_manager
import pyarrow as pa
import web
from adbc_driver_flightsql import DatabaseOptions, dbapi
from pyarrow import flight


def connect(url, **options):
    return dbapi.connect(url.replace("https", "grpc+tls").replace("http", "grpc"), options, autocommit=True)


def ask(cursor, sql, *values):
    cursor.execute(sql, values or None)
    return cursor.fetch_arrow_table().to_pylist()


def refusal(run, *arguments):
    try:
        run(*arguments)
    except (adbc_driver_manager.Error, pa.ArrowException, OSError) as error:
        return str(error)
    raise AssertionError(f"{arguments} was not refused")


def update(connection, sql):
    with adbc_driver_manager.AdbcStatement(connection.adbc_connection) as statement:
        statement.set_sql_query(sql)
        return statement.execute_update()


def statements(url):
    connection = connect(url)
    cursor = connection.cursor()
    row = {
        "Id": -(2**63),
        "text": "it's a \\ ? -- ${x}\n\0",
        "amount": Decimal("-12.50"),
        "ratio": float("-inf"),
        "day": date(2026, 3, 1),
        "at": datetime(2026, 3, 1, 1, 2, 3, 4, UTC),
        "raw": b"\0\xff",
        "flag": True,
        "nested": {"Tags": ["a", None], "n": 1},
    }
    columns = "Id bigint, text string, amount decimal(9, 2), ratio double, day date, at timestamp, raw binary"
    cursor.execute(
        f"CREATE DATABASE d; CREATE TABLE d.t ({columns}, flag boolean, nested struct<Tags: array<string>, n: int>)"
    )
    cursor.executemany(f"INSERT INTO d.t VALUES ({', '.join('?' * len(row))})", [list(row.values()), [1] + [None] * 8])
    assert cursor.rowcount == 2 and len(ask(cursor, "DESCRIBE HISTORY d.t")) == 2
    for _ in range(2):
        assert ask(cursor, "SELECT * FROM d.t WHERE text = ? /* ? */ AND '?' = '?'", row["text"]) == [row]
        assert ask(cursor, "SELECT * FROM d.t WHERE text = ? /* ? */ AND '?' = '?'", "other") == []
    assert ask(cursor, "SELECT 1-? AS n LIMIT ?", -1, 5) == [{"n": 2}]

    cursor.executemany("USE d; UPDATE t SET flag = ? WHERE id = ?", [(False, 1), (False, 2)])
    assert cursor.rowcount == 1 and update(connection, "DELETE FROM d.t WHERE id = 1") == 1
    assert ask(cursor, "INSERT INTO d.t (id) VALUES (5)")[0].items() >= {"state": "committed", "version": 5}.items()
    assert ask(cursor, "SET redeal.timezone=Asia/Tokyo; SELECT max(hour(at)) AS h FROM d.t") == [{"h": 10}]

    assert "did you mean t?" in refusal(ask, cursor, "SELECT * FROM d.tt")
    assert "lasts only for the call" in refusal(ask, cursor, "SET redeal.timezone=UTC")
    assert "has 2 parameters" in refusal(ask, cursor, "SELECT ?, ?", 1)
    assert "division by zero" in refusal(ask, cursor, "SELECT 1 DIV (id % 5) FROM d.t")

    assert connection.adbc_get_info()["vendor_name"] == "redeal" and connection.adbc_get_table_types() == ["TABLE"]
    assert connection.adbc_get_table_schema("t", db_schema_filter="d").names == list(row)
    [catalog] = connection.adbc_get_objects().read_all().to_pylist()
    tables = {schema["db_schema_name"]: schema["db_schema_tables"] for schema in catalog["catalog_db_schemas"]}
    assert tables["default"] == [] and [len(table["table_columns"]) for table in tables["d"]] == [len(row)], tables


def streams(url, pages):
    def states():
        return [job["state"] for job in web.get(f"{pages}/api/jobs")[1]]

    query, cursor = "SELECT id, repeat('x', 200) AS filler FROM range(600000)", connect(url).cursor()
    cursor.execute(query)
    batches = cursor.fetch_record_batch()
    rows = [batches.read_next_batch().num_rows]
    assert states() == ["running"], "the server holds back what the client has not asked for"
    rows += [batch.num_rows for batch in batches]
    assert sum(rows) == 600000 and len(rows) > 10

    cursor.execute(query)
    cursor.fetchone()
    cursor.close()
    while states()[0] == "running":
        time.sleep(0.05)
    return states()


def nightly(url):
    script = Path(__file__).parents[2] / "examples/nightly.py"
    command = [sys.executable, script, url.replace("http", "grpc"), "2026-03-02"]
    return [subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout for _ in range(2)]


def guards(url, worker, token):
    """What each kind of call gives without the token, and what a worker makes of tickets that name a file."""
    authority = Path("ca.pem").read_text()
    trust = {DatabaseOptions.TLS_ROOT_CERTS.value: authority}
    for login in [
        {"username": "u", "password": token},
        {DatabaseOptions.AUTHORIZATION_HEADER.value: f"Bearer {token}"},
    ]:
        assert ask(connect(url, **trust, **login).cursor(), "SELECT 1 AS n") == [{"n": 1}]
    assert "TOKEN" in refusal(lambda: connect(url, **trust, username="u", password="wrong"))
    assert "certificate" in refusal(lambda: connect(url, username="u", password=token))

    descriptor = flight.FlightDescriptor.for_command(b"")
    for server in [url, worker]:
        client = flight.connect(server.replace("https", "grpc+tls"), tls_root_certs=authority.encode())
        calls = [
            lambda client: client.get_flight_info(descriptor),
            lambda client: client.do_get(flight.Ticket(b"")).read_all(),
            lambda client: client.do_put(descriptor, pa.schema([]))[0].close(),
            lambda client: list(client.do_action("CreatePreparedStatement")),
            lambda client: client.list_actions(),
        ]
        assert all("TOKEN" in refusal(call, client) for call in calls)
        assert "navailable" in refusal(calls[0], flight.connect(server.replace("https", "grpc")))

    admitted = flight.FlightCallOptions(headers=[(b"authorization", f"Bearer {token}".encode())])
    path = str(Path("ca.pem").resolve()).encode()
    for ticket in [path, b"../ca.pem", b"\x0a" + bytes([len(path)]) + path, json.dumps({"path": "ca.pem"}).encode()]:
        assert "bad ticket" in refusal(lambda ticket: client.do_get(flight.Ticket(ticket), admitted).read_all(), ticket)
