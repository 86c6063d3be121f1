"""Stands in for Delta Lake on a Spark that lacks it. A Delta table is a Parquet table here.

Each method of `DeltaModel` that `RULES` names models one kind of statement. A MERGE or an UPDATE has its own file,
`model/SCRIPT.VERB.TABLE.sql`, whose queries together give the rows that the table has afterwards.

Only CREATE OR REPLACE TABLE and RESTORE make versions, so time travel is right only for a table that nothing else
writes. The model checks neither NOT NULL constraints nor that a MERGE matches each row at most once.
"""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import statements
from pyspark.sql import DataFrame, SparkSession

MODELS = Path(__file__).resolve().with_name("model")


class DeltaModel:
    """The model in one session. `versions` counts the versions of each table, and outlives the session."""

    def __init__(self, spark: SparkSession, script: Path, versions: Counter[str]) -> None:
        self.spark = spark
        self.script = script
        self.versions = versions

    def run(self, statement: str) -> bool:
        """Runs the stand-in for a statement that needs Delta. Returns False for any other statement."""
        for pattern, rule in RULES:
            if match := re.fullmatch(pattern, statement, re.DOTALL):
                rule(self, *match.groups())
                return True
        return False

    def create(self, before: str, after: str) -> None:
        self.spark.sql(f"{before} USING parquet {after}")

    def create_or_replace(self, table: str, rest: str) -> None:
        self.spark.sql(f"DROP TABLE IF EXISTS {table}")
        self.spark.sql(f"CREATE TABLE {table} USING parquet {rest}")
        self.keep_version(table)

    def time_travel(self, before: str, table: str, version: str, after: str) -> None:
        self.spark.sql(f"{before} {copy_of(table, version)} {after}")

    def restore(self, table: str, version: str) -> None:
        self.replace_rows(table, self.spark.sql(f"SELECT * FROM {copy_of(table, version)}"))
        self.keep_version(table)

    def delete(self, table: str, condition: str) -> None:
        self.replace_rows(table, self.spark.sql(f"SELECT * FROM {table} WHERE ({condition}) IS NOT TRUE"))

    def replace_where(self, table: str, condition: str, query: str) -> None:
        self.delete(table, condition)
        self.spark.sql(f"INSERT INTO {table} {query}")

    def merge_or_update(self, verb: str, table: str) -> None:
        self.replace_rows(table, self.modelled_rows(verb, table))

    def merge_with_schema_evolution(self, table: str) -> None:
        """The new columns of the source go at the end of the table, and are NULL in the rows that do not change."""
        rows = self.modelled_rows("merge", table)
        known = self.spark.table(table).columns
        for column, data_type in rows.dtypes:
            if column not in known:
                self.spark.sql(f"ALTER TABLE {table} ADD COLUMNS ({column} {data_type})")
        self.replace_rows(table, self.modelled_rows("merge", table))

    def change_no_rows(self) -> None:
        """Maintenance rearranges and removes files, but leaves the contents of a table as they are."""

    def modelled_rows(self, verb: str, table: str) -> DataFrame:
        queries = statements.split((MODELS / f"{self.script.stem}.{verb.lower()}.{table}.sql").read_text("utf-8"))
        rows = self.spark.sql(queries[0])
        for query in queries[1:]:
            rows = rows.unionByName(self.spark.sql(query), allowMissingColumns=True)
        return rows

    def replace_rows(self, table: str, rows: DataFrame) -> None:
        # The rows are computed first, because they come from the table that is about to be emptied.
        rows.localCheckpoint(eager=True).createOrReplaceTempView("model_rows")
        self.spark.sql(f"TRUNCATE TABLE {table}")
        self.spark.sql(f"INSERT INTO {table} BY NAME SELECT * FROM model_rows")

    def keep_version(self, table: str) -> None:
        copy = copy_of(table, str(self.versions[table]))
        self.spark.sql(f"CREATE TABLE {copy} USING parquet AS SELECT * FROM {table}")
        self.versions[table] += 1


def copy_of(table: str, version: str) -> str:
    return f"{table}_version_{version}"


RULES: list[tuple[str, Callable[..., None]]] = [
    (r"CREATE OR REPLACE TABLE (\S+)\s+USING delta(.*)", DeltaModel.create_or_replace),
    (r"(CREATE TABLE .*)USING delta(.*)", DeltaModel.create),
    (r"RESTORE TABLE (\S+) TO VERSION AS OF (\S+)", DeltaModel.restore),
    (r"(.*) (\S+) VERSION AS OF (\S+)(.*)", DeltaModel.time_travel),
    (r"DELETE FROM (\S+) WHERE (.*)", DeltaModel.delete),
    (r"INSERT INTO (\S+)\s+REPLACE WHERE (.*?)\n(SELECT .*)", DeltaModel.replace_where),
    (r"MERGE WITH SCHEMA EVOLUTION INTO (\S+).*", DeltaModel.merge_with_schema_evolution),
    (r"(MERGE|UPDATE)(?: INTO)? (\S+).*", DeltaModel.merge_or_update),
    (r"(?:OPTIMIZE|VACUUM) .*", DeltaModel.change_no_rows),
]
