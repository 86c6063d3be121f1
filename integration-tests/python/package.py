"""The Python package, used as its manual says."""

import logging
import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import deltalake
import duckdb
import polars
import pyarrow as pa
from terminal import CTRL_C, Terminal

import redeal

GATE = Path("gates/Write")


def rows(job):
    return job.to_arrow().to_pylist()


def value(lake, sql, **options):
    [row] = rows(lake.sql(sql, **options))
    [only] = row.values()
    return only


def raised(kind, run, *arguments, **options):
    try:
        run(*arguments, **options)
    except kind as error:
        return error
    raise AssertionError(f"{arguments} {options} did not raise {kind}")


def temporary_files():
    return list(Path("lake").glob("_redeal.temporary/**/*.parquet"))


def results():
    with redeal.connect(warehouse=Path("lake"), memory="512MB", slots=2) as lake:
        lake.sql("CREATE TABLE t PARTITIONED BY (p) AS SELECT id, id % 3 AS p FROM range(30000)")
        job = lake.sql(
            "INSERT OVERWRITE t SELECT * FROM t UNION SELECT id, id % 3 FROM range(20000, ${end})",
            variables={"end": 50000},
            seed=7,
        )
        assert (job.report.state, job.report.rows_written, job.report.seed) == ("committed", 50000, 7)
        assert set(vars(job.report)) | {"follow_up"} == set(redeal.Report.__annotations__)
        assert job.to_arrow().num_columns == 0

        result = lake.sql("SELECT 1 AS other; SELECT * FROM t ORDER BY id")
        stored = deltalake.DeltaTable("lake/t").to_pyarrow_table().sort_by("id")
        assert rows(result) == stored.to_pylist() and len(result.reports) == 2
        assert polars.DataFrame(result).equals(polars.from_arrow(stored))
        assert duckdb.sql("SELECT count(DISTINCT id) FROM result").fetchall() == [(50000,)]
        assert lake.sql("SELECT id FROM t WHERE id < 0").to_arrow().schema == pa.schema({"id": pa.int64()})

        values = "TIMESTAMP '2026-03-08 03:30:00' AS at, 1.50 AS n, map('é', array(1, NULL)) AS m, NULL AS nothing"
        assert rows(lake.sql(f"SET TIME ZONE 'Asia/Tokyo'; SELECT {values}")) == [
            {"at": datetime(2026, 3, 7, 18, 30, tzinfo=UTC), "n": Decimal("1.50"), "m": [("é", [1, None])]}
            | {"nothing": None}
        ]
        both = lake.sql(
            "CREATE TABLE u (id bigint); FROM t INSERT INTO u SELECT id INSERT INTO u SELECT id WHERE p = 0"
        )
        assert [report.rows_written for report in both.reports] == [0, 50000, 16667]


def sessions():
    os.environ["REDEAL_COORDINATOR"] = "http://127.0.0.1:1"
    with redeal.connect("lake", settings={"redeal.timezone": "Europe/Berlin"}) as lake, redeal.connect("lake") as other:
        lake.sql("CREATE DATABASE d; USE d; SET hivevar:day=kept")
        lake.sql("CREATE TEMPORARY VIEW v AS SELECT 1 AS n; CREATE TEMPORARY TABLE s AS SELECT 2 AS n")
        assert value(lake, "SELECT '${day}'", variables={"day": date(2026, 3, 1)}) == "2026-03-01"
        everything = "concat_ws(' ', '${day}', current_database(), current_timezone(), v.n + s.n)"
        assert value(lake, f"SELECT {everything} FROM v, s") == "kept d Europe/Berlin 3"
        raised(redeal.InvalidInput, other.sql, "SELECT * FROM v")
        lake.sql("SELECT ${once}", variables={"once": 1})
        raised(redeal.InvalidInput, lake.sql, "SELECT ${once}")
        raised(ValueError, lambda: lake.sql("SET x=1").report)

        lake.sql("CREATE TABLE u (n int)")
        inserts = "FROM s INSERT INTO u SELECT n INSERT INTO u SELECT 1 DIV (n - ${n})"
        raised(redeal.JobFailed, lake.sql, inserts, variables={"n": 2})
        lake.sql(inserts, variables={"n": 1})

        Path("inner").mkdir()
        Path("inner/a.csv").write_text("n\n5\n")
        os.chdir("inner")
        assert value(lake, "SELECT n FROM csv.`a.csv`") == 5
        os.chdir("..")
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(lambda n: value(lake, f"SELECT {n}"), range(8))) == list(range(8))
        assert temporary_files()
    assert not temporary_files()
    assert "closed" in raised(redeal.InvalidInput, lake.sql, "SELECT 1").message


