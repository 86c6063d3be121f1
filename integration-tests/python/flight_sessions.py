"""Sessions over Flight SQL, through the stock ADBC driver."""

from adbc_driver_flightsql import ConnectionOptions, DatabaseOptions
from flight_client import Client
from flight_sql import ask, connect, refusal, update

STATE = "SELECT concat_ws(' ', current_database(), current_timezone()) AS state"
OPTION = ConnectionOptions.OPTION_SESSION_OPTION_PREFIX.value


def with_cookies(url):
    return connect(url, **{DatabaseOptions.WITH_COOKIE_MIDDLEWARE.value: "true"})


def state(cursor):
    return ask(cursor, STATE)[0]["state"]


def statements(url):
    connection = with_cookies(url)
    cursor, other = connection.cursor(), with_cookies(url).cursor()
    ask(cursor, "CREATE DATABASE d; USE d; CREATE TABLE t AS SELECT id FROM range(5)")
    assert state(cursor) == "default UTC", "a USE before a statement is for that call alone"

    ask(cursor, "USE d")
    assert update(connection, "SET TIME ZONE 'Asia/Tokyo'") == 0
    ask(cursor, "CREATE TEMPORARY VIEW v AS SELECT id * 2 AS id FROM t")
    assert "nowhere" in refusal(ask, cursor, "USE nowhere")
    refusal(ask, cursor, "USE default; USE nowhere")
    ask(cursor, "USE default; SELECT 1")
    assert (state(cursor), state(other)) == ("d Asia/Tokyo", "default UTC")
    assert ask(cursor, "SET redeal.timezone") == [{"key": "redeal.timezone", "value": "Asia/Tokyo"}]
    assert ask(cursor, "SELECT sum(id) AS n FROM v WHERE id > ?", 2) == [{"n": 18}]
    assert "v" in refusal(ask, other, "SELECT * FROM v")

    key = ConnectionOptions.RPC_CALL_HEADER_PREFIX.value + "redeal-job-key"
    connection.adbc_connection.set_options(**{key: "k"})
    states = [ask(connection.cursor(), "INSERT INTO t SELECT * FROM v")[0]["state"] for _ in range(2)]
    assert states == ["committed", "skipped"]
    keyed = connection.cursor()
    for sql in ["DECLARE n INT", "SET VAR n = (SELECT count(*) FROM t)", "INSERT INTO t SELECT n", "SHOW TABLES"]:
        ask(keyed, sql)
    for sql in ["SET VAR n = (SELECT count(*) FROM t)", "INSERT INTO t SELECT n"]:
        assert "the key would skip it" in refusal(ask, keyed, sql), sql
    ask(keyed, "SHOW TABLES")
    ask(cursor, "RESET")
    assert state(cursor) == "d UTC"

    ask(other, "CREATE TEMPORARY VIEW w AS SELECT 1 AS n; SELECT * FROM w")
    assert ask(other, "SELECT * FROM w") == [{"n": 1}]
    plain = connect(url).cursor()
    for sql in ["USE d", "SET TIME ZONE 'Asia/Tokyo'", "RESET", "CREATE TEMPORARY VIEW t AS SELECT 1"]:
        assert "with_cookie_middleware" in refusal(ask, plain, sql), sql
    assert ask(plain, "CREATE TEMPORARY VIEW w AS SELECT 1 AS n; SELECT * FROM w") == [{"n": 1}]
    options(url)


def options(url):
    connection = with_cookies(url)
    cursor, adbc = connection.cursor(), connection.adbc_connection
    connection.adbc_current_db_schema = "d"
    adbc.set_options(**{OPTION + "redeal.timezone": "Europe/Berlin"})
    assert "invalid name" in refusal(lambda: adbc.set_options(**{OPTION + "colour": "red"}))
    assert "invalid value" in refusal(lambda: adbc.set_options(**{OPTION + "schema": "nowhere"}))
    assert state(cursor) == "d Europe/Berlin"
    assert (connection.adbc_current_db_schema, adbc.get_option(OPTION + "redeal.timezone")) == ("d", "Europe/Berlin")
    plain = connect(url)
    assert "with_cookie_middleware" in refusal(setattr, plain, "adbc_current_db_schema", "d")

    session = "0b7dc3e0-0000-4000-8000-000000000000"
    Client(url, headers={"cookie": f"arrow_flight_session_id={session}"}).update("USE d")
    opened = Client(url, headers={"cookie": f"a=b; arrow_flight_session_id=open.{session}"})
    assert opened.query(STATE) == [{"state": "d UTC"}]
    list(opened.flight.do_action("CloseSession", opened.options))
    assert "the session has ended" in refusal(opened.query, STATE)
