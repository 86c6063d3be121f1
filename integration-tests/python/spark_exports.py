"""Has Spark export some rows in many ways, and records its text in `fixtures/exports/spark.json`.

The test `exports::text` runs the recorded statements on redeal, and compares the bytes.
"""

import json
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

RECORDING = Path(__file__).parent.parent / "fixtures/exports/spark.json"

TEXTS = r"""SELECT * FROM VALUES (1, 'plain', 'x'), (2, '', NULL), (3, ' padded ', '\t'), (4, 'a,b;c|d', 'a\tb'),
    (5, 'say "hi"', '"'), (6, 'back\\slash', 'both\\"'), (7, 'it''s', '#hash'), (8, 'é€😀', '\\N'), (9, 'NULL', '=1+1'),
    (10, 'a\001b', 'a\002b\003c\004d') AS t(id, a, `b c`)"""
STRINGS = f"SELECT a, `b c` AS b FROM ({TEXTS})"
BREAKS = r"SELECT * FROM VALUES (1, 'two\nlines'), (2, 'cr\rhere'), (3, 'both\r\nof them'), (4, 'end\n') AS t(id, a)"
WORDS = "SELECT * FROM VALUES (1, 'plain', 'x'), (2, '', NULL), (3, ' é ', 'say \"hi\"') AS t(id, a, b)"
NAMES = r"""SELECT '#x' AS `#first`, 1 AS `a,b`, 2 AS `q"r`, 3 AS ` pad `, 4 AS MixedCase, 5 AS `é`"""
NUMBERS = """SELECT * FROM VALUES (true, 1Y, 2S, 3L, 1.5F, 1e10D, 1.50BD, CAST(0 AS DECIMAL(20, 10))),
    (false, -1Y, -2S, -3L, float('NaN'), double('-inf'), -0.05BD, CAST(1e-10 AS DECIMAL(20, 10))),
    (true, 0Y, 0S, 0L, 1e-5F, 0.1D + 0.2D, 0.00BD, CAST(100 AS DECIMAL(20, 10))),
    (NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL) AS t(b, y, s, l, f, d, m, n)"""
TIMES = """SELECT * FROM VALUES (DATE '2026-03-01', TIMESTAMP '2026-03-01 12:00:00'),
    (DATE '1969-12-31', TIMESTAMP '2026-07-01 01:02:03.456789'), (DATE '1900-01-01', TIMESTAMP '1969-12-31 23:59:59.5'),
    (NULL, NULL) AS t(d, ts)"""
OTHERS = "SELECT TIMESTAMP_NTZ '2026-03-01 12:00:00.123456' AS n, INTERVAL 3 DAY AS i, INTERVAL 14 MONTH AS m"
BYTES = "SELECT * FROM VALUES (1, X'00FF41'), (2, X''), (3, NULL), (4, CAST(repeat('ab', 50) AS BINARY)) AS t(id, b)"
NESTED = """SELECT * FROM VALUES
    (array(1, NULL, 3), map('a', array('x', 'y'), 'b', NULL), named_struct('x', 1.5D, 'y', map(1, DATE '2026-03-01'))),
    (array(), map(), named_struct('x', NULL, 'y', NULL)), (NULL, NULL, NULL) AS t(a, m, s)"""
DEEP = "SELECT array(array(array(array(array(array(array(1, 2), array(3))))))) AS a"
NOTHING = "SELECT 1 AS id, 'a' AS name WHERE false"

CSV_OPTIONS = [
    "header true",
    "sep '\\t'",
    "delimiter '||', header true",
    "quote '\\''",
    "quote ''",
    "escape '\"'",
    "quoteAll true, header true",
    "nullValue 'NULL', emptyValue 'EMPTY'",
    "nullValue '\\\\N', emptyValue ''",
    "ignoreLeadingWhiteSpace false, ignoreTrailingWhiteSpace false",
    "lineSep '\\r\\n', header true",
    "lineSep '|'",
    "lineSep '\\r'",
    "escape ''",
    "escapeQuotes false",
]
DELIMITED = "ROW FORMAT DELIMITED FIELDS TERMINATED BY"
LAZY = "ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe'"
OPEN_CSV = "ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.OpenCSVSerde'"
PATTERNS = "dateFormat 'dd/MM/yyyy', timestampFormat 'yyyy-MM-dd HH:mm:ss.SSSSSS XXX'"