def keys():
    script = """CREATE TEMPORARY TABLE s AS SELECT id FROM range(5); INSERT INTO t SELECT * FROM s;
                SELECT assert_true(count(*) > 0) FROM go; INSERT INTO t SELECT * FROM s"""
    with redeal.connect("lake") as lake:
        lake.sql("CREATE TABLE t (id bigint); CREATE TABLE go (n int)")
        raised(redeal.Error, lake.sql, script, job_key="k")
        lake.sql("INSERT INTO go VALUES (1)")
    for states in [["skipped", "skipped", "succeeded", "committed"], ["skipped"] * 4]:
        with redeal.connect("lake") as lake:
            lake.sql("SELECT 1")
            assert [report.state for report in lake.sql(script, job_key="k").reports] == states
            assert value(lake, "SELECT count(*) FROM t") == 10 and not temporary_files()

    with redeal.connect("lake") as lake:
        calls = ["CREATE TABLE u (n int)", "INSERT INTO u VALUES (1)", "INSERT INTO u VALUES (2)"]
        for call in calls:
            assert [lake.sql(call, job_key="shared").report.state for _ in range(2)] == ["committed", "skipped"]
        lake.sql("CREATE TEMPORARY TABLE own AS SELECT 3 AS n")
        lake.sql("INSERT INTO u SELECT * FROM own", job_key="reads")
        assert "a rerun would not find" in str(raised(redeal.InvalidInput, lake.sql, script, job_key="creates"))
        assert value(lake, "SELECT sum(n) FROM u") == 6

        lake.sql("CREATE DATABASE d; CREATE TABLE d.u (n int)")
        moving = "CREATE TEMPORARY VIEW v AS SELECT 4; INSERT INTO u TABLE v; USE d; SELECT * FROM late"
        raised(redeal.InvalidInput, lake.sql, moving, job_key="moves")
        lake.sql("CREATE TABLE d.late (n int)")
        lake.sql(moving, job_key="moves")
        assert [value(lake, f"SELECT sum(n) FROM {table}") for table in ["default.u", "u"]] == [10, None]


def loops():
    """A loop under one key must not pass for its own rerun."""
    staged = "TRUNCATE TABLE stage; INSERT INTO stage VALUES (${d}); INSERT INTO t SELECT * FROM stage WHERE ${d} > 0"
    temporary = "CREATE OR REPLACE TEMPORARY TABLE tmp AS SELECT ${d} AS d; INSERT INTO t SELECT * FROM tmp"
    with redeal.connect("lake") as lake:
        lake.sql("CREATE TABLE t (d int); CREATE TABLE stage (d int)")
        for key, (before, script) in enumerate(
            [
                ("", staged),
                ("", temporary),
                ("CREATE OR REPLACE TEMPORARY VIEW v AS SELECT ${d}", "INSERT INTO t SELECT * FROM v"),
                ("SET hivevar:day=${d}", staged.replace("${d}", "${day}")),
            ]
        ):
            lake.sql("TRUNCATE TABLE t")
            for _ in range(2):
                lake.sql(before, variables={"d": 1})
                lake.sql(script, variables={"d": 1}, job_key=f"loop-{key}")
            lake.sql(before, variables={"d": 2})
            error = raised(redeal.InvalidInput, lake.sql, script, variables={"d": 2}, job_key=f"loop-{key}")
            assert "the key would skip it" in error.message and rows(lake.sql("TABLE t")) == [{"d": 1}], script
        lake.sql("CREATE DATABASE a; CREATE TABLE a.t (d int)")
        for change in ["USE a", "SET TIME ZONE 'Asia/Tokyo'"]:
            lake.sql(f"INSERT INTO t VALUES (5); {change}", job_key=change)
            raised(redeal.InvalidInput, lake.sql, f"INSERT INTO t VALUES (5); {change}", job_key=change)
            lake.sql("USE default; RESET")
        assert not rows(lake.sql("TABLE a.t"))

        for call in ["INSERT INTO t VALUES (6)", "DESCRIBE HISTORY t"]:
            lake.sql(call, job_key="looks")
        assert lake.sql("INSERT INTO t VALUES (6)", job_key="looks").report.state == "skipped"
        counting = (
            "SET n=1; DECLARE OR REPLACE m = 0; SET VAR m = (SELECT count(*) FROM t); INSERT INTO t SELECT m + ${n}"
        )
        assert [lake.sql(counting, job_key="own").report.state for _ in range(2)] == ["committed", "skipped"]


