"""Seeded joins of tables that key queries can prune, with DuckDB's answers."""

import random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

# Each table's rows, its number of files, and the clause that partitions it. Its files follow `k`.
TABLES = {
    "a": (400, 4, "PARTITIONED BY (p, s)"),
    "b": (120, 3, "PARTITIONED BY (p)"),
    "c": (200, 5, ""),
    "d": (12, 1, ""),
}
KEYS = ["{}.k", "{}.p", "{}.s", "{}.v", "{}.p + 1", "coalesce({}.p, 2)", "upper({}.s)", "{}.k % 7"]
SIDES = [
    "{t}",
    "{t}",
    "(SELECT * FROM {t} WHERE v < {n})",
    "(SELECT * FROM {t} WHERE k BETWEEN {n} AND {n} + 9)",
    "(SELECT * FROM {t} WHERE p = {n} % 6 OR p IS NULL)",
    "(SELECT * FROM {t} ORDER BY v, id LIMIT {n})",
    "(SELECT DISTINCT 0 AS id, k, v, p, s FROM {t} WHERE v > {n})",
    "(SELECT min(id) AS id, max(k) AS k, count(*) AS v, p, s FROM {t} GROUP BY p, s)",
    "(SELECT id, k, row_number() OVER (PARTITION BY p ORDER BY id) AS v, p, s FROM {t})",
    "(SELECT id, k, v, p, s FROM {t} WHERE v < 3 UNION ALL SELECT id, k, v, p, s FROM d WHERE v > {n})",
    "(SELECT x.id, y.k, x.v, y.p, x.s FROM d x LEFT JOIN {t} y ON x.v = y.k)",
]
JOINS = ["JOIN", "JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]
COMPARISONS = ["=", "=", "=", "IS NOT DISTINCT FROM"]


def make_tables(draw):
    """Writes each table's rows as a file, and returns the statements that load them."""
    statements = []
    for name, (count, files, partitioning) in TABLES.items():
        columns = {
            "id": range(count),
            "k": [None if draw.random() < 0.05 else row * 60 // count for row in range(count)],
            "v": [draw.randrange(30) for _ in range(count)],
            "p": [draw.choice([None, 0, 1, 2, 3, 4, 5]) for _ in range(count)],
            "s": [draw.choice([None, "x", "X", "y"]) for _ in range(count)],
        }
        pq.write_table(pa.table(columns), f"{name}.parquet")
        duckdb.read_parquet(f"{name}.parquet").create_view(name)
        rows = f"SELECT id, k, v, p, s FROM parquet.`{name}.parquet` WHERE id * {files} DIV {count} ="
        statements.append(f"CREATE TABLE {name} {partitioning} AS {rows} 0")
        statements += [f"INSERT INTO {name} BY NAME {rows} {file}" for file in range(1, files)]
    return statements


def side(draw):
    return draw.choice(SIDES).format(t=draw.choice(list(TABLES)), n=draw.randrange(1, 30))


def key_pair(draw, one, other):
    key = draw.choice(KEYS)
    is_text = ".s" in key
    similar = [own for own in KEYS if (".s" in own) == is_text]
    return key.format(one), (key if draw.random() < 0.7 else draw.choice(similar)).format(other)


def subquery_test(draw, outer):
    own, other = key_pair(draw, outer, "q")
    rows = f"FROM {side(draw)} q"
    return draw.choice(
        [
            f"{own} IN (SELECT {other} {rows})",
            f"{own} NOT IN (SELECT {other} {rows})",
            f"EXISTS (SELECT 1 {rows} WHERE {other} = {own})",
            f"NOT EXISTS (SELECT 1 {rows} WHERE {other} = {own})",
            f"{own} {draw.choice(['=', '<', '<=', '>', '>='])} (SELECT {draw.choice(['min', 'max'])}({other}) {rows})",
        ]
    )


def query(draw):
    count = draw.randint(1, 4)
    rows = f"{side(draw)} t0"
    for at in range(1, count):
        pairs = [key_pair(draw, f"t{at}", f"t{draw.randrange(at)}") for _ in range(1 if at < 2 else 2)]
        on = " AND ".join(f"({one}) {draw.choice(COMPARISONS)} ({other})" for one, other in pairs)
        rows += f" {draw.choice(JOINS)} {side(draw)} t{at} ON {on}"
    if count == 1 or draw.random() < 0.3:
        rows += f" WHERE {subquery_test(draw, f't{draw.randrange(count)}')}"
    total = " + ".join(f"coalesce(t{at}.id * {at + 1} + t{at}.v, -1)" for at in range(count))
    return f"SELECT count(*) AS n, CAST(sum({total}) AS BIGINT) AS total FROM {rows}"


def cases(seed, count):
    """Returns the statements that make the tables, and each query with its one row."""
    draw = random.Random(int(seed))
    setup = make_tables(draw)
    queries = [query(draw) for _ in range(int(count))]
    return {"setup": setup, "queries": [[own, duckdb.sql(own).to_arrow_table().to_pylist()[0]] for own in queries]}