CASES = [
    *[("USING csv", query) for query in (TEXTS, BREAKS, NUMBERS, OTHERS, BYTES, NESTED, NOTHING, "SELECT '' AS a")],
    *[(f"USING csv OPTIONS ({options})", query) for options in CSV_OPTIONS for query in (TEXTS, BREAKS)],
    *[("USING csv OPTIONS (header true)", query) for query in (NAMES, NOTHING)],
    *[(f"USING csv OPTIONS (encoding '{name}', header true)", WORDS) for name in ("ISO-8859-1", "UTF-16", "UTF-16LE")],
    ("USING csv OPTIONS (escapeQuotes false)", "SELECT 'a,\"b\"' AS a, ' \"c' AS b"),
    ("USING csv OPTIONS (quoteAll true, nullValue 'N', emptyValue 'E')", WORDS),
    ("USING csv OPTIONS (nullValue 'a,b', emptyValue ' ')", WORDS),
    *[("USING json", query) for query in (TEXTS, BREAKS, NAMES, NUMBERS, OTHERS, BYTES, NESTED, NOTHING)],
    ("USING json OPTIONS (ignoreNullFields false)", NESTED),
    ("USING json OPTIONS (lineSep '\\r\\n', encoding 'UTF-16BE')", WORDS),
    ("USING text", "SELECT * FROM VALUES (' a,\"b\" '), (''), (NULL), ('é') AS t(value)"),
    *[("STORED AS TEXTFILE", query) for query in (WORDS, NUMBERS, BYTES, NESTED, DEEP, NOTHING)],
    ("", NESTED),
    (f"{DELIMITED} '\\t'", WORDS),
    (f"{DELIMITED} '||'", WORDS),
    (f"{DELIMITED} '9' STORED AS TEXTFILE", WORDS),
    (f"{DELIMITED} ',' COLLECTION ITEMS TERMINATED BY '|' MAP KEYS TERMINATED BY ':'", NESTED),
    (f"{DELIMITED} ',' ESCAPED BY '\\\\'", TEXTS),
    (f"{DELIMITED} ','", "SELECT concat_ws(',', 'a', 'b') AS line"),
    (f"{LAZY} WITH SERDEPROPERTIES ('field.delim'=';', 'serialization.null.format'='-')", WORDS),
    (f"{LAZY} WITH SERDEPROPERTIES ('escape.delim'='\\\\', 'serialization.escape.crlf'='true')", BREAKS),
    *[(OPEN_CSV, query) for query in (STRINGS, NOTHING)],
    (f"{OPEN_CSV} WITH SERDEPROPERTIES ('separatorChar'=';', 'quoteChar'='\\'', 'escapeChar'='\\\\')", STRINGS),
]
TIME_CLAUSES = [
    "USING csv",
    f"USING csv OPTIONS ({PATTERNS})",
    "USING csv OPTIONS (timeZone 'Asia/Kolkata')",
    "USING json",
    f"USING json OPTIONS ({PATTERNS})",
    "STORED AS TEXTFILE",
]


def export(spark, folder, clause, query, zone):
    """Returns a case with the bytes of Spark's files as Latin-1, or without any if Spark refuses it."""
    query = " ".join(query.split("\n    "))
    case = {"zone": zone, "clause": clause, "query": query}
    try:
        spark.sql(f"INSERT OVERWRITE DIRECTORY '{folder}' {clause} {query}")
    except (PySparkException, Py4JJavaError) as error:
        print(f"Spark refuses {clause} {query}: {str(error)[:300]}")
        return case
    files = sorted(folder.glob("part-*"))
    return {**case, "bytes": b"".join(file.read_bytes() for file in files).decode("latin-1")}


def record(zone, cases):
    # Hive's SerDe writes times in the zone of the JVM, so each zone needs a JVM of its own.
    os.environ["TZ"] = zone
    with tempfile.TemporaryDirectory() as scratch:
        settings = {
            "spark.driver.host": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.sql.session.timeZone": zone,
            "spark.sql.warehouse.dir": f"{scratch}/warehouse",
            "spark.driver.extraJavaOptions": f"-Dderby.system.home={scratch} -XX:TieredStopAtLevel=1",
        }
        spark = SparkSession.builder.master("local[1]").config(map=settings).enableHiveSupport().getOrCreate()
        spark.sparkContext.setLogLevel("OFF")
        recorded = [export(spark, Path(scratch) / f"out{at}", *case, zone) for at, case in enumerate(cases)]
        spark.stop()
    return recorded


def main():
    times = [(clause, TIMES) for clause in TIME_CLAUSES]
    recorded = []
    for zone, cases in (("UTC", CASES + times), ("America/Los_Angeles", times)):
        with ProcessPoolExecutor(1) as process:
            recorded += process.submit(record, zone, cases).result()
    RECORDING.write_text("[\n" + ",\n".join(json.dumps(case) for case in recorded) + "\n]\n")


if __name__ == "__main__":
    main()