def held(threads, lake, sql):
    """Starts a write, and returns its future once it waits at the gate, with the process that waits."""
    for mark in GATE.parent.glob("Write.*"):
        mark.unlink()
    GATE.write_text("0")
    future = threads.submit(lake.sql, sql)
    while not (marks := list(GATE.parent.glob("Write.*"))):
        time.sleep(0.01)
    return future, int(marks[0].suffix[1:])


def errors():
    for options, cause in [
        ({"slots": 0}, "slots"),
        ({"settings": {"redeal.timezone": "Mars/Olympus"}}, "Mars"),
        ({"warehouse": "lake", "coordinator": "http://127.0.0.1:1"}, "not both"),
        ({"coordinator": []}, "empty"),
    ]:
        assert cause in raised(redeal.InvalidInput, redeal.connect, **options).message
    with redeal.connect(coordinator="http://127.0.0.1:1") as nowhere:
        assert raised(redeal.JobFailed, nowhere.sql, "SELECT 1").reports[0].state == "failed"

    with redeal.connect("lake") as lake, ThreadPoolExecutor() as threads:
        error = raised(redeal.JobFailed, lake.sql, "CREATE TABLE t AS SELECT 1 AS n; SELECT 1 DIV (n - 1) FROM t")
        assert [report.state for report in error.reports] == ["committed", "failed"]
        assert "earlier statements have committed t version 0" in str(pickle.loads(pickle.dumps(error)))
        assert "did you mean t?" in str(raised(redeal.InvalidInput, lake.sql, "SELECT * FROM tt"))
        for options in [{"seed": -1}, {"job_key": ""}, {"variables": {"day": None}}]:
            raised(redeal.InvalidInput, lake.sql, "SELECT 1", **options)

        write, _ = held(threads, lake, "INSERT OVERWRITE t SELECT n + 1 FROM t")
        deltalake.write_deltalake("lake/t", pa.table({"n": pa.array([7], pa.int32())}), mode="append")
        GATE.unlink()
        raised(redeal.Conflict, write.result)

        write, _ = held(threads, lake, "INSERT INTO t VALUES (8)")
        lake.cancel()
        assert raised(redeal.Cancelled, write.result).exit_status == 130
        lake.cancel()
        assert value(lake, "SELECT sum(n) FROM t") == 8

        with redeal.connect("lake") as closing:
            write, _ = held(threads, closing, "INSERT INTO t VALUES (8)")
        raised(redeal.Cancelled, write.result)

        write, engine = held(threads, lake, "INSERT INTO t VALUES (9)")
        os.kill(engine, 9)
        raised(redeal.OutcomeUnknown, write.result)


INTERRUPTED = """
import redeal
with redeal.connect("lake") as lake:
    try:
        lake.sql("CREATE TABLE t AS SELECT 1 AS n")
    except KeyboardInterrupt as interruption:
        print(interruption.__notes__)
    print("tables:", lake.sql("SHOW TABLES").to_arrow().num_rows)
"""


def interrupt():
    GATE.write_text("0")
    terminal = Terminal([sys.executable, "-c", INTERRUPTED])
    terminal.until("0/1 tasks")
    terminal.press(CTRL_C)
    terminal.until("the job was cancelled")
    terminal.until("tables: 0")
    terminal.leave("")


ENDING = """
import redeal, threading, time, pathlib
lake = redeal.connect("lake")
def late():
    threading.main_thread().join()
    print(lake.sql("SELECT 7 AS n").to_arrow()["n"][0])
threading.Thread(target=late).start()
threading.Thread(target=redeal.connect("lake").sql, args=["CREATE TABLE t AS SELECT 1 AS n"], daemon=True).start()
while not list(pathlib.Path("gates").glob("Write.*")):
    time.sleep(0.01)
"""


def ending():
    """A thread may outlive the main one, and the job of a daemon does not hold up the program's end."""
    GATE.write_text("0")
    assert subprocess.check_output([sys.executable, "-c", ENDING]) == b"7\n"
    assert not Path("lake/t/_delta_log").exists()


def write(coordinators):
    logging.basicConfig()
    with redeal.connect(coordinator=coordinators.split(",") if coordinators else None) as lake:
        report = lake.sql("CREATE TABLE t AS SELECT id FROM range(1000)", job_key="k").report
        count = value(lake, "SELECT count(*) FROM t")
    return {"state": report.state, "leader_changes": report.leader_changes, "rows": count}
